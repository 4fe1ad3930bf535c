-- Returns 2 if anything had to be mended, and otherwise 1.
local mended = 0
local stream = redis.call('XINFO', 'STREAM', input.events)
for place = 1, #stream, 2 do
  -- The last event itself may have been dropped, and its number must not be used again.
  if stream[place] == 'last-generated-id' then
    local last = string.match(stream[place + 1], '^%d+')
    if tonumber(last) > head then
      redis.call('HSET', input.heads, input.address, last)
      mended = 1
    end
  end
end
if input.state == '' then
  mended = mended + redis.call('HDEL', input.states, input.address)
elseif input.state then
  redis.call('HSET', input.states, input.address, input.state)
  mended = 1
end
mended = mended + redis.call(input.is_unknown and 'SADD' or 'SREM', input.unknown, input.instance)
return mended > 0 and 2 or 1
