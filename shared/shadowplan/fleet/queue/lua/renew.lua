for _, held in ipairs(input.held) do
  if redis.call('HGET', CLAIMS, held[1]) == held[2] then
    redis.call('ZADD', LEASES, whole(now + input.lease), held[1])
  end
end
return reply('ok')
