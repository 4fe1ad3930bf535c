-- Drops an ended run or, given `why`, only its plan. Neither goes while that plan may be in use.
-- A run whose plan has 'expired' keeps only its status and its errors.
local run = input.run
local stack, plan_id, once, applied_by =
  unpack(redis.call('HMGET', key_of(run), 'stack', 'plan_id', 'once', 'applied_by'))
if not stack then
  redis.call('ZREM', input.runs .. 'ended', run)
  return reply('ok')
end

-- Only the run that holds the lock can be reading a plan. Until its first step ends, it has no
-- phase and does not say which plan.
local holder = redis.call('LINDEX', input.runs .. 'lock:' .. stack, 0)
if holder then
  local plan_run, queue, phase, status =
    unpack(redis.call('HMGET', key_of(holder), 'plan_run', 'queue', 'phase', 'status'))
  local is_starting = status == 'running' and queue == 'apply' and not phase
  if holder == run or plan_run == run or is_starting then return reply('kept') end
end
if applied_by and input.why and input.why ~= 'expired' then return reply('kept') end

redis.call('UNLINK', key_of(run, 'results'), key_of(run, 'changes'), input.secrets .. run)
if input.why then redis.call('HSET', key_of(run), 'dropped', input.why) end
if input.why and input.why ~= 'expired' then return reply('ok') end

if applied_by and redis.call('EXISTS', key_of(applied_by)) == 1 then
  redis.call('HSET', key_of(applied_by), 'dropped', 'expired')
end
if plan_id and redis.call('HGET', input.runs .. 'plans', plan_id) == run then
  redis.call('HDEL', input.runs .. 'plans', plan_id)
end
-- A stack that has taken a deleted one's name may be using the same key.
if once and redis.call('HGET', input.runs .. 'idempotency', once) == run then
  redis.call('HDEL', input.runs .. 'idempotency', once)
end
redis.call('HDEL', key_of(run), 'once')
redis.call('UNLINK', key_of(run, 'log'), key_of(run, 'marks'), key_of(run, 'events'))
if input.why then return reply('ok') end

redis.call('LREM', input.runs .. 'of:' .. stack, 1, run)
redis.call('UNLINK', key_of(run), key_of(run, 'errors'))
redis.call('ZREM', input.runs .. 'ended', run)
return reply('ok')
