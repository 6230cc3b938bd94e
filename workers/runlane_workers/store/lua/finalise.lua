-- The one way that a run ends: its final event, and everything that must happen together with it.

local KEPT_AS_DEAD_LETTER = {
  invalid_request = true, forbidden = true, busy = true, unknown_agent = true, worker_lost = true, not_found = true,
}

local function failure(code, message, retryable)
  local error = '{"code":"' .. code .. '","message":' .. cjson.encode(message) .. ',"retryable":'
  return {type = 'failed', code = code, message = message, error = error .. tostring(retryable or false) .. '}'}
end

local function final_fields(tail, outcome)
  return '"type":"' .. outcome.type .. '",' .. tail
    .. (outcome.usage and ',"usage":' .. outcome.usage or '')
    .. (outcome.finish_reason and ',"finish_reason":"' .. outcome.finish_reason .. '"' or '')
    .. ',"time":"' .. now_text() .. '"'
    .. (outcome.output and ',"output":' .. outcome.output or '')
    .. (outcome.error and ',"error":' .. outcome.error or '')
end

local function leave_state(run)
  if run.state == 'running' then return release(run) end
  if run.state == 'queued' then
    call('ZREM', key('ready', run.queue), run.id)
    if call('EXISTS', key('ready', run.queue)) == 0 then call('ZREM', QUEUES, run.queue) end
  end
  local id = run.id
  call('ZREM', TIMERS, 'wake ' .. id, 'join ' .. run.stamp .. ' ' .. id, 'expire ' .. id, 'unknown ' .. id)
end

-- What a run has drafted for the history: its own messages, and the notes that jobs left with it.
local function drafted(run, opening)
  local draft, ranks, messages, notes = get_fields(key('draft', run.id)), {}, {opening or nil}, {}
  for rank in pairs(draft) do ranks[#ranks + 1] = rank end
  table.sort(ranks)
  for _, rank in ipairs(ranks) do table.insert(string.sub(rank, 1, 1) == '~' and notes or messages, draft[rank]) end
  return messages, notes
end

-- A background tool's outcome must not reach the history before the turn that started it.
local function leave_note(job)
  local note, turn = call('HGET', key('draft', job.id), 'note'), job.parent and live(job.parent) -- a retry has none
  turn = turn and turn.root and live(turn.root) or turn
  if turn and turn.turn then return call('HSET', key('draft', turn.id), '~' .. next_stamp(), note) end
  apply(job.conversation, {}, {note})
end

local NEVER_BEGAN = {invalid_request = true, unknown_agent = true}
local TURNED_DOWN = {model_error = true, model_refused = true}

-- A message that the provider turned down would be turned down again in every later turn.
local function is_worth_keeping(messages, code)
  return not NEVER_BEGAN[code] and #messages > (TURNED_DOWN[code] and 1 or 0)
end

local RETRY_NOTE = 'The next turn retries an earlier one. A tool call that is in both was made only once.'

-- A retry takes the place of what the failed turn wrote, unless more has been said since.
local function write_turn(run, outcome, messages)
  if run.replaces then
    local first, stop = split(run.replaces)
    if outcome.type ~= 'completed' and #messages < stop - first then return end -- it got less far
    if not drop_latest(run.conversation, tonumber(first), tonumber(stop)) then
      table.insert(messages, 1, '{"role":"system","content":"' .. RETRY_NOTE .. '","time":"' .. now_text() .. '"}')
    end
  end
  apply(run.conversation, outcome.changes or {}, messages)
  if outcome.type ~= 'completed' then
    local stop = length_of(run.conversation)
    call('HSET', key('run', run.id), 'wrote', (stop - #messages) .. ' ' .. stop)
  end
end

-- A turn that had reached the head of its lane leaves a history however it ends.
local function leave_conversation(run, outcome, opening)
  local lane = key('lane', run.conversation)
  local at_head = run.turn and call('LINDEX', lane, 0) == run.id
  local messages, notes = {}, {}
  if at_head then messages, notes = drafted(run, opening) end
  if is_worth_keeping(messages, outcome.code) then
    write_turn(run, outcome, messages)
  elseif outcome.changes then
    apply(run.conversation, outcome.changes, {})
  end
  call_in_slices('RPUSH', key('history', run.conversation), notes)
  if run.announced then leave_note(run) end
  if run.turn then call('LREM', lane, 1, run.id) end
  local next_id = at_head and call('LINDEX', lane, 0)
  if next_id then enqueue(load(next_id)) end
end

local function withdraw_ask(id, call_id)
  call('ZREM', APPROVALS, id .. ' ' .. call_id)
  call('ZREM', TIMERS, 'ask ' .. id .. ' ' .. call_id)
  return call('HDEL', key('asks', id), call_id) == 1
end

local function count_in_group(run)
  local group = key('group', run.group)
  call('HINCRBY', group, run.state, 1)
  if call('HINCRBY', group, 'pending', -1) == 0 then
    call('PEXPIRE', group, retention_ms)
    call('PEXPIRE', key('members', run.group), retention_ms)
  end
end

local function expire_run(run)
  local id = run.id
  call('DEL', key('draft', id), key('signals', id), key('awaited', id), key('children', id))
  call('PEXPIRE', key('run', id), retention_ms)
  call('PEXPIRE', key('events', id), retention_ms)
  call('PEXPIRE', key('journal', id), retention_ms)
  if not run.scope or run.inherits then retain_store(run) end
  own(run, 'run ' .. id, now + retention_ms)
end

local cancel

local function finalise(run, outcome)
  local name = key('run', run.id)
  local tail, opening, has_tasks, has_waits = unpack(call('HMGET', name, 'tail', 'opening', 'has_tasks', 'has_waits'))
  leave_state(run)
  run.state = outcome.type
  local event = log(run, final_fields(tail, outcome))
  local result_id = ''
  if run.kind == 'request' then
    result_id = call('XADD', RESULTS, '*', 'event', event)
    call('PUBLISH', RESULTS, event)
  end
  call('HSET', name, 'state', run.state, 'finished', now_text(), 'result_id', result_id, 'opening', '')
  if run.conversation then leave_conversation(run, outcome, opening) end
  if has_waits then
    for _, call_id in ipairs(call('HKEYS', key('asks', run.id))) do withdraw_ask(run.id, call_id) end
    for _, child in ipairs(call('SMEMBERS', key('children', run.id))) do cancel(child) end
  end
  local parent = run.kind == 'child' and live(run.parent)
  if parent then signal(parent, run.id, event) end
  if outcome.code then call('HINCRBY', FAILURES, outcome.code, 1) end
  if run.group then count_in_group(run) end
  if has_tasks then answer_tasks(run, event) end
  if run.kind == 'request' and KEPT_AS_DEAD_LETTER[outcome.code] then
    keep_dead_letter(outcome.raw or call('HGET', name, 'request'), outcome.code, outcome.message, run)
  end
  expire_run(run)
end

function cancel(id)
  local run = live(id)
  if not run then return false end
  if run.state == 'running' then call('PUBLISH', key('worker', run.worker), id .. ' ' .. run.token) end
  finalise(run, {type = 'cancelled'})
  return true
end

function writes.cancel(op)
  if not load(op.id) then return refusal('not_found', 'run_id: there is no such run') end
  return {cancelled = cancel(op.id)}
end

local REVOKED_MS = 3600000

-- Celery's revoke may overtake its task, which is then cancelled as it is accepted.
function writes.revoke(op)
  local id = call('GET', key('task', op.id)) or op.id
  if load(id) then cancel(id) else call('SET', key('revoked', op.id), 1, 'PX', REVOKED_MS) end
end
