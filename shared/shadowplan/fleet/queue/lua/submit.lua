-- Queues a run behind the others of its stack. A repeated id or idempotency key returns the first.
-- The run's fields come back with the reply, since a failover could lose it before they were read.
local function submitted(run)
  return reply(redis.call('HGETALL', key_of(run)))
end

local run, lock = input.run, input.runs .. 'lock:' .. input.stack
local earlier = input.idempotency and redis.call('HGET', input.runs .. 'idempotency', input.idempotency)
if earlier then return submitted(earlier) end
if redis.call('EXISTS', key_of(run)) == 1 then return submitted(run) end
if input.background and redis.call('LLEN', lock) > 0 then return reply({}) end

-- A background run is only ever submitted to an idle stack, so it can only be first.
local first = redis.call('LINDEX', lock, 0)
if first and redis.call('HGET', key_of(first), 'background') == '1' then cancel(first) end

redis.call('HSET', key_of(run), 'id', run, 'stack', input.stack, 'kind', input.kind,
  'status', 'queued', 'queue', input.queue, 'fleet', input.fleet, 'created', whole(now),
  'background', input.background and 1 or 0, 'parallelism', input.parallelism,
  'by', input.by, 'message', input.message, 'commit', input.commit, 'clean', input.clean,
  'claimed', 0, 'wakes', 0, 'once', input.idempotency or '')
redis.call('HSET', input.secrets .. run, 'request', input.request)
if input.files then redis.call('HSET', input.secrets .. run, 'files', input.files) end
redis.call('ZADD', input.runs .. 'open', whole(now), run)
if not input.background then redis.call('RPUSH', input.runs .. 'of:' .. input.stack, run) end
if input.idempotency then redis.call('HSET', input.runs .. 'idempotency', input.idempotency, run) end
if redis.call('RPUSH', lock, run) == 1 then begin(run) end
return submitted(run)
