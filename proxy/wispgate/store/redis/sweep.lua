-- Takes up to ARGV[1] expired records out of their indexes, and returns their number.

local now = redis.call('TIME')
local before_now = string.format('(%d', now[1] * 1000 + now[2] / 1000)
local expired = redis.call('ZRANGE', EXPIRING, '-inf', before_now, 'BYSCORE', 'LIMIT', '0', ARGV[1])
for _, key in ipairs(expired) do
  redis.call('UNLINK', key)
  unlist(key)
end
return #expired
