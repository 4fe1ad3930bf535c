-- Forgets when each named blob was last used, unless that was after `used_until`.
for _, name in ipairs(input.names) do
  if tonumber(redis.call('ZSCORE', KEYS[1], name) or 0) <= input.used_until then
    redis.call('ZREM', KEYS[1], name)
  end
end
