-- A conversation's history, summary and state. Positions count from its first message ever; `base` is
-- the position of the first one still stored.

local TEMPORARY_MS = 60000

local function is_temporary(id) return call('HEXISTS', key('conversation', id), 'temporary') == 1 end

local function ttl_of(id) return is_temporary(id) and math.min(TEMPORARY_MS, retention_ms) or conversation_ttl_ms end

local function keep_alive(id)
  local ttl_ms = ttl_of(id)
  if ttl_ms then call('ZADD', TIMERS, now + ttl_ms, 'conversation ' .. id) end
end

-- A conversation belongs to the user who began it, or to "no user".
local function trespass(id, user)
  local owner = call('HGET', key('conversation', id), 'owner')
  if owner and owner ~= (user or '') then
    return refusal('forbidden', 'user_id: the conversation was begun by another user')
  end
  return nil, owner
end

local function begin_or_check(id, user, temporary)
  local refused, owner = trespass(id, user)
  if not refused and not owner then
    call('HSET', key('conversation', id), 'owner', user or '', 'base', 0, 'through', 0, 'summary', '')
    if temporary then call('HSET', key('conversation', id), 'temporary', 1) end
    own({user = user}, 'conversation ' .. id)
    keep_alive(id)
  end
  return refused
end

local function summary_of(id)
  local fields = call('HMGET', key('conversation', id), 'summary', 'base', 'through')
  return {text = fields[1] or '', since = tonumber(fields[2]) or 0, through = tonumber(fields[3]) or 0}
end

local function clear_history(id)
  local name = key('conversation', id)
  local base = call('HINCRBY', name, 'base', call('LLEN', key('history', id)))
  call('HSET', name, 'summary', '', 'through', base)
  call('DEL', key('history', id))
end

local function length_of(id) return summary_of(id).since + call('LLEN', key('history', id)) end

-- Only if the messages from `first` up to `stop` are still the latest.
local function drop_latest(id, first, stop)
  local summary = summary_of(id)
  if length_of(id) ~= stop or first < summary.since then return false end
  call('LTRIM', key('history', id), 0, first - stop - 1)
  call('HSET', key('conversation', id), 'through', math.min(summary.through, first))
  return true
end

-- `lead` is what the run has drafted, which goes before the messages that it adds.
local function apply(id, changes, lead)
  if changes.clear then clear_history(id) end
  call_in_slices('RPUSH', key('history', id), lead)
  call_in_slices('RPUSH', key('history', id), changes.messages or {})
  for field, value in pairs(changes.state or {}) do
    if value == 'null' then call('HDEL', key('state', id), field) else call('HSET', key('state', id), field, value) end
  end
  local new = changes.summary
  local old = new and summary_of(id)
  if new and new.since == old.since and new.through > old.through then
    call('HSET', key('conversation', id), 'summary', new.text, 'through', new.through)
  end
  keep_alive(id)
end

local PAGE = 64

-- The messages just before `stop` that fit.
local function window(id, base, stop, max_bytes)
  local newest_first, last = {}, stop - base - 1
  while last >= 0 and max_bytes > 0 do
    local page = call('LRANGE', key('history', id), math.max(0, last - PAGE + 1), last)
    for i = #page, 1, -1 do
      max_bytes = max_bytes - #page[i]
      if max_bytes < 0 then break end
      newest_first[#newest_first + 1] = page[i]
    end
    last = last - PAGE
  end
  local stored = {}
  for i = #newest_first, 1, -1 do stored[#stored + 1] = newest_first[i] end
  return {start = stop - #stored, stored = stored}
end

function writes.change_conversation(op)
  if after.full then return refusal('redis_full', after.full) end
  return begin_or_check(op.conversation, op.user, op.temporary) or apply(op.conversation, op.changes, {})
end

function reads.history(op)
  local refused = trespass(op.conversation, op.user)
  if refused then return refused end
  local base = summary_of(op.conversation).since
  local start, stored, room = math.max(op.start, base), {}, op.max_bytes
  repeat
    local first = start - base + #stored
    local page = call('LRANGE', key('history', op.conversation), first, first + PAGE - 1)
    for _, message in ipairs(page) do
      room = room - #message
      if room < 0 and #stored > 0 then break end
      stored[#stored + 1] = message
    end
  until #page < PAGE or room < 0
  return {start = start, stored = stored}
end

function reads.summary(op) return trespass(op.conversation, op.user) or summary_of(op.conversation) end

function reads.state(op)
  return trespass(op.conversation, op.user) or {state = get_fields(key('state', op.conversation))}
end
