-- Gives each field to `input.run`, or to nobody, if all still have the holders that the caller saw.
for position, field in ipairs(input.fields) do
  if (redis.call('HGET', KEYS[1], field) or '') ~= input.holders[position] then return 0 end
end
for _, field in ipairs(input.fields) do
  if input.run == '' then
    redis.call('HDEL', KEYS[1], field)
  else
    redis.call('HSET', KEYS[1], field, input.run)
  end
end
return 1
