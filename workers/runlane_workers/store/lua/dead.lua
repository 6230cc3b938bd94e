-- Dead letters: refused messages, kept with the reason.

local DEAD_LETTER_MS = 7 * 86400000

local function keep_dead_letter(raw, code, message, about)
  local id = next_stamp()
  local info = {
    id = id, code = code, message = message, time = now_text(), size_bytes = #raw,
    run_id = about.id, user_id = about.user, conversation_id = about.conversation,
  }
  call('HSET', key('dead', id), 'raw', raw, 'info', cjson.encode(info))
  call('PEXPIRE', key('dead', id), DEAD_LETTER_MS)
  call('ZADD', DEAD, now, id)
  call('ZREMRANGEBYSCORE', DEAD, '-inf', now - DEAD_LETTER_MS)
  call('PEXPIRE', DEAD, DEAD_LETTER_MS)
  own(about, 'dead ' .. id, now + DEAD_LETTER_MS)
end

local function erase_dead_letter(id)
  local info = call('HGET', key('dead', id), 'info')
  if info then
    info = cjson.decode(info)
    disown({user = info.user_id, conversation = info.conversation_id}, 'dead ' .. id)
  end
  call('ZREM', DEAD, id)
  return call('DEL', key('dead', id)) == 1
end

function writes.drop_dead_letter(op) return erase_dead_letter(op.id) end

function reads.dead_letters(op)
  local letters = {}
  for _, id in ipairs(op.ids or call('ZREVRANGE', DEAD, 0, op.count - 1)) do
    letters[#letters + 1] = call('HGET', key('dead', id), 'info') or nil
  end
  return letters
end
