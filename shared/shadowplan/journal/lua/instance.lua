-- Comes before each script that rewrites an instance from what it read earlier.
local head = tonumber(redis.call('HGET', input.heads, input.address) or 0)
if head ~= input.head or redis.call('XLEN', input.events) ~= input.length then return 0 end
