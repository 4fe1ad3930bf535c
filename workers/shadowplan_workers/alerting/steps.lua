-- The outbox's own steps. Each may run twice, since a client resends after a lost reply.

local prefix, steps = input.prefix, {}

local function paused_until()
  return tonumber(redis.call('GET', prefix .. 'paused') or 0)
end

function steps.add()
  outbox_add(input.batch)
end

-- The wanted tally, throttled or not; or else the one that has been due longest.
function steps.take(now)
  if paused_until() > now then return end
  local id = input.id
    or redis.call('ZRANGE', prefix .. 'due', '-inf', outbox.whole(now), 'BYSCORE', 'LIMIT', 0, 1)[1]
  local tally = id and outbox.read(prefix, id)
  if not tally or tally.count == tally.sent or tally.held > now then return end
  tally.held, tally.token = now + input.lease, input.token
  outbox.write(prefix, id, tally)
  return {id, tally.notice, tally.count, tally.count - tally.sent, tally.examples, tally.first}
end

function steps.sent(now)
  local tally = outbox.read(prefix, input.id)
  if not tally or tally.token ~= input.token then return end
  tally.sent, tally.sent_at, tally.events = input.count, now, tally.events + 1
  tally.held, tally.token = 0, nil
  outbox.write(prefix, input.id, tally)
end

function steps.failed(now)
  local tally, again = outbox.read(prefix, input.id), now + input.wait
  if input.pause and again > paused_until() then
    redis.call('SET', prefix .. 'paused', outbox.whole(again), 'PX', outbox.whole(input.wait))
  end
  if not tally or tally.token ~= input.token then return end
  tally.held, tally.token = again, nil
  outbox.write(prefix, input.id, tally)
end

function steps.waiting(now)
  return {math.max(paused_until() - now, 0), redis.call('ZRANGE', prefix .. 'due', 0, -1)}
end

function steps.turn()
  return redis.call('SET', prefix .. 'turn:' .. input.name, 1, 'NX', 'PX', input.wait) and 1 or 0
end

return steps[input.step](outbox.now())
