-- Drops the start of a feed, and with it the jobs that changed nothing. Returns how many of those.
local dropped = 0
for _, job in ipairs(input.jobs) do
  local events, id, time = unpack(job)
  local entry = redis.call('XRANGE', events, id, id)[1]
  -- The time tells it from an event of the same number in a journal that was forgotten.
  if entry and entry[2][4] == time and entry[2][6] == 'look' then
    dropped = dropped + redis.call('XDEL', events, id)
  end
end
redis.call('XTRIM', input.feed, 'MINID', input.first_kept)
return dropped
