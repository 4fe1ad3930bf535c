-- Stores a roll-out, unless someone else has stored it since it was read. Returns whether it did.
-- A script is sent again when its reply is lost, and then finds its own write.
if redis.call('HGET', input.all, input.id) == input.sealed then return 1 end
if input.version == 1 then
  if redis.call('HEXISTS', input.all, input.id) == 1 then return 0 end
  if redis.call('PERSIST', input.own) == 0 then return 0 end
  redis.call('HDEL', input.own, 'previewed')
elseif tonumber(redis.call('HGET', input.open, input.id)) ~= input.version - 1 then
  return 0
end
redis.call('HSET', input.all, input.id, input.sealed)
if input.is_open then
  redis.call('HSET', input.open, input.id, input.version)
else
  redis.call('HDEL', input.open, input.id)
  redis.call('UNLINK', input.own, input.lease)
end
return 1
