-- Drops each named blob, unless it has been used since the caller looked.
local dropped = 0
for _, name in ipairs(input.names) do
  if tonumber(redis.call('ZSCORE', KEYS[1], name) or 0) < input.before then
    redis.call('ZREM', KEYS[1], name)
    dropped = dropped + redis.call('HDEL', input.blobs, name)
  end
end
return dropped
