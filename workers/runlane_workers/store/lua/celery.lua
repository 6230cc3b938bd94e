-- Results for stock Celery clients, where and as Celery's Redis result backend would put them.

local function result_key(task_id) return 'celery-task-meta-' .. task_id end

local function answer_task(task_id, status, result)
  local body = '{"status":"' .. status .. '","result":' .. result .. ',"traceback":null,"children":[],"date_done":"'
    .. now_text() .. '","task_id":' .. cjson.encode(task_id) .. '}'
  call('SET', result_key(task_id), body, 'PX', retention_ms)
  call('PUBLISH', result_key(task_id), body)
end

local function exception(module, name, message)
  return cjson.encode({exc_module = module, exc_type = name, exc_message = {message}})
end

local function answer_failure(task_id, code, message)
  answer_task(task_id, 'FAILURE', exception('builtins', 'RuntimeError', code .. ': ' .. message))
end

-- A refused message that repeats the id of an accepted task must not replace that task's result.
local function fail_task(task_id, code, message)
  if call('EXISTS', key('task', task_id)) == 0 then answer_failure(task_id, code, message) end
end

local function answer_from_event(task_id, run, event)
  if run.state == 'cancelled' then
    return answer_task(task_id, 'REVOKED', exception('celery.exceptions', 'TaskRevokedError', 'cancelled'))
  end
  -- The outcome is the event's last field, right after its time.
  local time = ',"time":"' .. call('HGET', key('run', run.id), 'finished') .. '","'
  local _, at = string.find(event, time .. (run.state == 'failed' and 'error":' or 'output":'), 1, true)
  local outcome = string.sub(event, at + 1, -2)
  if run.state == 'completed' then return answer_task(task_id, 'SUCCESS', outcome) end
  local failure = cjson.decode(outcome)
  answer_failure(task_id, failure.code, failure.message)
end

local function answer_tasks(run, event)
  for _, task_id in ipairs(call('SMEMBERS', key('tasks', run.id))) do
    answer_from_event(task_id, run, event)
    call('PEXPIRE', key('task', task_id), retention_ms)
    call('PEXPIRE', key('tasks', run.id), retention_ms)
  end
end

local function attach_task(run, task_id)
  call('SADD', key('tasks', run.id), task_id)
  call('SET', key('task', task_id), run.id)
  call('HSET', key('run', run.id), 'has_tasks', 1)
  if FINAL[run.state] then answer_tasks(run, final_event(run)) end
end

local function erase_tasks(id)
  for _, task_id in ipairs(call('SMEMBERS', key('tasks', id))) do call('DEL', key('task', task_id), result_key(task_id)) end
end
