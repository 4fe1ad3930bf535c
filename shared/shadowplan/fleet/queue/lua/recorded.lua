-- Lists a run of terraform or tofu, whose events are in the journal already, as an ended run.
local run = input.run
if redis.call('EXISTS', key_of(run)) == 1 then return reply('ok') end
redis.call('HSET', key_of(run), 'id', run, 'stack', input.stack, 'recorded', 1,
  'created', whole(now), 'ended', whole(now), unpack(input.fields))
redis.call('ZADD', input.runs .. 'ended', whole(now), run)
redis.call('RPUSH', input.runs .. 'of:' .. input.stack, run)
note_version(run, input.stack)
return reply('ok')
