-- What clients and operators look up, and the catalogue that they may add presets to.

local function describe(id)
  local run = load(id)
  if not run then return nil end
  local tail, reason, attempt, finished, retried_as =
    unpack(call('HMGET', key('run', id), 'tail', 'reason', 'attempt', 'finished', 'retried_as'))
  return {
    id = id, state = run.state, kind = run.kind, task = run.task, tail = tail, parent_id = run.parent, group = run.group,
    priority = run.low and 'low' or 'normal', attempts = tonumber(attempt) or 0,
    waiting_for = run.state == 'waiting' and reason or nil, worker = run.state == 'running' and run.worker or nil,
    created_at = rfc3339(math.floor(run.stamp / 1000)), finished_at = finished or nil, retried_as = retried_as or nil,
  }
end

function reads.runs(op)
  local runs = {}
  for _, id in ipairs(op.ids or call('ZREVRANGE', RECENT, 0, op.count - 1)) do runs[#runs + 1] = describe(id) end
  return runs
end

function reads.active_runs(op)
  local ids = owned(key('owned:conversation', op.conversation), 'run', '+inf')
  table.sort(ids, function(a, b) return load(a).stamp < load(b).stamp end)
  return trespass(op.conversation, op.user) or {runs = reads.runs({ids = ids})}
end

function reads.run(op)
  local run = describe(op.id)
  if not run then return refusal('not_found', 'there is no run ' .. op.id .. '; it may have expired') end
  run.request, run.journal = call('HGET', key('run', op.id), 'request'), get_fields(key('journal', op.id))
  run.final = reads.final(op).event
  return run
end

function reads.group(op) return {counts = get_fields(key('group', op.name))} end

function reads.members(op)
  local members = {}
  for i, id in ipairs(call('ZRANGE', key('members', op.name), op.start, op.start + op.count - 1)) do
    members[i] = reads.final({id = id})
    members[i].id, loaded[id] = id, nil
  end
  return members
end

function reads.status()
  local workers, queues, inbox = {}, {}, call('LLEN', INBOX)
  for i, id in ipairs(call('ZRANGE', WORKERS, 0, -1)) do
    workers[i] = {
      id = id, info = call('HGET', key('worker', id), 'info'), running = call('HLEN', key('held', id)),
      silent_seconds = (now - call('ZSCORE', WORKERS, id)) / 1000,
    }
  end
  for i, name in ipairs(call('ZRANGE', QUEUES, 0, -1)) do
    local class, agent = split(name)
    local since = call('HGET', key('run', call('ZRANGE', key('ready', name), 0, 0)[1]), 'since')
    queues[i] = {
      agent = agent, priority = class, depth = call('ZCARD', key('ready', name)), oldest_wait_seconds = (now - since) / 1000,
    }
  end
  return {
    workers = workers, queues = queues, inbox = inbox, timers = call('ZCARD', TIMERS), failures = get_fields(FAILURES),
    approvals = call('ZCARD', APPROVALS), dead_letters = call('ZCOUNT', DEAD, now - DEAD_LETTER_MS, '+inf'),
  }
end

function reads.catalogue() return {agents = get_fields(AGENTS), presets = get_fields(PRESETS)} end

function writes.save_preset(op) call('HSET', PRESETS, op.key, op.preset) end

function writes.delete_preset(op)
  if call('HDEL', PRESETS, op.key) == 0 then return refusal('not_found', 'there is no preset ' .. op.key) end
end
