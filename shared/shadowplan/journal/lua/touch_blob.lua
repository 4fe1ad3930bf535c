-- Notes the time at which a blob was last used, and returns whether it is stored.
local clock = redis.call('TIME')
redis.call('ZADD', input.uses, clock[1] .. string.format('%03d', clock[2] / 1000), input.name)
return redis.call('HEXISTS', input.blobs, input.name)
