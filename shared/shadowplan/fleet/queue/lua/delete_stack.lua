-- Forgets a stack that holds nothing. Its instances' journals stay until retention drops them.
if redis.call('LLEN', input.lock) > 0 then return 'busy' end
if redis.call('HLEN', input.states) > 0 then return 'holding' end
-- A plan that was saved before now must not bring the stack back, and a stack that takes its name
-- must not get one of its runs for an idempotency key.
for _, run in ipairs(redis.call('LRANGE', input.runs_of, 0, -1)) do
  local key = input.run_prefix .. run
  if redis.call('EXISTS', key) == 1 then
    redis.call('HSET', key, 'stack_deleted', 1)
    redis.call('HDEL', input.idempotency, redis.call('HGET', key, 'once') or '')
    redis.call('HDEL', key, 'once')
  end
end
local clock = redis.call('TIME')
redis.call('HSET', input.deleted, input.stack, clock[1] .. string.format('%03d', clock[2] / 1000))
for _, field in ipairs(input.fields) do redis.call('HDEL', unpack(field)) end
redis.call('UNLINK', unpack(input.keys))
return 'ok'
