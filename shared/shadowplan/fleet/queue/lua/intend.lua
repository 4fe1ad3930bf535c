-- The last check before a call with a side effect, and the intent to make it.
if not holds_claim() then return reply('lost') end
-- "cancelled" promises that no intent was written, so it cannot answer a repeat of one that was.
if redis.call('HGET', key_of(input.run), 'cancelling')
  and check_append(input.appends[1]) ~= 'duplicate' then
  return reply('cancelled')
end
local state = after(held(input.run, input.ticket), 'intend')
local verdict = append_all(input.appends)
if verdict ~= 'conflict' then hold(input.run, input.ticket, state) end
-- Whatever the call does, the object is no longer known to be unchanged.
local changing = input.appends[1]
redis.call('HDEL', input.runs .. 'unchanged:' .. changing.stack, 'read ' .. changing.address)
return reply(verdict)
