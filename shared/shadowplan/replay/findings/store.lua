-- Counting verdicts. The keys are those of store.py; `input.group` is the group's prefix.

local function key(part) return input.group .. part end

local clock = redis.call('TIME')
local now = string.format('%.0f', clock[1] * 1000 + math.floor(clock[2] / 1000))

local function add(part, field, amount)
  if amount == 0 then return end
  local total = redis.call('HINCRBY', key(part), field, amount)
  if total <= 0 then redis.call('HDEL', key(part), field) end
  return total
end

local function floor_of(partition)
  return tonumber(redis.call('HGET', key('floors'), partition) or 0)
end

-- The position is stored together with the output, so an entry delivered twice counts once.
local function first_delivery(item)
  if not item.partition then return true end
  return tonumber(item.entry) > floor_of(item.partition)
    and redis.call('ZADD', key('counted:' .. item.partition), 'NX', item.entry, item.entry) == 1
end

local function count(item)
  add('counts', item.outcome, item.weight)
  if item.reason then add('reasons', item.outcome .. ' ' .. item.reason, 1) end
  for _, warning in ipairs(item.warnings or {}) do redis.call('SADD', key('warnings'), warning) end
  if item.aside and redis.call('HLEN', key('aside')) < input.kept then
    redis.call('HSET', key('aside'), item.id, item.aside)
  end
  if item.gap and redis.call('HLEN', key('gaps')) < input.kept then
    redis.call('HSET', key('gaps'), item.id, item.reason)
  end
  if not item.cause then return end
  add('tally', item.cause_id, 1)
  add('kinds', item.kind, 1)
  redis.call('HSETNX', key('causes'), item.cause_id, item.cause)
  redis.call('HSETNX', key('times'), 'first ' .. item.cause_id, now)
  redis.call('HSET', key('times'), 'last ' .. item.cause_id, now)
  local examples = key('examples:' .. item.cause_id)
  if redis.call('HLEN', examples) < input.kept then
    redis.call('HSET', examples, item.id, item.sealed)
  end
end

-- An instance has one verdict from a candidate: the latest.
local function retract(id)
  local packed = redis.call('HGET', key('latest'), id)
  if not packed then return end
  local old = cmsgpack.unpack(packed)
  redis.call('HDEL', key('latest'), id)
  redis.call('HDEL', key('aside'), id)
  redis.call('HDEL', key('gaps'), id)
  add('counts', old.outcome, -(old.weight or 1))
  if old.reason then add('reasons', old.outcome .. ' ' .. old.reason, -1) end
  if not old.cause_id then return end
  redis.call('HDEL', key('examples:' .. old.cause_id), id)
  if old.kind then add('kinds', old.kind, -1) end
  if add('tally', old.cause_id, -1) <= 0 then
    redis.call('HDEL', key('causes'), old.cause_id)
    redis.call('HDEL', key('times'), 'first ' .. old.cause_id, 'last ' .. old.cause_id)
  end
end

if redis.call('HEXISTS', input.groups, input.name) == 0 then return -1 end

if input.forget_skipped then
  redis.call('HDEL', key('counts'), 'skipped', 'missed')
  redis.call('DEL', key('aside'), key('gaps'))
  for _, reason in ipairs(redis.call('HKEYS', key('reasons'))) do
    if reason:find('^skipped ') then redis.call('HDEL', key('reasons'), reason) end
  end
end

for _, item in ipairs(input.items or {}) do
  local first = first_delivery(item)
  if item.mark then
    retract(item.id)
    if item.outcome then
      count(item)
      redis.call('HSET', key('latest'), item.id, cmsgpack.pack(
        {outcome = item.outcome, reason = item.reason, cause_id = item.cause_id, mark = item.mark,
          weight = item.weight, kind = item.kind, at = now}))
    end
  elseif first and item.outcome then
    count(item)
  end
end
if input.items and not input.quietly then redis.call('HSET', key('times'), 'updated', now) end

-- No entry up to a settled one will be delivered again, so those not counted were missed.
local missed = 0
for partition, settled in pairs(input.settled or {}) do
  if redis.call('HSETNX', key('floors'), partition, settled.consumed) == 1 then
    redis.call('ZREMRANGEBYSCORE', key('counted:' .. partition), 0, settled.consumed)
  end
  local due = tonumber(settled.through) - floor_of(partition)
  if due > 0 then
    missed = missed + due - redis.call('ZREMRANGEBYSCORE', key('counted:' .. partition), 0, settled.through)
    redis.call('HSET', key('floors'), partition, settled.through)
  end
end
if missed > 0 then add('counts', 'missed', missed) end
return missed
