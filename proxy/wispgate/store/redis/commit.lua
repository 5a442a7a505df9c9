-- Applies or refuses each commit of a batch. Redis can't roll back, so a commit's guards all come first.
-- ARGV: the commits in MessagePack, the pub/sub message to publish (or nothing), then the values.

local VERSION, ABSENT, METER_MAX = 'wispgate:version', '0000000000000000', 2 ^ 53 - 1

local last_version

-- Versions never lag the clock, so that one isn't reused after Redis has lost its latest writes.
local function next_version()
  if not last_version then
    local now = redis.call('TIME')
    last_version = math.max(tonumber(redis.call('GET', VERSION) or 0), now[1] * 1e6 + now[2])
  end
  last_version = last_version + 1
  return last_version
end

local function set(key, value, expires_at)
  if expires_at then
    redis.call('SET', key, value, 'PXAT', expires_at)
  else
    redis.call('SET', key, value)
  end
end

local function read_meter(key)
  local used, reserved = string.match(redis.call('GET', key) or '0 0', '(%d+) (%d+)')
  return tonumber(used), tonumber(reserved)
end

local function write_meter(key, used, reserved, expires_at)
  set(key, string.format('%d %d', used, reserved), expires_at)
  return used + reserved
end

-- The guards, by kind of change. Each returns the reason to refuse the commit, if there is one.
local refuse = {}

function refuse.check(key, if_version)
  if not if_version then return end
  local version = redis.call('GETRANGE', key, '0', '15')
  if (version == '' and ABSENT or version) ~= if_version then return { 'conflict', key } end
end

refuse.put, refuse.delete = refuse.check, refuse.check

function refuse.reserve(key, amount, limit)
  local used, reserved = read_meter(key)
  if used + reserved + amount > limit then return { 'over limit', key, used, reserved } end
end

-- The writes, by kind of change. Each returns the change's result, if it has one.
local make = {}

function make.check() end

-- Gives WAIT a write to wait on, in case the batch makes no other.
function make.touch() next_version() end

function make.put(key, _, value, places, expires_at)
  local version = next_version()
  set(key, string.format('%016d', version) .. ARGV[2 + value], expires_at)
  unlist(key)
  list(key, places, expires_at)
  return version
end

function make.delete(key)
  redis.call('UNLINK', key)
  unlist(key)
end

function make.append(key, value, expires_at)
  local position = string.format('%d', -redis.call('ZINCRBY', key, '-1', ''))
  redis.call('ZADD', key, position, position .. ' ' .. ARGV[2 + value])
  if expires_at then redis.call('PEXPIREAT', key, expires_at) else redis.call('PERSIST', key) end
  return tonumber(position)
end

function make.amend(key, position, value)
  if redis.call('ZREMRANGEBYSCORE', key, position, position) == 0 then return end
  redis.call('ZADD', key, position, position .. ' ' .. ARGV[2 + value])
end

function make.trim(key, through)
  redis.call('ZREMRANGEBYSCORE', key, '1', through)
end

function make.reserve(key, amount, _, expires_at)
  local used, reserved = read_meter(key)
  return write_meter(key, used, reserved + amount, expires_at)
end

function make.settle(key, released, spent, expires_at)
  local used, reserved = read_meter(key)
  reserved = math.max(reserved - released, 0)
  return write_meter(key, math.min(used + spent, METER_MAX - reserved), reserved, expires_at)
end

local function attempt(changes)
  for _, change in ipairs(changes) do
    local guard = refuse[change[1]]
    local refusal = guard and guard(unpack(change, 2, 4))
    if refusal then return refusal end
  end
  local results = {}
  for i, change in ipairs(changes) do results[i] = make[change[1]](unpack(change, 2, 6)) or 0 end
  return results
end

local outcomes = {}
for i, changes in ipairs(cmsgpack.unpack(ARGV[1])) do outcomes[i] = attempt(changes) end
if last_version then redis.call('SET', VERSION, string.format('%d', last_version)) end
-- An account may be barred from channels. That delays waiters, and mustn't fail what has been applied.
if ARGV[2] ~= '' then redis.pcall('PUBLISH', 'wispgate:news', ARGV[2]) end
return outcomes
