-- Appending to an instance's journal. Lua does not roll back, so callers check every append before
-- they write any. The keys are those of keys.py; `input.journal` is the partition's prefix.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function whole(number)
  return string.format('%.0f', number)
end

local function events_key(append)
  return input.journal .. 'events:' .. append.stack .. '/' .. append.address
end

local function head_of(stack, address)
  return tonumber(redis.call('HGET', input.journal .. 'heads:' .. stack, address) or 0)
end

-- 'duplicate' if an earlier attempt landed, 'conflict' if the state was folded from an old head.
local function check_append(append)
  local head = head_of(append.stack, append.address)
  if head > append.since then
    for _, entry in ipairs(redis.call('XRANGE', events_key(append), whole(append.since + 1), '+')) do
      -- A snapshot has a fifth field: the ids of the answers that it stands for.
      local id, answers = entry[2][2], entry[2][10] or ''
      if id == append.id or string.find(answers, append.id, 1, true) then return 'duplicate' end
    end
  end
  return head == append.head and 'ok' or 'conflict'
end

local function write_append(append)
  local number = whole(append.head + 1)
  local instance = append.stack .. '/' .. append.address
  local states = input.journal .. 'state:' .. append.stack
  redis.call('XADD', events_key(append), number .. '-0',
    'id', append.id, 't', whole(now), 'k', append.kind, 'd', append.event)
  redis.call('HSET', input.journal .. 'heads:' .. append.stack, append.address, number)
  redis.call('HINCRBY', IDENTITY, 'events', 1)
  if append.state == '' then
    redis.call('HDEL', states, append.address)
  elseif append.state then
    redis.call('HSET', states, append.address, append.state)
  end
  if append.changed or append.head == 0 then
    redis.call('HINCRBY', input.journal .. 'serials', append.stack, append.changed and 1 or 0)
  end
  if append.unknown ~= nil then
    redis.call(append.unknown and 'SADD' or 'SREM', input.journal .. 'unknown', instance)
  end
  if append.announce then
    redis.call('XADD', input.feed, '0-*', 'i', instance, 'n', number, 't', whole(now))
  end
  if append.alert then
    redis.call('XADD', input.alerts, '*', 'a', append.alert)
  end
end

-- All or none. Returns the first append's verdict that is not 'ok', or 'ok'.
local function append_all(appends)
  for _, append in ipairs(appends) do
    -- One that follows another of its instance stands or falls with that one.
    local verdict = append.follows and 'ok' or check_append(append)
    if verdict ~= 'ok' then return verdict end
  end
  for _, append in ipairs(appends) do write_append(append) end
  return 'ok'
end
