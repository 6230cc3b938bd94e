-- The key map, the clock and small helpers. The files here are joined into one script, in the order
-- that script.py gives. Users' JSON is only ever handled as opaque text: cjson would damage it.

local FORMAT = '1'
local call, prefix = redis.call, ARGV[1] .. ':'

local META = prefix .. 'meta'           -- hash: format version and retention settings
local INBOX = prefix .. 'inbox'         -- list: raw messages
local QUEUES = prefix .. 'queues'       -- zset: ready queues that hold runs, by when each was last served
local TIMERS = prefix .. 'timers'       -- zset: "<kind> <subject>", by due time
local WORKERS = prefix .. 'workers'     -- zset: workers, by last heartbeat
local AGENTS = prefix .. 'agents'       -- hash: the catalogue
local PRESETS = prefix .. 'presets'     -- hash
local FAILURES = prefix .. 'failures'   -- hash: failed runs, by code
local RESULTS = prefix .. 'results'     -- stream, and channel
local RECENT = prefix .. 'recent'       -- zset: the latest runs
local APPROVALS = prefix .. 'approvals' -- zset: "<run> <call>", by time asked
local DEAD = prefix .. 'dead'           -- zset: dead letters, by time
local COOLING = prefix .. 'cooling'     -- set: models that may only be called with a permit
local WAKE = prefix .. 'wake'           -- channel: there is work

-- By run:          run (hash, channel), events (stream), journal, signals, asks, draft (hashes),
--                  awaited, children, tasks (sets)
-- By conversation: conversation (hash, channel), history, lane (lists), state (hash)
-- By worker:       worker (hash, channel), held, serves (hashes), mail (set), flush (string; clients have one too)
-- By model:        limit (hash), line (zset)
-- Others:          ready:<class> <agent> (zset), running:<agent> (set), stored:<scope> (hash),
--                  owned:user:<id> and owned:conversation:<id> (zsets), group (hash), members (zset),
--                  file (hash), blob, task, revoked (strings), dead (hash)
local function key(kind, id) return prefix .. kind .. ':' .. id end

local writes, reads, timers = {}, {}, {}

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local last_stamp = clock[1] * 1000000 + clock[2]

local meta = call('HMGET', META, 'format', 'retention_ms', 'conversation_ttl_ms')
local retention_ms = tonumber(meta[2]) or 86400000
local conversation_ttl_ms = tonumber(meta[3])

-- What the flush has to do once its operations are through.
local after = {}

-- Microseconds, distinct within this flush, as text because Lua would print them rounded.
local function next_stamp()
  last_stamp = last_stamp + 1
  return string.format('%.0f', last_stamp)
end

local function rfc3339(ms)
  local days, rest = math.floor(ms / 86400000), ms % 86400000
  local function is_leap(year) return year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0) end
  local year, month = 1970, 1
  while days >= (is_leap(year) and 366 or 365) do
    days, year = days - (is_leap(year) and 366 or 365), year + 1
  end
  local lengths = {31, is_leap(year) and 29 or 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}
  while days >= lengths[month] do days, month = days - lengths[month], month + 1 end
  return string.format('%04d-%02d-%02dT%02d:%02d:%02d.%03dZ', year, month, days + 1,
    math.floor(rest / 3600000), math.floor(rest / 60000) % 60, math.floor(rest / 1000) % 60, rest % 1000)
end

local now_as_text
local function now_text()
  now_as_text = now_as_text or rfc3339(now)
  return now_as_text
end

-- `unpack` fails near 8,000 items.
local function call_in_slices(command, name, items)
  for first = 1, #items, 1000 do call(command, name, unpack(items, first, math.min(first + 999, #items))) end
end

local function set_fields(name, fields)
  local flat = {}
  for field, value in pairs(fields) do
    flat[#flat + 1] = field
    flat[#flat + 1] = value
  end
  call_in_slices('HSET', name, flat)
end

local function get_fields(name)
  local flat, fields = call('HGETALL', name), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

local function split(text) return string.match(text, '^(%S+) (.*)$') end

local TICK_MS = 250

-- An earlier time wins over a later one.
local function set_timer(name, at)
  call('ZADD', TIMERS, 'LT', at, name)
  if at < now + TICK_MS then after.wake = true end
end

local function refusal(code, message) return {refused = code, message = message} end

local function fault(raised) return {error = type(raised) == 'table' and raised.err or tostring(raised)} end
