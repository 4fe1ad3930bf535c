-- A pinned run's worker is gone, with the messages that were sent to it.
if redis.call('HGET', key_of(input.run), 'worker') == input.gone then
  redis.call('HDEL', key_of(input.run), 'worker')
  redis.call('HSET', key_of(input.run), 'wakes', 0)
  wake(input.run)
end
return reply('ok')
