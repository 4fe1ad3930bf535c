-- Drops each named blob, unless it has been used since the caller looked.
local dropped = 0
for _, name in ipairs(input.names) do
  redis.call('ZADD', KEYS[1], 'NX', input.now, name)
  if tonumber(redis.call('ZSCORE', KEYS[1], name)) < input.before then
    redis.call('ZREM', KEYS[1], name)
    dropped = dropped + redis.call('HDEL', input.blobs, name)
  end
end
return dropped
