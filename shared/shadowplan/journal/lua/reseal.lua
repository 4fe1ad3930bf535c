-- Replaces each value of a hash or a list that still starts as it did. The start holds its nonce.
for _, change in ipairs(input.changes) do
  local place, start, sealed = unpack(change)
  local in_list = type(place) == 'number'
  local present = redis.call(in_list and 'LINDEX' or 'HGET', KEYS[1], place)
  if present and string.sub(present, 1, #start) == start then
    redis.call(in_list and 'LSET' or 'HSET', KEYS[1], place, sealed)
  end
end
