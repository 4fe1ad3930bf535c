-- Takes a turn in every budget or in none. Returns 0, or the milliseconds to wait.
-- Calls are spaced evenly, with no burst, so no window of time holds more than its share.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
local POLL_MS = 20

local function wait_for(budget)
  local holders, wait = budget.key .. ':holders', 0
  if redis.call('ZSCORE', holders, input.token) then return 0 end
  if input.background and redis.call('EXISTS', budget.key .. ':urgent') == 1 then return 5 * POLL_MS end
  if budget.concurrency then
    redis.call('ZREMRANGEBYSCORE', holders, '-inf', string.format('%.0f', now))
    if redis.call('ZCARD', holders) >= budget.concurrency then wait = POLL_MS end
  end
  return math.max(wait, tonumber(redis.call('GET', budget.key .. ':next') or 0) - now)
end

local longest = 0
for _, budget in ipairs(input.budgets) do
  local wait = math.ceil(wait_for(budget))
  if wait > 0 and not input.background then
    redis.call('SET', budget.key .. ':urgent', 1, 'PX', wait + 10 * POLL_MS)
  end
  longest = math.max(longest, wait)
end
if longest > 0 then return longest end

for _, budget in ipairs(input.budgets) do
  if budget.concurrency then
    redis.call('ZADD', budget.key .. ':holders', string.format('%.0f', now + input.lease), input.token)
  end
  if budget.spacing then
    local next_call = string.format('%.3f', now + budget.spacing)
    redis.call('SET', budget.key .. ':next', next_call, 'PX', math.ceil(budget.spacing) + 1000)
  end
end
return 0
