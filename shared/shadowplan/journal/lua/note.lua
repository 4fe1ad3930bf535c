-- Retention's own lease and positions, which it must be able to write when Redis is full.
if input.lease then return redis.call('SET', KEYS[1], 1, 'NX', 'PX', input.lease) and 1 or 0 end
redis.call('HSET', KEYS[1], input.field, input.value)
