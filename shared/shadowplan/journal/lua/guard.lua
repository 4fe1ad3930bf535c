-- Refuses to write to a journal that is not the caller's, or has lost writes. See identity.py.
local IDENTITY, WRITER, known_id, known_writes = unpack(input.guard)
local id, writes, lost, replicated =
  unpack(redis.call('HMGET', IDENTITY, 'id', WRITER, 'lost', 'replicated'))
writes = tonumber(writes or 0)
if lost or (known_id ~= '' and (id ~= known_id or writes < known_writes)) then
  return redis.error_reply('LOSTJOURNAL')
end

for digest, sealed in pairs(input.blobs or {}) do redis.call('HSETNX', input.blob_key, digest, sealed) end
-- WAIT covers only its own connection's writes, and a repeated script may make no other.
if input.confirming then writes = redis.call('HINCRBY', IDENTITY, input.confirming, 1) end
