-- What the holder of a run may do. Each operation carries the attempt's token, and is refused without it.

function writes.start(op)
  local run = held(op)
  if not run then return LOST end
  start_offspring(run, op.run)
end

-- Each run reports its own totals, so reporting them again after a crash counts nothing twice.
function writes.spend(op)
  local run = held(op)
  if not run then return LOST end
  local name, root = key('run', run.id), key('run', run.root or run.id)
  local steps, tokens = unpack(call('HMGET', name, 'own_steps', 'own_tokens'))
  call('HSET', name, 'own_steps', op.steps, 'own_tokens', op.tokens)
  return {
    steps = call('HINCRBY', root, 'family_steps', op.steps - (steps or 0)),
    tokens = call('HINCRBY', root, 'family_tokens', op.tokens - (tokens or 0)),
  }
end

function writes.withdraw(op)
  if not held(op) then return LOST end
  local call_id = string.match(op.signal, '^approval (.*)$')
  if call_id then withdraw_ask(op.id, call_id) else cancel(op.signal) end
end

-- Time spent resting in the worker's memory is waiting, not running.
function writes.rested(op)
  if not held(op) then return LOST end
  call('HINCRBY', key('run', op.id), 'since', op.ms)
end

function writes.suspend(op)
  local run = held(op)
  if not run then return LOST end
  count_running_time(run, now)
  release(run)
  wait(run, op.reason, op.reason == 'approval') -- which has had its own event
  if op.wake_at then set_timer('wake ' .. run.id, op.wake_at) end
  local arrived
  for _, name in ipairs(op.signals) do
    if call('HEXISTS', key('signals', run.id), name) == 1 then
      arrived = name
    else
      call('SADD', key('awaited', run.id), name)
    end
  end
  if arrived then rouse(run, arrived) end
end

function writes.finish(op)
  local run = held(op)
  if not run then return LOST end
  finalise(run, op.outcome)
  for _, job in ipairs(op.jobs or {}) do start_offspring(run, job) end
end

function writes.hand_back(op)
  local run = held(op)
  if not run then return LOST end
  count_running_time(run, now)
  release(run)
  enqueue(run)
end
