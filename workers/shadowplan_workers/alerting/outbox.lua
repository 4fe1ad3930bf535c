-- The outbox. Its keys and rules are in outbox.py.

local outbox = {
  FIRST_GAP = 2000, GROWTH = 3, LONGEST_GAP = 3600000, CALM = 6 * 3600000, EXAMPLES = 10,
}

function outbox.now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

function outbox.whole(number)
  return string.format('%.0f', number)
end

function outbox.read(prefix, id)
  local packed = redis.call('HGET', prefix .. 'tallies', id)
  return packed and cmsgpack.unpack(packed) or nil
end

function outbox.due(tally)
  if tally.events == 0 then return tally.last end
  local gap = math.min(outbox.FIRST_GAP * outbox.GROWTH ^ (tally.events - 1), outbox.LONGEST_GAP)
  -- A burst that has ended gets its final count sooner.
  return math.min(tally.sent_at + gap, tally.last + math.max(outbox.FIRST_GAP, gap / 10))
end

function outbox.write(prefix, id, tally)
  redis.call('HSET', prefix .. 'tallies', id, cmsgpack.pack(tally))
  if tally.count > tally.sent then
    redis.call('ZREM', prefix .. 'idle', id)
    redis.call('ZADD', prefix .. 'due', outbox.whole(math.max(outbox.due(tally), tally.held)), id)
  else
    redis.call('ZREM', prefix .. 'due', id)
    redis.call('ZADD', prefix .. 'idle', outbox.whole(tally.last), id)
  end
end

function outbox.make_room(batch)
  while redis.call('HLEN', batch.prefix .. 'tallies') >= batch.max_tallies do
    local oldest = redis.call('ZRANGE', batch.prefix .. 'idle', 0, 0)[1]
    if not oldest then return false end
    redis.call('ZREM', batch.prefix .. 'idle', oldest)
    redis.call('HDEL', batch.prefix .. 'tallies', oldest)
  end
  return true
end

function outbox.count(batch, wanted, fresh, now)
  local tally = outbox.read(batch.prefix, wanted.id)
  if not tally and not outbox.make_room(batch) then
    wanted = batch.overflow
    tally = outbox.read(batch.prefix, wanted.id)
  end
  tally = tally or {count = 0, sent = 0, events = 0, held = 0, first = now, last = now}
  if now - tally.last > outbox.CALM then tally.events = 0 end
  local examples, listed = {}, {[''] = true}
  for _, source in ipairs({fresh, tally.examples or {}}) do
    for _, example in ipairs(source) do
      if #examples < outbox.EXAMPLES and not listed[example] then
        examples[#examples + 1], listed[example] = example, true
      end
    end
  end
  tally.count, tally.last = tally.count + #fresh, now
  tally.notice, tally.examples = wanted.notice, examples
  outbox.write(batch.prefix, wanted.id, tally)
end

-- `batch` is what Outbox.prepare returned.
local function outbox_add(batch)
  local now, seen = outbox.now(), batch.prefix .. 'seen'
  local stamp = outbox.whole(now)
  for _, wanted in ipairs(batch.tallies) do
    local fresh = {}
    for index, id in ipairs(wanted.ids) do
      if redis.call('ZADD', seen, 'NX', stamp, id) == 1 then
        fresh[#fresh + 1] = wanted.examples[index]
      end
    end
    if #fresh > 0 then outbox.count(batch, wanted, fresh, now) end
  end
  redis.call('ZREMRANGEBYRANK', seen, 0, -batch.max_seen - 1)
end
