-- Takes a lease, or sets a field of a hash. Retention must be able to do both when Redis is full.
if input.lease then return redis.call('SET', KEYS[1], 1, 'NX', 'PX', input.lease) and 1 or 0 end
redis.call('HSET', KEYS[1], input.field, input.value)
