-- The steps of a preview's tasks. The keys are those of store.py; `input.prefix` is the preview's.

local open, data, results = input.prefix .. 'open', input.prefix .. 'data', input.prefix .. 'results'

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function written(milliseconds) return string.format('%.0f', milliseconds) end

local steps = {}

function steps.status()
  redis.call('EXPIRE', data, input.kept)
  local found = redis.call('EXPIRE', open, input.kept) + redis.call('EXPIRE', results, input.kept)
  redis.call('ZREMRANGEBYSCORE', input.previewers, '-inf', written(now - input.lease))
  local unclaimed = redis.call('ZCOUNT', open, '-inf', written(now))
  return {unclaimed, redis.call('ZCARD', input.previewers), found}
end

function steps.claim()
  local number = redis.call('ZRANGE', open, '-inf', written(now), 'BYSCORE', 'LIMIT', 0, 1)[1]
  local task = number and redis.call('HGET', data, 'task ' .. number)
  if not task then return {} end
  redis.call('ZADD', open, written(now + input.lease), number)
  return {number, redis.call('HINCRBY', data, 'tries ' .. number, 1), task}
end

function steps.finish()
  if redis.call('ZREM', open, input.number) == 1 then
    redis.call('HDEL', data, 'task ' .. input.number, 'tries ' .. input.number)
    redis.call('LPUSH', results, input.sealed)
    redis.call('EXPIRE', results, input.kept)
  end
end

function steps.beat()
  redis.call('ZREMRANGEBYSCORE', input.previewers, '-inf', written(now - input.lease))
  redis.call('ZADD', input.previewers, written(now), input.shadow)
  for _, lease in ipairs(input.leases) do
    redis.call('ZADD', lease[1], 'XX', written(now + input.lease), lease[2])
  end
end

return steps[input.step]()
