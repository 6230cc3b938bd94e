-- A script of its own, since raw bytes cannot travel in JSON: the inbox's oldest messages, oldest first.

local messages, room = {}, tonumber(ARGV[2])
for i = 1, tonumber(ARGV[1]) do
  local message = room > 0 and redis.call('LINDEX', KEYS[1], -i)
  if not message then break end
  messages[i], room = message, room - #message
end
return messages
