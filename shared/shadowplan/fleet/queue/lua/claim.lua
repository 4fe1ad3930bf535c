-- A message has arrived. It may be a repeat, or for a phase or a run that is over.
local queue, sent = unpack(redis.call('HMGET', key_of(input.run), 'queue', 'wakes'))
if queue ~= input.queue then return reply('ok') end
local repeated = granted_before(input.run)
if repeated then return reply('ok', repeated) end
redis.call('HSET', key_of(input.run), 'wakes', math.max(0, sent - 1))
local claim = claim_next(input.run, queue)
if claim then redis.call('HDEL', key_of(input.run), 'declined:' .. input.worker, 'awaits', 'awaits_source') end
wake(input.run)
return reply('ok', claim)
