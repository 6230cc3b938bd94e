-- Paces the calls to each model across all workers. A call that must wait joins the model's line.

local HEADROOM = 0.95 -- providers count arrivals, which the network bunches up
local REQUEST_SLACK_MS, TOKEN_SLACK_MS = 40, 3000
local LOW_PRIORITY_RANK = 4e15
local LIMIT_MS = 3600000

-- After a cool-down the line starts slowly and speeds up, since the provider's real limit is unknown.
local RAMP_GAP_MS, RAMP_FACTOR = 25, 0.98

local function limit_of(model)
  local limit = {request_at = 0, token_at = 0, ramp_ms = 0, requests = 0, tokens = 0}
  for field, value in pairs(get_fields(key('limit', model))) do limit[field] = tonumber(value) end
  return limit
end

local function save_limit(model, limit)
  set_fields(key('limit', model), limit)
  call('PEXPIRE', key('limit', model), LIMIT_MS)
end

local function opens_at(limit) return math.max(limit.request_at, limit.token_at) end

local function token_ms(limit, tokens) return limit.tokens > 0 and tokens * 60000 / (limit.tokens * HEADROOM) or 0 end

local function charge(limit, tokens)
  local gap = limit.requests > 0 and 60000 / (limit.requests * HEADROOM) or limit.ramp_ms
  limit.ramp_ms = limit.ramp_ms * RAMP_FACTOR
  limit.request_at = math.max(limit.request_at, now - REQUEST_SLACK_MS) + gap
  limit.token_at = math.max(limit.token_at, now - TOKEN_SLACK_MS) + token_ms(limit, tokens)
end

local function watch_line(model, limit)
  if call('SADD', COOLING, model) == 1 then after.wake = true end
  set_timer('line ' .. model, math.ceil(opens_at(limit)))
end

function writes.permit(op)
  local run = held(op)
  if not run then return LOST end
  local rank = run.stamp + (run.low and LOW_PRIORITY_RANK or 0)
  for _, model in ipairs(op.models) do
    local limit = limit_of(model.name)
    limit.requests, limit.tokens = model.requests or 0, model.tokens or 0
    local ahead = call('ZCOUNT', key('line', model.name), '-inf', run.low and '+inf' or LOW_PRIORITY_RANK)
    local is_open = ahead == 0 and opens_at(limit) <= now
    if is_open then charge(limit, op.tokens) end
    save_limit(model.name, limit)
    if is_open then return {model = model.name} end
  end
  local first = op.models[1].name
  call('ZADD', key('line', first), string.format('%.0f', rank), op.tokens .. ' ' .. run.id .. ' ' .. op.ticket)
  watch_line(first, limit_of(first))
  return {}
end

function writes.settle_tokens(op)
  local limit = limit_of(op.model)
  limit.token_at = limit.token_at + token_ms(limit, op.surplus)
  save_limit(op.model, limit)
end

function writes.cool(op)
  local limit = limit_of(op.model)
  limit.request_at, limit.ramp_ms = math.max(limit.request_at, now + op.ms), RAMP_GAP_MS
  save_limit(op.model, limit)
  watch_line(op.model, limit)
end

function timers.line(model)
  local limit = limit_of(model)
  for _ = 1, 500 do
    if opens_at(limit) > now then break end
    local member = call('ZPOPMIN', key('line', model))[1]
    if not member then
      call('SREM', COOLING, model)
      return save_limit(model, limit)
    end
    local tokens, id, ticket = string.match(member, '^(%d+) (%S+) (.*)$')
    if live(id) then
      charge(limit, tonumber(tokens))
      signal(load(id), ticket, model)
    end
  end
  save_limit(model, limit)
  watch_line(model, limit)
end
