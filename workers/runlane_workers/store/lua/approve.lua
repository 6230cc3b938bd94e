-- Approvals. The store alone decides between an answer and its expiry, so only one of them counts.

function writes.ask(op)
  local run = held(op)
  if not run then return LOST end
  if call('HEXISTS', key('asks', run.id), op.call_id) == 1 then return end
  if call('HEXISTS', key('signals', run.id), 'approval ' .. op.call_id) == 1 then return end
  local subject, expires_at = run.id .. ' ' .. op.call_id, now + op.ms
  local fields = op.event .. ',"expires_at":"' .. rfc3339(expires_at) .. '","call_id":'
  local event, root = log(run, fields .. cjson.encode(op.call_id)), run.root and live(run.root)
  if root then log(root, fields .. cjson.encode(run.id .. ':' .. op.call_id)) end -- whom the caller is following
  call('HSET', key('asks', run.id), op.call_id, event)
  call('HSET', key('run', run.id), 'has_waits', 1)
  call('ZADD', APPROVALS, now, subject)
  set_timer('ask ' .. subject, expires_at)
end

local function answer(id, call_id, verdict)
  local run = live(id)
  if not run or not withdraw_ask(id, call_id) then return false end
  signal(run, 'approval ' .. call_id, verdict)
  call('HSET', key('run', id), 'answer ' .. call_id, verdict)
  return true
end

function writes.approve(op)
  local child, call_id = string.match(op.call_id, '^(~%x+):(.*)$')
  if child and load(child) and load(child).root == op.id then op.id, op.call_id = child, call_id end
  local is_repeat = call('HGET', key('run', op.id), 'answer ' .. op.call_id) == op.verdict
  if not is_repeat and not answer(op.id, op.call_id, op.verdict) then
    return refusal('not_found', 'call_id: this run is not waiting for approval of that call')
  end
end

function timers.ask(subject)
  local id, call_id = split(subject)
  answer(id, call_id, '{"expired":true}')
end

function reads.approvals(op)
  local events = {}
  for i, subject in ipairs(call('ZRANGE', APPROVALS, 0, op.count - 1)) do
    local id, call_id = split(subject)
    events[i] = call('HGET', key('asks', id), call_id)
  end
  return events
end
