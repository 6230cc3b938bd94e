-- Takes a message off the inbox and acts on it, if it is still the one that the worker read.

local PRIORITY_SEPARATOR = '\6\22'

-- A message from a broker or the inbox has nobody to raise an error to, so a refused command is kept.
function writes.deliver(op)
  local inner = op.message
  inner.raw, inner.task_id, inner.from_inbox = op.raw, op.task_id, op.from_inbox
  local result = writes[inner.op](inner)
  if inner.op == 'accept' or inner.op == 'refuse' then return result end
  if result and result.refused then return turn_away(inner, result) end
  if op.task_id then answer_task(op.task_id, 'SUCCESS', 'null') end
end

function writes.take(op)
  local head = call('LINDEX', INBOX, -1)
  if not head or redis.sha1hex(head) ~= op.sha1 then return {missed = true} end
  call('RPOP', INBOX)
  op.raw, op.from_inbox = head, true
  local ok, result = pcall(writes.deliver, op)
  if ok then return result end
  keep_dead_letter(head, 'invalid_request', 'the store could not take this message', {})
  error(result)
end

-- kombu puts a task that has a priority on a list of its own.
local function gather_prioritised()
  for _, step in ipairs({3, 6, 9}) do
    for _ = 1, 1000 do
      if not call('RPOPLPUSH', INBOX .. PRIORITY_SEPARATOR .. step, INBOX) then break end
    end
  end
end
