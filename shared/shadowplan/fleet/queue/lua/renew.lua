-- Returns the tokens that no longer hold their claims.
local lost = {}
for _, claim in ipairs(input.held) do
  local member, token = unpack(claim)
  if redis.call('HGET', CLAIMS, member) == token then
    redis.call('ZADD', LEASES, whole(now + input.lease), member)
  else
    table.insert(lost, token)
  end
end
return lost
