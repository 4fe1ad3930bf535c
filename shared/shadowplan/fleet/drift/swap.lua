-- Changes the fields of a hash that still hold what was read, and raises their alerts. So a repeat,
-- or a second finder, alerts no second time.
for _, change in ipairs(input.changes) do
  if (redis.call('HGET', KEYS[1], change.field) or '') == change.old then
    if change.new == '' then
      redis.call('HDEL', KEYS[1], change.field)
    else
      redis.call('HSET', KEYS[1], change.field, change.new)
    end
    if change.alert then
      redis.call('XADD', input.alerts, '*', 'a', change.alert)
      if redis.call('EXISTS', change.run) == 1 then redis.call('HSET', change.run, 'alerted', 1) end
    end
  end
end
