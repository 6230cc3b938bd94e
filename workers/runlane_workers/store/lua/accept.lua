-- Every way in ends here: a request becomes a run, and joins its lane when it is due.

local UNKNOWN_AGENT_GRACE_MS = 10000
local MEMORY_DELAY_MS = 1000

local function join(run)
  if not run.turn then return enqueue(run) end
  local lane = key('lane', run.conversation)
  if run.on_busy == 'reject' and call('EXISTS', lane) == 1 then
    local message = 'the conversation is busy with another turn'
    finalise(run, failure('busy', message, true))
    return refusal('busy', message)
  end
  if call('RPUSH', lane, run.id) == 1 then return enqueue(run) end
  wait(run, 'lane', run.on_busy == 'interrupt')
  if run.on_busy == 'interrupt' then
    for _, id in ipairs(call('LRANGE', lane, 0, -2)) do cancel(id) end
  end
end

local function join_group(run, replaced)
  local group, members = key('group', run.group), key('members', run.group)
  local rank = replaced and call('ZSCORE', members, replaced.id)
  if rank then
    call('ZREM', members, replaced.id)
    call('HINCRBY', group, replaced.state, -1)
  end
  for _, oldest in ipairs(call('ZRANGE', members, 0, 1)) do -- a group in constant use sheds its expired runs
    if call('EXISTS', key('run', oldest)) == 0 then call('ZREM', members, oldest) end
  end
  call('ZADD', members, rank or run.stamp, run.id)
  if call('HINCRBY', group, 'pending', 1) == 1 then
    call('PERSIST', group)
    call('PERSIST', members)
  end
end

-- `new` has the id, the `spec` that scripts act on, and the `fields` that they only keep.
local function create(new, replaced)
  local run, fields = new.spec, new.fields
  run.stamp = next_stamp()
  run.rank = run.not_before and run.not_before > now and run.not_before .. '000' or run.stamp
  fields.spec = cjson.encode(run)
  set_fields(key('run', new.id), fields)
  run.id, run.crashes, run.seq = new.id, 0, 0
  loaded[run.id] = run
  own(run, 'run ' .. run.id)
  call('ZADD', RECENT, run.stamp, run.id)
  after.trim_recent = true
  if run.group then join_group(run, replaced) end
  return run
end

local known_agents = {}

local function is_known(agent)
  known_agents[agent] = known_agents[agent] or call('HEXISTS', AGENTS, agent) == 1
  return known_agents[agent]
end

-- The run keeps the preset as it is now, whatever happens to it later.
local function resolve_preset(new)
  local preset = not is_known(new.spec.agent) and call('HGET', PRESETS, new.spec.agent)
  if preset then new.fields.preset, new.spec.agent = preset, cjson.decode(preset).agent end
end

local function launch(run, files)
  for _, id in ipairs(files or {}) do
    if is_users_file(id, run.user) then retain_file(id, run) end
  end
  if run.expires_at then set_timer('expire ' .. run.id, run.expires_at) end
  if not is_known(run.agent) then
    set_timer('unknown ' .. run.id, math.max(now, run.not_before or 0) + UNKNOWN_AGENT_GRACE_MS)
  end
  if run.not_before and run.not_before > now then
    wait(run, 'not_before')
    return set_timer('join ' .. run.stamp .. ' ' .. run.id, run.not_before)
  end
  return join(run)
end

-- A refused request still gets a run, so that whoever listens for its id hears why.
local function tombstone(op, refused)
  op.spec.turn = nil
  local outcome = failure(refused.refused, refused.message)
  outcome.raw = op.raw
  finalise(create(op), outcome)
  return refused
end

local function objection(op)
  for _, id in ipairs(op.files or {}) do
    if not is_users_file(id, op.spec.user) then return refusal('not_found', 'files: this user has no file ' .. id) end
  end
  return op.spec.turn and begin_or_check(op.spec.conversation, op.spec.user)
end

local function inherit(op, old)
  local boundary, summary, wrote = unpack(call('HMGET', key('run', old.id), 'boundary', 'summary', 'wrote'))
  if boundary then op.fields.boundary, op.fields.summary = boundary, summary end
  op.spec.scope, op.spec.inherits, op.spec.replaces = scope_of(old), true, wrote or old.replaces
  call('PERSIST', family_store(old))
  if op.note then call('HSET', key('draft', op.id), 'note', op.note) end
  set_fields(key('journal', op.id), op.journal)
  call('HSET', key('run', old.id), 'retried_as', op.id)
end

local function turn_away(op, refused)
  local about = op.spec or op.about or {}
  keep_dead_letter(op.raw or op.fields.request, refused.refused, refused.message, about)
  if op.task_id then fail_task(op.task_id, refused.refused, refused.message) end
  return refused
end

function writes.accept(op)
  if after.full and not op.from_inbox then return refusal('redis_full', after.full) end
  local run, refused = load(op.id), op.refusal
  if run and call('HGET', key('run', op.id), 'digest') ~= op.fields.digest then
    return turn_away(op, refused or refusal('id_conflict', 'id: a different request already has this id'))
  end
  if not run then
    local old = op.retries and load(op.retries)
    local retried_as = old and call('HGET', key('run', old.id), 'retried_as')
    if retried_as then return {id = retried_as} end
    refused = refused or objection(op)
    if refused then
      tombstone(op, refused)
    else
      resolve_preset(op)
      if old then inherit(op, old) end
      refused = launch(create(op, old), op.files)
    end
  end
  if op.task_id then
    attach_task(load(op.id), op.task_id)
    if call('DEL', key('revoked', op.task_id)) == 1 then cancel(op.id) end
  end
  return refused
end

-- A message so broken that it has no usable id.
function writes.refuse(op) return turn_away(op, op.refusal) end

-- A burst of turns shares one memory job, which starts a moment later and never beside the one before.
local function start_memory_job(new)
  if is_temporary(new.spec.conversation) then return end
  local conversation = key('conversation', new.spec.conversation)
  local last = call('HGET', conversation, 'memory_job')
  last = last and live(last)
  if last and call('HEXISTS', key('run', last.id), 'attempt') == 0 then return end
  call('HSET', conversation, 'memory_job', new.id)
  new.spec.behind, new.spec.not_before = last and last.id or nil, now + MEMORY_DELAY_MS
  launch(create(new))
end

local function start_offspring(parent, new)
  if load(new.id) then return end
  new.spec.parent, new.spec.scope = parent.id, scope_of(parent)
  if new.spec.task == 'memory' then return start_memory_job(new) end
  if new.spec.kind == 'child' then
    new.spec.root = parent.root or parent.id
    call('SADD', key('children', parent.id), new.id)
    call('HSET', key('run', parent.id), 'has_waits', 1)
  end
  if new.note then call('HSET', key('draft', new.id), 'note', new.note) end
  resolve_preset(new)
  local run = create(new)
  if run.not_before and FINAL[parent.state] then retain_store(run) end
  launch(run, new.files)
end

function timers.join(subject)
  local run = live(select(2, split(subject)))
  if run and run.behind and live(run.behind) then return set_timer('join ' .. subject, now + MEMORY_DELAY_MS) end
  if run then join(run) end
end

function timers.expire(id)
  local run = live(id)
  if run then finalise(run, failure('expired', 'expires_at: the run had not started by then')) end
end

function timers.unknown(id)
  local run = live(id)
  if run and not is_known(run.agent) then
    finalise(run, failure('unknown_agent', "agent: no worker has ever served '" .. run.agent .. "'"))
  end
end
