-- Fences off the holder of a lease that has run out, or that is known to be dead.
local member = input.run .. ' ' .. input.ticket
local deadline = tonumber(redis.call('ZSCORE', LEASES, member))
if not deadline then return reply('ok') end
local state, length = held(input.run, input.ticket)
if deadline <= now or input.dead then
  return reply('ok', grant(input.run, input.ticket, after(state, 'take_over')))
end
-- The clock has stepped back, which must not lengthen a dead worker's lease.
if deadline > now + length then redis.call('ZADD', LEASES, whole(now + length), member) end
return reply('ok')
