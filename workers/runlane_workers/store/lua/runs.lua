-- A run's hash, its event log, and its moves between waiting, queued and running.

local FINAL = {completed = true, failed = true, cancelled = true}
local SUSPECT_AT, ISOLATED_AT, LOST_AT = 2, 3, 5

local CHILD_LEAD = 4e15

local loaded = {}

-- The run's fixed `spec`, with the fields that change laid over it.
local function load(id)
  if loaded[id] then return loaded[id] end
  local fields = call('HMGET', key('run', id), 'spec', 'state', 'token', 'worker', 'queue', 'crashes', 'limited')
  if not fields[1] then return nil end
  local run = cjson.decode(fields[1])
  run.id, run.state, run.token, run.worker, run.queue = id, fields[2], fields[3], fields[4], fields[5]
  run.crashes, run.limited = tonumber(fields[6]) or 0, fields[7] == '1'
  loaded[id] = run
  return run
end

local function live(id)
  local run = load(id)
  return run and not FINAL[run.state] and run or nil
end

-- The run, if this operation comes from the attempt that holds it.
local function held(op)
  local run = load(op.id)
  return run and run.state == 'running' and run.token == op.token and run or nil
end

-- Names the run's family for `ctx.store`. An id alone could come again once its run has expired.
local function scope_of(run) return run.scope or run.id .. ' ' .. run.stamp end

local LOST = {lost = true}

-- `fields` is the event's JSON from its type on, without the closing brace.
local function log(run, fields)
  local stream = key('events', run.id)
  run.seq = (run.seq or call('XLEN', stream)) + 1
  local event = '{"run_id":"' .. run.id .. '","seq":' .. run.seq .. ',' .. fields .. '}'
  call('XADD', stream, run.seq .. '-0', 'event', event)
  call('PUBLISH', key('run', run.id), event)
  if run.turn or run.announced then call('PUBLISH', key('conversation', run.conversation), event) end
  return event
end

local function class_of(run)
  if run.crashes >= ISOLATED_AT then return 'isolated' end
  if run.crashes >= SUSPECT_AT then return 'suspect' end
  return run.low and 'low' or 'normal'
end

-- Ready runs are served oldest first, so one that resumes goes ahead of new work. So does any child, whose
-- rank is below zero.
local function enqueue(run)
  if run.state == 'waiting' then
    call('ZREM', TIMERS, 'wake ' .. run.id)
    call('DEL', key('awaited', run.id))
  end
  run.state, run.queue = 'queued', class_of(run) .. ' ' .. run.agent
  call('HSET', key('run', run.id), 'state', 'queued', 'queue', run.queue, 'since', now)
  call('ZADD', key('ready', run.queue), run.kind == 'child' and string.format('%.0f', run.rank - CHILD_LEAD) or run.rank, run.id)
  call('ZADD', QUEUES, 'NX', next_stamp(), run.queue)
  after.queued = true
end

local function wait(run, reason, quietly)
  run.state = 'waiting'
  call('HSET', key('run', run.id), 'state', 'waiting', 'reason', reason, 'since', now)
  if not quietly then log(run, '"type":"waiting","reason":"' .. reason .. '"') end
end

-- Take a running run off its worker. From here on, that attempt's writes are refused.
local function release(run)
  call('HDEL', key('held', run.worker), run.id)
  if run.limited then
    call('SREM', key('running', run.agent), run.id)
    after.wake = true
  end
  run.state = nil
end

local function count_running_time(run, until_ms)
  local name = key('run', run.id)
  call('HINCRBY', name, 'ran_ms', math.max(0, until_ms - call('HGET', name, 'since')))
end

local REPLAY_MS_PER_CHILD = 2

-- A resume replays every child, so a wide fan-out gathers its signals for a while first.
local function rouse(run, signal_name)
  local awaited = call('SCARD', key('awaited', run.id))
  if awaited == 0 or string.sub(signal_name, 1, 1) ~= '~' then return enqueue(run) end
  set_timer('wake ' .. run.id, now + REPLAY_MS_PER_CHILD * (awaited + call('HLEN', key('signals', run.id))))
end

local function signal(run, name, value)
  call('HSET', key('signals', run.id), name, value)
  if run.state == 'waiting' and call('SREM', key('awaited', run.id), name) == 1 then rouse(run, name) end
  if run.state == 'running' then
    call('SADD', key('mail', run.worker), run.id .. ' ' .. name)
    call('PUBLISH', key('worker', run.worker), '')
  end
end

function timers.wake(id)
  local run = live(id)
  if run and run.state == 'waiting' then enqueue(run) end
end
