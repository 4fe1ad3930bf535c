-- Forgets an ended run, unless an open run of its stack may be applying its plan.
local run = input.run
local stack, plan_id, once = unpack(redis.call('HMGET', key_of(run), 'stack', 'plan_id', 'once'))
if stack and redis.call('LLEN', input.runs .. 'lock:' .. stack) > 0 then return reply('kept') end
if plan_id and redis.call('HGET', input.runs .. 'plans', plan_id) == run then
  redis.call('HDEL', input.runs .. 'plans', plan_id)
end
if stack then redis.call('LREM', input.runs .. 'of:' .. stack, 1, run) end
if stack and redis.call('HGET', input.runs .. 'failing', stack) == run then
  redis.call('HDEL', input.runs .. 'failing', stack)
end
if once then redis.call('HDEL', input.runs .. 'idempotency', once) end
redis.call('UNLINK', key_of(run), key_of(run, 'results'), key_of(run, 'changes'), key_of(run, 'log'),
  key_of(run, 'errors'), key_of(run, 'marks'), key_of(run, 'events'), input.secrets .. run)
redis.call('ZREM', input.runs .. 'ended', run)
return reply('ok')
