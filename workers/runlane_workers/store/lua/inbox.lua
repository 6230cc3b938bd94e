-- Acts on the messages of a broker, and on the inbox's oldest if it is still the one that the worker read.

local PRIORITY_SEPARATOR = '\6\22'

-- A message from a broker or the inbox has nobody to raise an error to, so a refused command is kept.
local function dispatch(delivery)
  local inner = delivery.message
  inner.raw, inner.task_id, inner.from_inbox = delivery.raw, delivery.task_id, delivery.from_inbox
  local result = writes[inner.op](inner)
  if inner.op == 'accept' or inner.op == 'refuse' then return result end
  if result and result.refused then return turn_away(inner, result) end
  if delivery.task_id then answer_task(delivery.task_id, 'SUCCESS', 'null') end
end

local function deliver(delivery)
  local ok, result = pcall(dispatch, delivery)
  if ok then return result end
  keep_dead_letter(delivery.raw, 'invalid_request', 'the store could not take this message', {})
  return fault(result)
end

function writes.take(op)
  local head = call('LINDEX', INBOX, -1)
  if not head or redis.sha1hex(head) ~= op.sha1 then return {missed = true} end
  call('RPOP', INBOX)
  op.raw, op.from_inbox = head, true
  return deliver(op)
end

function writes.left_in_inbox() return call('LLEN', INBOX) end

-- A broker's batch is one operation, so that a full Redis takes none of it and its order is kept.
function writes.deliver_all(op)
  if after.full then return refusal('redis_full', after.full) end
  local codes = {}
  for _, delivery in ipairs(op.deliveries) do
    local result = deliver(delivery) or {}
    codes[#codes + 1] = result.refused or result.error and 'invalid_request' or nil
  end
  return {codes = codes}
end

-- kombu puts a task that has a priority on a list of its own.
local function gather_prioritised()
  for _, step in ipairs({3, 6, 9}) do
    for _ = 1, 1000 do
      if not call('RPOPLPUSH', INBOX .. PRIORITY_SEPARATOR .. step, INBOX) then break end
    end
  end
end
