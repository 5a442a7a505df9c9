-- Returns the records in a range of an index, each with its member, within the byte budget.
-- It skips records that have expired but aren't swept yet.

local index, from, to, limit = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
local range = ARGV[7] == 'reverse' and 'ZREVRANGEBYLEX' or 'ZRANGEBYLEX'
local page = math.min(limit + 20, 1000)

local found = {}
repeat
  local members = redis.call(range, index, from, to, 'LIMIT', 0, page)
  for _, member in ipairs(members) do
    local key = string.sub(member, string.find(member, '\0', 1, true) + 1)
    local length = redis.call('STRLEN', key)
    if length > 0 then
      if not take(length - VERSION_DIGITS) then return false end
      found[#found + 1] = { member, redis.call('GET', key) }
      if #found == limit or is_spent() then return found end
    end
    from = '(' .. member
  end
until #members < page
return found
