-- Fires the timers that are due, then hands a worker its mail and as many ready runs as it has room for.

local MAX_TIMERS, MAX_SHARE, MAX_MAIL, MAX_REPLY_BYTES = 500, 16, 200, 8 * 1024 * 1024

local function fire_timers()
  local first = call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2]
  if first and tonumber(first) <= now then
    for _, name in ipairs(call('ZRANGEBYSCORE', TIMERS, '-inf', now, 'LIMIT', 0, MAX_TIMERS)) do
      local kind, subject = split(name)
      if call('ZREM', TIMERS, name) == 1 then timers[kind](subject) end
    end
    first = call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2]
  end
  return math.max(0, math.min(TICK_MS, first and first - now or TICK_MS))
end

-- The first attempt fixes how far the history goes, and the summary, for all later ones.
local function add_conversation(run, claimed, boundary, snapshot, history_bytes)
  local current = summary_of(run.conversation)
  claimed.summary = current
  if boundary then
    local first = cjson.decode(snapshot)
    if first.since == current.since then claimed.summary = first end -- unless it was cleared since
  else
    boundary = current.since + call('LLEN', key('history', run.conversation))
    call('HSET', key('run', run.id), 'boundary', boundary, 'summary', cjson.encode(current))
  end
  claimed.window = window(run.conversation, current.since, tonumber(boundary), run.turn and history_bytes or 0)
end

local function start(run, op, serving)
  local name = key('run', run.id)
  local request, preset, attempt, ran_ms, boundary, snapshot =
    unpack(call('HMGET', name, 'request', 'preset', 'attempt', 'ran_ms', 'boundary', 'summary'))
  attempt = (attempt or 0) + 1
  run.state, run.token, run.worker, run.limited = 'running', op.token, op.worker, serving.limit ~= nil
  call('HSET', name, 'state', 'running', 'token', op.token, 'worker', op.worker, 'attempt', attempt,
    'since', now, 'limited', run.limited and 1 or 0)
  call('HSET', key('held', op.worker), run.id, op.token)
  if run.limited then call('SADD', key('running', run.agent), run.id) end
  if run.expires_at then call('ZREM', TIMERS, 'expire ' .. run.id) end
  log(run, '"type":"started","attempt":' .. attempt)
  local claimed = {
    id = run.id, agent = run.agent, request = request, preset = preset or nil, attempt = attempt,
    ran_ms = tonumber(ran_ms), crashes = run.crashes, stamp = run.stamp, due_ms = math.floor(run.rank / 1000),
  }
  if attempt > 1 or run.inherits then
    claimed.journal, claimed.signals = get_fields(key('journal', run.id)), get_fields(key('signals', run.id))
  end
  if run.conversation then add_conversation(run, claimed, boundary, snapshot, serving.history_bytes) end
  return claimed
end

-- With `lenders`, counted by agent, only children are taken, and they may use those runs' places in a limit.
local function room_for(queue, lenders)
  local room = lenders and math.min(MAX_SHARE, call('ZCOUNT', key('ready', queue.name), '-inf', 0)) or MAX_SHARE
  if not queue.serving.limit then return room end
  local running = call('SCARD', key('running', queue.agent)) - (lenders and lenders[queue.agent] or 0)
  return math.min(room, queue.serving.limit - running)
end

-- Goes round the queues of one class, the one served longest ago first.
local function take(queues, count, op, reply, lenders)
  local taken = 0
  while #queues > 0 and taken < count and reply.bytes < MAX_REPLY_BYTES do
    local queue = table.remove(queues, 1)
    local share = math.min(math.ceil((count - taken) / (#queues + 1)), room_for(queue, lenders))
    local popped = share > 0 and call('ZPOPMIN', key('ready', queue.name), share) or {}
    for i = 1, #popped, 2 do
      local claimed = start(load(popped[i]), op, queue.serving)
      reply.runs[#reply.runs + 1], reply.bytes, taken = claimed, reply.bytes + #claimed.request, taken + 1
    end
    if call('EXISTS', key('ready', queue.name)) == 0 then
      call('ZREM', QUEUES, queue.name)
    elseif share > 0 then
      call('ZADD', QUEUES, next_stamp(), queue.name)
      queues[#queues + 1] = queue
    end
  end
  return taken
end

-- A worker that was declared dead serves nothing until its next heartbeat.
local function served_queues(worker)
  local by_class = {normal = {}, low = {}, suspect = {}, isolated = {}}
  for _, name in ipairs(call('ZRANGE', QUEUES, 0, -1)) do
    local class, agent = split(name)
    local serving = call('HGET', key('serves', worker), agent)
    if serving then table.insert(by_class[class], {name = name, agent = agent, serving = cjson.decode(serving)}) end
  end
  return by_class
end

local function take_lent(op, reply)
  local queues, left = served_queues(op.worker), op.lent
  for _, class in ipairs({'normal', 'low', 'suspect', 'isolated'}) do
    left = left - take(queues[class], class == 'isolated' and math.min(left, 1) or left, op, reply, op.lenders)
  end
end

-- Signals for runs that the worker still holds.
local function collect_mail(worker)
  local mail = {}
  for _, letter in ipairs(call('SPOP', key('mail', worker), MAX_MAIL)) do
    local id, name = split(letter)
    local value = call('HEXISTS', key('held', worker), id) == 1 and call('HGET', key('signals', id), name)
    if value then mail[#mail + 1] = {id, name, value} end
  end
  return mail
end

function writes.claim(op)
  local reply = {runs = {}, left = {}, bytes = 0, now_ms = now, next_ms = fire_timers()}
  reply.mail = collect_mail(op.worker)
  if op.housekeeping then gather_prioritised() end
  local queues = served_queues(op.worker)
  for _, want in ipairs(op.wants) do
    take(queues[want[1]], math.min(want[2], op.count - #reply.runs), op, reply)
  end
  if op.lent and #reply.runs == 0 then take_lent(op, reply) end
  for class, left in pairs(queues) do reply.left[#reply.left + 1] = #left > 0 and class or nil end
  reply.cooling = call('SMEMBERS', COOLING)
  if op.audit then reply.held = get_fields(key('held', op.worker)) end
  return reply
end
