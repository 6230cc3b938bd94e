-- Indexes what belongs to each user and conversation, so that `forget` can find all of it.

local function list_under(index, member, until_ms)
  if not until_ms then
    call('ZADD', index, '+inf', member)
    return call('PERSIST', index)
  end
  call('ZADD', index, until_ms, member)
  call('ZREMRANGEBYSCORE', index, '-inf', now - 1)
  local last = call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  if last and last ~= 'inf' then call('PEXPIREAT', index, math.ceil(last)) end
end

local function unlist(index, member)
  if call('ZSCORE', index, member) then list_under(index, member, 0) end
end

-- `member` is "<kind> <id>". Without `until_ms` it stays listed until further notice.
local function own(owners, member, until_ms)
  if owners.user then list_under(key('owned:user', owners.user), member, until_ms) end
  if owners.conversation then list_under(key('owned:conversation', owners.conversation), member, until_ms) end
end

local function disown(owners, member)
  if owners.user then unlist(key('owned:user', owners.user), member) end
  if owners.conversation then unlist(key('owned:conversation', owners.conversation), member) end
end

local function owned(index, wanted, from)
  local ids = {}
  for _, member in ipairs(call('ZRANGEBYSCORE', index, from or '-inf', '+inf')) do
    local kind, id = split(member)
    if kind == wanted then ids[#ids + 1] = id end
  end
  return ids
end
