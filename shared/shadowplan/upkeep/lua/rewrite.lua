-- A stream entry cannot be changed, so the stream is made again, with the same ids.
redis.call('DEL', input.events)
for _, entry in ipairs(input.entries) do redis.call('XADD', input.events, unpack(entry)) end
if input.state ~= '' then redis.call('HSET', input.states, input.address, input.state) end
return 1
