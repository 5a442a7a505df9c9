-- Returns a log's entries after a position, within the byte budget.
-- It reads one at a time, since Redis can't tell a member's size without reading it.

local log, after, limit = ARGV[3], ARGV[4], tonumber(ARGV[5])
local first = redis.call('ZCOUNT', log, '-inf', after)

local found = {}
for i = 1, limit do
  local rank = string.format('%d', first + i - 1)
  local member = redis.call('ZRANGE', log, rank, rank)[1]
  if not member then break end
  if not take(#member - string.find(member, ' ', 1, true)) then return false end
  found[i] = member
  if is_spent() then break end
end
return found
