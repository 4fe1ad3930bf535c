-- How a run moves. Every script of a run starts with append.lua, states.py's MOVES and this file.
--
-- A ticket is "GATE:JOB". It is behind a closed gate, or in the run's ready list, or in its hash of
-- held tickets, or gone. The run's own steps have gate 0. A script's reply lists the messages to
-- publish, and a run counts those under way in `wakes`, so that a large graph does not flood the
-- broker.

local MAX_WAKES = 4
local SMALL_FIELDS, SMALL_BYTES = 128, 256 * 1024
local LEASES, CLAIMS = input.runs .. 'leases', input.runs .. 'claims'
local wakes = {}

local function key_of(run, part)
  return input.runs .. 'run:' .. run .. (part and ':' .. part or '')
end

local function reply(verdict, claim)
  return {verdict, wakes, claim}
end

-- Lua does not roll back, so ask before writing.
local function after(state, move)
  return MOVES[state][move] or error('A job that is ' .. state .. ' cannot take ' .. move)
end

-- A held ticket's state and the length of its lease. A run that format 1 left open has neither.
local function held(run, ticket)
  local noted = redis.call('HGET', key_of(run, 'held'), ticket) or 'intended ' .. input.lease
  local state, length = string.match(noted, '^(%a+) (%d+)$')
  return state, tonumber(length)
end

local function hold(run, ticket, state)
  redis.call('HSET', key_of(run, 'held'), ticket, state .. ' ' .. input.lease)
  redis.call('ZADD', LEASES, whole(now + input.lease), run .. ' ' .. ticket)
end

-- Returns how many tickets are still held.
local function release(run, ticket)
  redis.call('HDEL', key_of(run, 'held'), ticket)
  redis.call('HDEL', CLAIMS, run .. ' ' .. ticket)
  redis.call('ZREM', LEASES, run .. ' ' .. ticket)
  return redis.call('HINCRBY', key_of(run), 'claimed', -1)
end

local function mark(run)
  local number = redis.call('HINCRBY', key_of(run), 'marks', 1)
  redis.call('XADD', key_of(run, 'marks'), 'MAXLEN', 1, '0-' .. number, '', '')
end

-- An apply tells of its changes, and of its plan only where that fails. A watch tells nobody.
local function tell(run, ticket, status)
  local operation, job = string.match(ticket, '^%d+:(%a+)(:[^:]*:.+)$')
  if not job or operation == 'expand' then return end
  local kind, phase, background = unpack(redis.call('HMGET', key_of(run), 'kind', 'phase', 'background'))
  local prelude = phase == 'plan' and kind ~= 'plan' and status ~= 'failed'
  if prelude or background == '1' then return end
  local count = redis.call('RPUSH', key_of(run, 'events'), status .. ' ' .. operation .. job)
  redis.call('HSET', key_of(run), 'events', count)
end

local function wake(run)
  local ready = redis.call('LLEN', key_of(run, 'ready'))
  if ready == 0 then return end
  local queue, fleet, sent, claimed, limit, worker = unpack(
    redis.call('HMGET', key_of(run), 'queue', 'fleet', 'wakes', 'claimed', 'parallelism', 'worker'))
  local wanted = math.min(ready, MAX_WAKES, limit - claimed) - sent
  if wanted > 0 then
    redis.call('HSET', key_of(run), 'wakes', sent + wanted, 'woken', whole(now))
    table.insert(wakes, {run, queue, fleet, wanted, worker or ''})
  end
end

local function begin(run)
  redis.call('HSET', key_of(run), 'has_turn', 1)
  redis.call('RPUSH', key_of(run, 'ready'), '0:start::')
  wake(run)
  mark(run)
end

-- A stack is failing until a later run has done what the failed one set out to.
local function note_outcome(run, status)
  local stack, kind, phase, background = unpack(
    redis.call('HMGET', key_of(run), 'stack', 'kind', 'phase', 'background'))
  local changes, failing = kind == 'apply' or kind == 'destroy', input.runs .. 'failing'
  if background == '1' or not (changes or kind == 'refresh') then return end
  if redis.call('HGET', key_of(run), 'refused') then return end
  local earlier = redis.call('HGET', failing, stack)
  if not changes and earlier and redis.call('HGET', key_of(earlier), 'kind') ~= kind then return end
  -- `part` names a run's targets. Only the same part, or the whole stack, makes up for a failure.
  local part = redis.call('HGET', key_of(run), 'part')
  local covers_earlier = not (earlier and part) or redis.call('HGET', key_of(earlier), 'part') == part
  if status == 'succeeded' then
    if covers_earlier then redis.call('HDEL', failing, stack) end
  elseif status == 'failed' or phase == 'apply' then
    if not covers_earlier then redis.call('HDEL', key_of(run), 'part') end
    redis.call('HSET', failing, stack, run)
  end
end

-- Copies the stack's record into its versions, if that or its objects have changed since the last.
local function note_version(run, stack)
  local record = redis.call('HGET', input.stacks, stack)
  if not record then return end
  local serial = redis.call('HGET', input.journal .. 'serials', stack) or '0'
  -- These bytes of a sealed record are its nonce, which is new each time it is written.
  local version = serial .. ' ' .. string.sub(record, 7, 18)
  if redis.call('HGET', input.runs .. 'versioned', stack) == version then return end
  redis.call('HSET', input.runs .. 'versioned', stack, version)
  redis.call('HSET', input.versions .. stack, whole(now) .. ' ' .. serial .. ' ' .. run, record)
  redis.call('HSET', key_of(run), 'changed', 1)
end

