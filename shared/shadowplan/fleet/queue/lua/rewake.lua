-- Writes off the messages that a run has been waiting for, unless another sweeper just has.
if redis.call('HGET', key_of(input.run), 'woken') == input.woken then
  redis.call('HSET', key_of(input.run), 'wakes', 0)
  redis.call('HDEL', key_of(input.run), 'awaits')
  wake(input.run)
end
return reply('ok')
