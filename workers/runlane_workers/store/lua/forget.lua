-- Removes everything of a user or a conversation, and conversations that have been idle past their TTL.

local function erase_run(id)
  local run = load(id)
  if not run then return end
  local result_id = call('HGET', key('run', id), 'result_id')
  if result_id ~= '' then call('XDEL', RESULTS, result_id) end
  erase_tasks(id)
  disown(run, 'run ' .. id)
  call('ZREM', RECENT, id)
  if run.group then call('ZREM', key('members', run.group), id) end
  call('DEL', key('run', id), key('events', id), key('journal', id), key('tasks', id))
  call('DEL', family_store(run))
  loaded[id] = nil
end

local function erase_conversation(id)
  local index, owner = key('owned:conversation', id), call('HGET', key('conversation', id), 'owner')
  for _, file in ipairs(owned(index, 'file')) do
    release_file(file, id)
    unlist(index, 'file ' .. file)
  end
  if owner and owner ~= '' then disown({user = owner}, 'conversation ' .. id) end
  call('ZREM', TIMERS, 'conversation ' .. id)
  call('DEL', key('conversation', id), key('history', id), key('state', id), key('stored', 'conversation:' .. id))
end

local function erase_owned(index)
  local runs = owned(index, 'run')
  for _, id in ipairs(runs) do cancel(id) end
  for _, id in ipairs(runs) do erase_run(id) end
  for _, id in ipairs(owned(index, 'dead')) do erase_dead_letter(id) end
end

local function forget_conversation(id)
  erase_owned(key('owned:conversation', id))
  erase_conversation(id)
  call('DEL', key('owned:conversation', id))
end

local function trim_results() call('XTRIM', RESULTS, 'MINID', now - retention_ms) end

function writes.forget(op)
  trim_results() -- what is left belongs to runs that can still be found
  if op.conversation then return forget_conversation(op.conversation) end
  local index = key('owned:user', op.user)
  erase_owned(index)
  for _, id in ipairs(owned(index, 'conversation')) do forget_conversation(id) end
  for _, id in ipairs(owned(index, 'file')) do erase_file(id) end
  call('DEL', index)
end

function timers.conversation(id)
  if not ttl_of(id) then return end
  if #owned(key('owned:conversation', id), 'run', '+inf') > 0 then return keep_alive(id) end
  erase_conversation(id)
end
