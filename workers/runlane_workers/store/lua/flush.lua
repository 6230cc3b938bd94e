-- The script's entry. ARGV: namespace, sender, flush number, writes, reads (both JSON arrays).
--
-- A sender numbers its flushes and has one under way at a time. A repeat, sent because a reply was lost,
-- gets the stored reply and changes nothing.

local RECEIPT_MS, MAX_RECENT = 86400000, 1000

-- Does nothing; its reply says that everything sent before it has been applied.
function writes.mark() end

local to_write, to_read = cjson.decode(ARGV[4]), cjson.decode(ARGV[5])

local function are_defined(operations, handlers)
  for i = operations.defined or 1, #operations do
    operations.defined = i
    if not handlers[operations[i].op] then return false end
  end
  return true
end

-- Redis defines every function anew on each call, which is most of what a small flush costs. So the script
-- asks this after each file, and reads no further than it must.
local function can_flush() return are_defined(to_write, writes) and are_defined(to_read, reads) end

-- One operation's error must not reach its neighbours.
local function perform(operations, handlers)
  local results = {}
  for i, op in ipairs(operations) do
    local ok, result = pcall(handlers[op.op], op)
    if not ok then result = fault(result) end
    results[i] = result and cjson.encode(result) or 'null'
  end
  return '[' .. table.concat(results, ',') .. ']'
end

-- Redis checks `maxmemory` only at a script's first write. A delete always passes, and lets the rest
-- through: new requests are refused, while accepted ones can still finish.
local function probe_memory(receipt)
  local probe = redis.pcall('SET', receipt, '')
  if probe and probe.err then
    if not string.find(probe.err, 'OOM') then error(probe) end
    after.full = 'Redis is out of memory (maxmemory), so it takes no new requests'
    call('DEL', receipt)
  end
end

local function write(receipt, number, operations)
  local last, reply = split(call('GET', receipt) or '0 ')
  if last == number then return reply end
  if tonumber(last or 0) > tonumber(number) then return '[]' end -- held up on a connection that was given up
  probe_memory(receipt)
  if not meta[1] then call('HSET', META, 'format', FORMAT) end
  reply = perform(operations, writes)
  call('SET', receipt, number .. ' ' .. reply, 'PX', RECEIPT_MS)
  if after.trim_recent then call('ZREMRANGEBYRANK', RECENT, 0, -MAX_RECENT - 1) end
  if after.wake or after.queued and call('EXISTS', QUEUES) == 1 then call('PUBLISH', WAKE, ARGV[2]) end
  return reply
end

local function flush()
  if meta[1] and meta[1] ~= FORMAT then
    return redis.error_reply('FORMAT the data in Redis has format ' .. meta[1] .. ', and this release reads ' .. FORMAT)
  end
  local written = #to_write == 0 and '[]' or write(key('flush', ARGV[2]), ARGV[3], to_write)
  return {written, perform(to_read, reads)}
end
