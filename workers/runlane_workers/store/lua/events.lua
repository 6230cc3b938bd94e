-- The busiest operations: an attempt's events and records going in, and clients reading them out.

function writes.write(op)
  local run = held(op)
  if not run then return LOST end
  for _, fields in ipairs(op.events) do log(run, fields) end
  if op.records then set_fields(key('journal', run.id), op.records) end
  if op.draft then set_fields(key('draft', run.id), op.draft) end
  if op.used_signals then call_in_slices('HDEL', key('signals', run.id), op.used_signals) end
  if op.progressed then
    run.crashes = 0
    call('HSET', key('run', run.id), 'crashes', 0)
  end
end

local function final_event(run) return call('XREVRANGE', key('events', run.id), '+', '-', 'COUNT', 1)[1][2][2] end

local MAX_PAGE_BYTES = 4 * 1024 * 1024

function reads.events(op)
  local events, bytes = {}, 0
  for i, entry in ipairs(call('XRANGE', key('events', op.id), (op.after + 1) .. '-0', '+', 'COUNT', op.count)) do
    events[i], bytes = entry[2][2], bytes + #entry[2][2]
    if bytes > MAX_PAGE_BYTES then break end
  end
  local state = call('HGET', key('run', op.id), 'state')
  return {events = events, state = state or nil, length = call('XLEN', key('events', op.id))}
end

function reads.final(op)
  local run = load(op.id)
  return {state = run and run.state, event = run and FINAL[run.state] and final_event(run) or nil}
end
