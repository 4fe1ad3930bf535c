-- Ends a job: its events, its feed entry and its run's progress change together.
local run, ticket = input.run, input.ticket
local RUN, READY, GATES = key_of(run), key_of(run, 'ready'), key_of(run, 'gates')

local function make_ready(gate, jobs)
  for _, job in ipairs(jobs) do redis.call('RPUSH', READY, gate .. ':' .. job) end
end

-- Opens the gates in `opening`, after passing those in `passed`, and whatever follows from that.
local function advance(opening, passed)
  while #opening > 0 or #passed > 0 do
    for _, gate in ipairs(passed) do
      for _, follower in ipairs(cmsgpack.unpack(redis.call('HGET', GATES, 'next ' .. gate))) do
        if redis.call('HINCRBY', GATES, 'waits ' .. follower, -1) == 0 then
          table.insert(opening, follower)
        end
      end
    end
    passed = {}
    for _, gate in ipairs(opening) do
      local jobs = cmsgpack.unpack(redis.call('HGET', GATES, 'jobs ' .. gate))
      if #jobs == 0 then table.insert(passed, gate) else make_ready(gate, jobs) end
    end
    opening = {}
  end
end

local function enter(phase)
  local opening, total = {}, 0
  redis.call('DEL', GATES, key_of(run, 'tries'))
  for gate, spec in ipairs(phase.gates) do
    local jobs, followers, waits = unpack(spec)
    redis.call('HSET', GATES, 'jobs ' .. gate, cmsgpack.pack(jobs), 'left ' .. gate, #jobs,
      'next ' .. gate, cmsgpack.pack(followers), 'waits ' .. gate, waits)
    total = total + #jobs
    if waits == 0 then table.insert(opening, gate) end
  end
  if redis.call('HGET', RUN, 'queue') ~= phase.queue then redis.call('HSET', RUN, 'wakes', 0) end
  if not input.queues[phase.queue] then redis.call('HDEL', RUN, 'worker') end
  redis.call('HSET', RUN, 'phase', phase.name, 'queue', phase.queue, 'closer', phase.closer,
    'total', total, 'done', 0, 'failed', 0)
  advance(opening, {})
  mark(run)
end

local function count(gate, state)
  if state == 'ready' then
    if input.interrupted then redis.call('HINCRBY', key_of(run, 'tries'), ticket, 1) end
    redis.call('RPUSH', READY, ticket)
  elseif gate ~= '0' and state == 'done' then
    redis.call('HINCRBY', RUN, 'done', 1)
    if #input.added > 0 then
      redis.call('HINCRBY', RUN, 'total', #input.added)
      make_ready(gate, input.added)
    end
    if redis.call('HINCRBY', GATES, 'left ' .. gate, #input.added - 1) == 0 then
      advance({}, {gate})
    end
  elseif gate ~= '0' and state == 'failed' then
    redis.call('HINCRBY', RUN, 'failed', 1)
  end
end

if not holds_claim() then return reply('lost', granted_before(run)) end
local state = after(held(run, ticket), input.status)
if append_all(input.appends) == 'conflict' then return reply('conflict') end

local claimed = release(run, ticket)
for _, write in ipairs(input.writes) do redis.call('HSET', unpack(write)) end
if input.report then
  redis.call('RPUSH', key_of(run, 'log'), input.report)
  if input.is_error then redis.call('RPUSH', key_of(run, 'errors'), input.report) end
end
if state == 'done' or state == 'failed' then
  tell(run, ticket, state == 'done' and 'succeeded' or state)
end
count(string.match(ticket, '^%d+'), state)
if input.pin then redis.call('HSET', RUN, 'pinned', 1, 'worker', input.worker) end

if input.close then
  close(run, input.close)
elseif redis.call('HGET', RUN, 'cancelling') then
  cancel(run)
elseif input.awaits ~= '' then
  -- It counts as woken, so no message is sent. The sweeper sends one when the other run has ended.
  redis.call('HSET', RUN, 'awaits', input.awaits, 'awaits_source', 1, 'woken', whole(now))
  redis.call('HINCRBY', RUN, 'wakes', 1)
elseif input.status == 'declined' then
  -- A message to the whole queue might come straight back, so the worker addresses one itself.
  redis.call('HSET', RUN, 'declined:' .. input.worker, input.reason, 'woken', whole(now))
  redis.call('HINCRBY', RUN, 'wakes', 1)
  if redis.call('HGET', RUN, 'worker') == input.worker then redis.call('HDEL', RUN, 'worker') end
else
  if input.phase then enter(input.phase) end
  if claimed == 0 and redis.call('LLEN', READY) == 0 then
    redis.call('RPUSH', READY, '0:' .. redis.call('HGET', RUN, 'closer') .. '::')
  end
  local claim = input.queue and claim_next(run, input.queue)
  wake(run)
  return reply('ok', claim)
end
return reply('ok')
