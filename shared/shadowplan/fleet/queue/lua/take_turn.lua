-- Takes a turn in every budget or in none. Returns 0, or the milliseconds to wait.
-- Calls are spaced evenly, with no burst, so no window of time holds more than its share.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
local POLL_MS = 20

local function note(key, length)
  redis.call('SET', key, string.format('%.3f %.3f', now + length, length), 'PX', math.ceil(length) + 1000)
end

-- When the clock steps back, what was noted before lies too far ahead, and keys outlive their time.
local function time_until(key)
  local due, length = string.match(redis.call('GET', key) or '', '^(%S+) (%S+)$')
  if not due then return 0 end
  if due - now <= length + 1 then return due - now end
  note(key, length + 0)
  return length + 0
end

local function is_full(holders, concurrency)
  local latest = string.format('%.0f', now + input.lease)
  for _, token in ipairs(redis.call('ZRANGEBYSCORE', holders, '(' .. latest, '+inf')) do
    redis.call('ZADD', holders, latest, token)
  end
  redis.call('ZREMRANGEBYSCORE', holders, '-inf', string.format('%.0f', now))
  return redis.call('ZCARD', holders) >= concurrency
end

local function wait_for(budget)
  local holders = budget.key .. ':holders'
  if redis.call('ZSCORE', holders, input.token) then return 0 end
  if input.background and time_until(budget.key .. ':urgent') > 0 then return 5 * POLL_MS end
  local wait = budget.concurrency and is_full(holders, budget.concurrency) and POLL_MS or 0
  return math.max(wait, time_until(budget.key .. ':due'))
end

local longest = 0
for _, budget in ipairs(input.budgets) do
  local wait = math.ceil(wait_for(budget))
  if wait > 0 and not input.background then note(budget.key .. ':urgent', wait + 10 * POLL_MS) end
  longest = math.max(longest, wait)
end
if longest > 0 then return longest end

for _, budget in ipairs(input.budgets) do
  if budget.concurrency then
    redis.call('ZADD', budget.key .. ':holders', string.format('%.0f', now + input.lease), input.token)
  end
  if budget.spacing then note(budget.key .. ':due', budget.spacing) end
end
return 0
