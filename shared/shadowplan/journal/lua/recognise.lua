-- Returns the journal's id, or '' if it is not the caller's, and whether it has had replicas.
-- A loss is marked. Somebody else's journal is left alone.
local IDENTITY, COUNTER, known_id, known_count = unpack(input.guard)
local id, count, lost, succeeds, replicated =
  unpack(redis.call('HMGET', IDENTITY, 'id', COUNTER, 'lost', 'succeeds', 'replicated'))

local function found()
  if lost then return '' end
  if known_id == '' and not id then
    redis.call('HSET', IDENTITY, 'id', input.fresh)
    return input.fresh
  end
  if known_id == '' or succeeds == known_id then return id end
  if id and id ~= known_id then return '' end
  if not id or tonumber(count or 0) < known_count then
    redis.call('HSET', IDENTITY, 'lost', known_id)
    return ''
  end
  return id
end

return {found(), replicated}
