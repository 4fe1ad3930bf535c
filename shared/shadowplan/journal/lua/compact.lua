-- Drops events of an instance, or with `forget` all of it. Returns 0 if nothing was done.

-- Numbering starts again once it is forgotten, which a job that has read the old head must not see.
if input.forget and redis.call('LLEN', input.lock) > 0 then return 0 end
if tonumber(input.horizon) > tonumber(redis.call('HGET', input.horizons, input.stack) or 0) then
  redis.call('HSET', input.horizons, input.stack, input.horizon)
end
if input.forget then
  redis.call('UNLINK', input.events)
  redis.call('HDEL', input.heads, input.address)
  return 1
end
if input.snapshot then
  local number = string.format('%.0f', head + 1)
  redis.call('XADD', input.events, number .. '-0', unpack(input.snapshot))
  redis.call('HSET', input.heads, input.address, number)
end
for _, id in ipairs(input.dropped) do redis.call('XDEL', input.events, id) end
return 1
