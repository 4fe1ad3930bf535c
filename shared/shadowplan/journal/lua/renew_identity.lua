-- A new id, which the workers of the journal that was lost take as theirs.
local id, lost, replicated = unpack(redis.call('HMGET', KEYS[1], 'id', 'lost', 'replicated'))
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'id', input.fresh, 'succeeds', lost or id or '')
if replicated then redis.call('HSET', KEYS[1], 'replicated', 1) end
