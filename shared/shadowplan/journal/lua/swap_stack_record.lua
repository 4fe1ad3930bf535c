-- Writes a stack's record unless it has changed since it was read, or a run may be about to write
-- its first one. Returns 1 if it is written, also by an earlier attempt whose reply was lost.

local stored = redis.call('HGET', KEYS[1], input.stack) or ''
if stored == input.new then return 1 end
if stored ~= input.old or (stored == '' and redis.call('LINDEX', input.lock, 0)) then return 0 end
redis.call('HSET', KEYS[1], input.stack, input.new)
return 1
