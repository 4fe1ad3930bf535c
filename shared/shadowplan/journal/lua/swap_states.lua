-- Puts each state's new sealing in place of the old, unless the state has changed since.
for _, swap in ipairs(input) do
  local address, old, new = unpack(swap)
  if redis.call('HGET', KEYS[1], address) == old then redis.call('HSET', KEYS[1], address, new) end
end
