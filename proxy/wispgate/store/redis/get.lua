-- Returns the records under the keys in ARGV[3..], within the byte budget.

local found = {}
for i = 3, #ARGV do
  if not take(math.max(redis.call('STRLEN', ARGV[i]) - VERSION_DIGITS, 0)) then return false end
  found[i - 2] = redis.call('GET', ARGV[i])
  if is_spent() then break end
end
return found
