-- Heartbeats, and the return of what a silent worker held.

local function take_back(run, crashed, until_ms)
  count_running_time(run, until_ms)
  if crashed then run.crashes = call('HINCRBY', key('run', run.id), 'crashes', 1) end
  if run.crashes >= LOST_AT then
    return finalise(run, failure('worker_lost', 'its worker died ' .. LOST_AT .. ' times in the same step'))
  end
  release(run)
  enqueue(run)
end

local function retire(worker, crashed)
  local until_ms = crashed and tonumber(call('ZSCORE', WORKERS, worker)) or now
  for _, id in ipairs(call('HKEYS', key('held', worker))) do
    local run = live(id) -- unless its parent has just been lost, and has cancelled it
    if run then take_back(run, crashed, until_ms) end
  end
  call('ZREM', WORKERS, worker)
  call('DEL', key('worker', worker), key('serves', worker), key('mail', worker), key('flush', worker))
end

function writes.register(op)
  set_fields(key('serves', op.worker), op.serves)
  set_fields(AGENTS, op.catalogue)
  call('ZADD', WORKERS, now, op.worker)
  call('HSET', key('worker', op.worker), 'steady_since', now, 'info', op.info, 'lease_ms', op.lease_ms)
  call('HSET', META, 'retention_ms', op.retention_ms, 'conversation_ttl_ms', op.conversation_ttl_ms or '')
  after.wake = true
end

-- Only a worker that has itself been in touch for a whole lease judges others: after an outage,
-- everyone's heartbeat looks late.
function writes.beat(op)
  local name, last = key('worker', op.worker), call('ZSCORE', WORKERS, op.worker)
  if not last then return {unknown = true} end
  if now - last > op.lease_ms / 2 then call('HSET', name, 'steady_since', now) end
  call('ZADD', WORKERS, now, op.worker)
  trim_results()
  if now - call('HGET', name, 'steady_since') < op.lease_ms then return {} end
  local retired = {}
  for _, other in ipairs(call('ZRANGEBYSCORE', WORKERS, '-inf', now - op.lease_ms)) do
    local own_lease_ms = tonumber(call('HGET', key('worker', other), 'lease_ms')) or 0
    if now - call('ZSCORE', WORKERS, other) >= own_lease_ms then
      retire(other, true)
      retired[#retired + 1] = other
    end
  end
  return {retired = retired}
end

function writes.leave(op) retire(op.worker, op.crashed) end
