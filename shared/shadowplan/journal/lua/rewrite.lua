-- A stream entry cannot be changed, so the stream is made again, with the same ids. It is built
-- under another key, a page at a time. The last page comes with `state`, and puts it in place.
if redis.call('XLEN', input.draft) ~= input.written then return 0 end
for _, entry in ipairs(input.entries) do redis.call('XADD', input.draft, unpack(entry)) end
if not input.state then
  redis.call('PEXPIRE', input.draft, input.expiry)
  return 1
end
if input.length > 0 then
  redis.call('RENAME', input.draft, input.events)
  redis.call('PERSIST', input.events)
end
if input.state ~= '' then redis.call('HSET', input.states, input.address, input.state) end
return 1
