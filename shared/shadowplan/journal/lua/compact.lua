if input.forget then
  -- Numbering starts again, which a job that has read the old head must never see.
  if redis.call('LLEN', input.lock) > 0 then return 0 end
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
