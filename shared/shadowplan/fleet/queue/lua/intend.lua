-- The last check before a call with a side effect, and the intent to make it.
if not holds_claim() then return reply('lost') end
if redis.call('HGET', key_of(input.run), 'cancelling') then return reply('cancelled') end
local verdict = append_all(input.appends)
redis.call('ZADD', LEASES, whole(now + input.lease), input.run .. ' ' .. input.ticket)
return reply(verdict)
