-- Drops each named blob, unless it has been used since the caller looked. Returns the bytes freed.
-- A blob that a restore brought, and that nobody has used since, has no time of use.
local freed = 0
for _, name in ipairs(input.names) do
  if tonumber(redis.call('ZSCORE', KEYS[1], name) or 0) < input.before then
    freed = freed + redis.call('HSTRLEN', input.blobs, name)
    redis.call('ZREM', KEYS[1], name)
    redis.call('HDEL', input.blobs, name)
  end
end
return freed