local function close(run, status)
  note_outcome(run, status)
  local stack = redis.call('HGET', key_of(run), 'stack')
  local lock = input.runs .. 'lock:' .. stack
  local held_lock = redis.call('LINDEX', lock, 0) == run
  if held_lock then note_version(run, stack) end
  redis.call('HSET', key_of(run), 'status', status, 'ended', whole(now))
  redis.call('UNLINK', key_of(run, 'ready'), key_of(run, 'gates'), key_of(run, 'tries'),
    key_of(run, 'held'))
  -- These may hold the values of ephemeral variables, which must not outlast the run.
  redis.call('HDEL', input.secrets .. run, 'request', 'variables')
  redis.call('ZREM', input.runs .. 'open', run)
  redis.call('ZADD', input.runs .. 'ended', whole(now), run)
  redis.call('LREM', lock, 1, run)
  mark(run)
  local next_run = held_lock and redis.call('LINDEX', lock, 0)
  if next_run then begin(next_run) end
end

-- The run waits only for calls with side effects. Any other job is fenced off.
local function cancel(run)
  local status, claimed = unpack(redis.call('HMGET', key_of(run), 'status', 'claimed'))
  if status ~= 'queued' and status ~= 'running' then return end
  redis.call('HSET', key_of(run), 'cancelling', 1)
  redis.call('UNLINK', key_of(run, 'ready'))
  for _, ticket in ipairs(redis.call('HKEYS', key_of(run, 'held'))) do
    if MOVES[held(run, ticket)].abandon then claimed = release(run, ticket) end
  end
  if tonumber(claimed) == 0 then close(run, 'cancelled') end
end

-- Returns a hash's fields and values, or false if it is too large to send with a claim.
local function if_small(key)
  local count = redis.call('HLEN', key)
  if count == 0 then return {} end
  if count > SMALL_FIELDS then return false end
  local bytes = redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', 0)
  return type(bytes) == 'number' and bytes <= SMALL_BYTES and redis.call('HGETALL', key)
end

-- Returns the small hashes among those that a run's own step reads. snapshot.py has their names.
local function read_ahead(run, stack, operation)
  local keys = {states = input.journal .. 'state:' .. stack}
  if operation ~= 'start' then
    keys.heads, keys.drift = input.journal .. 'heads:' .. stack, input.runs .. 'drift:' .. stack
    keys.gates, keys.answers = key_of(run, 'gates'), input.secrets .. run
  end
  if operation == 'planned' then keys.planned = key_of(run, 'results') end
  local parts = {}
  for name, key in pairs(keys) do
    local fields = if_small(key)
    if fields then table.insert(parts, {name, fields}) end
  end
  return parts
end

-- Grants the lease, and returns the claim with what its job will read first.
local function grant(run, ticket, state)
  redis.call('HSET', CLAIMS, run .. ' ' .. ticket, input.new_token)
  hold(run, ticket, state)
  local stack, epoch, plan_run, phase, background, rules = unpack(
    redis.call('HMGET', key_of(run), 'stack', 'epoch', 'plan_run', 'phase', 'background', 'rules'))
  local operation, slot, address = string.match(ticket, '^%d+:(%a+):([^:]*):(.*)$')
  local tries = redis.call('HGET', key_of(run, 'tries'), ticket) or 0
  local given = false
  if address == '' then
    if operation == 'start' then
      given = redis.call('HGET', input.secrets .. run, 'request')
    elseif phase == 'apply' then
      given = redis.call('HGET', input.secrets .. plan_run, 'plan')
    end
    return {
      run, ticket, stack, epoch or '', rules or '', tries, background, 0, '', given or '',
      redis.call('HGET', input.stacks, stack) or '', redis.call('LLEN', key_of(run, 'errors')),
      read_ahead(run, stack, operation),
    }
  end
  if phase == 'apply' then
    -- An object that this run deposed was planned as the current one.
    local results = key_of(plan_run, 'results')
    given = redis.call('HGET', results, 'diff:' .. slot .. ':' .. address)
      or redis.call('HGET', results, 'diff::' .. address)
  end
  return {
    run, ticket, stack, epoch or '', rules or '', tries, background, head_of(stack, address),
    redis.call('HGET', input.journal .. 'state:' .. stack, address) or '', given or '',
  }
end

-- A pinned run's jobs go to its `worker` alone. While it has none, the first to ask becomes it.
local function claim_next(run, queue)
  local current, claimed, limit, pinned, worker =
    unpack(redis.call('HMGET', key_of(run), 'queue', 'claimed', 'parallelism', 'pinned', 'worker'))
  if current ~= queue or tonumber(claimed) >= tonumber(limit) then return nil end
  if worker and worker ~= input.worker then return nil end
  local ticket = redis.call('LPOP', key_of(run, 'ready'))
  if not ticket then return nil end
  if pinned and not worker then redis.call('HSET', key_of(run), 'worker', input.worker) end
  redis.call('HINCRBY', key_of(run), 'claimed', 1)
  if ticket == '0:start::' then
    redis.call('HSET', key_of(run), 'status', 'running')
    mark(run)
  end
  tell(run, ticket, 'started')
  return grant(run, ticket, after('ready', 'claim'))
end

-- A script is sent again when its reply is lost, and must then return the claim that it made.
local function granted_before(run)
  for _, ticket in ipairs(redis.call('HKEYS', key_of(run, 'held'))) do
    if redis.call('HGET', CLAIMS, run .. ' ' .. ticket) == input.new_token then
      return grant(run, ticket, (held(run, ticket)))
    end
  end
end

local function holds_claim()
  return redis.call('HGET', CLAIMS, input.run .. ' ' .. input.ticket) == input.token
end
