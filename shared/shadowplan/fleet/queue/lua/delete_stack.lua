-- Forgets a stack that holds nothing. Its instances' journals stay until retention drops them.
if redis.call('LLEN', input.lock) > 0 then return 'busy' end
if redis.call('HLEN', input.states) > 0 then return 'holding' end
for _, field in ipairs(input.fields) do redis.call('HDEL', unpack(field)) end
redis.call('UNLINK', unpack(input.keys))
return 'ok'
