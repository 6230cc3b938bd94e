-- Uploaded files, and the values of `ctx.store`.

local function expire_file(id, user, at)
  call('PEXPIREAT', key('file', id), at)
  call('PEXPIREAT', key('blob', id), at)
  own({user = user}, 'file ' .. id, at)
end

local function is_users_file(id, user) return call('HGET', key('file', id), 'owner') == (user or '') end

-- A file lasts as long as the conversations that it was sent to, or else a retention period past its last use.
local function retain_file(id, run)
  if run.conversation then
    call('PERSIST', key('file', id))
    call('PERSIST', key('blob', id))
    call('HSET', key('file', id), 'in ' .. run.conversation, 1)
    return own(run, 'file ' .. id)
  end
  local left, at = call('PTTL', key('file', id)), math.max(now, run.not_before or 0) + retention_ms
  if left >= 0 and now + left < at then expire_file(id, run.user, at) end
end

local function erase_file(id)
  local owner = call('HGET', key('file', id), 'owner')
  if owner and owner ~= '' then disown({user = owner}, 'file ' .. id) end
  call('DEL', key('file', id), key('blob', id))
end

local FILE_FIELDS = 2 -- its owner and its info; each other field is a conversation that has it

local function release_file(id, conversation)
  call('HDEL', key('file', id), 'in ' .. conversation)
  if call('HLEN', key('file', id)) <= FILE_FIELDS then erase_file(id) end
end

-- The data is already under `blob`, with a short expiry in case this never follows.
function writes.add_file(op)
  call('HSET', key('file', op.id), 'owner', op.user or '', 'info', op.info)
  expire_file(op.id, op.user, now + retention_ms)
end

function reads.file(op) return is_users_file(op.id, op.user) and call('HGET', key('file', op.id), 'info') end

local function family_store(run) return key('stored', 'run:' .. scope_of(run)) end

local function store_of(run)
  return run.conversation and key('stored', 'conversation:' .. run.conversation) or family_store(run)
end

-- A job may outlive the run whose store it shares, and may be due only much later.
local function retain_store(run)
  local at = math.max(now, run.not_before or 0) + retention_ms
  if not run.conversation and now + call('PTTL', store_of(run)) < at then call('PEXPIREAT', store_of(run), at) end
end

function writes.put(op)
  local run = held(op)
  if not run then return LOST end
  call('HSET', store_of(run), op.key, op.value)
  if run.scope and not run.inherits and not live((split(run.scope))) then retain_store(run) end
end

function reads.get(op)
  local run = held(op)
  return run and call('HGET', store_of(run), op.key)
end
