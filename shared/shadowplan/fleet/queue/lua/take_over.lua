-- Fences off the holder of a lease that has run out, or that is known to be dead.
local deadline = redis.call('ZSCORE', LEASES, input.run .. ' ' .. input.ticket)
if not deadline or (tonumber(deadline) > now and not input.dead) then return reply('ok') end
return reply('ok', grant(input.run, input.ticket))
