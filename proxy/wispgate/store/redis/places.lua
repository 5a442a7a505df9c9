-- Adds a record to its indexes, and removes it. This file is prepended to commit.lua and sweep.lua.

local PLACES, EXPIRING = 'wispgate:places', 'wispgate:expiring'

local function list(key, places, expires_at)
  if not next(places) then return end
  for index, member in pairs(places) do redis.call('ZADD', index, '0', member) end
  redis.call('HSET', PLACES, key, cmsgpack.pack(places))
  if expires_at then redis.call('ZADD', EXPIRING, expires_at, key) end
end

local function unlist(key)
  local places = redis.call('HGET', PLACES, key)
  if not places then return end
  for index, member in pairs(cmsgpack.unpack(places)) do redis.call('ZREM', index, member) end
  redis.call('HDEL', PLACES, key)
  redis.call('ZREM', EXPIRING, key)
end
