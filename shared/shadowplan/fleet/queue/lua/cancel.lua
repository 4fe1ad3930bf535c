cancel(input.run)
return reply('ok')
