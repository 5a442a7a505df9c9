-- Bounds the bytes that a read script returns. This file is prepended to get.lua, scan.lua and read.lua.
-- A script stops with the value that reaches ARGV[1] bytes. If it would pass ARGV[2], it returns nil instead.

local VERSION_DIGITS = 16
local budget, ceiling, taken = tonumber(ARGV[1]), tonumber(ARGV[2]), 0

local function take(bytes)
  taken = taken + bytes
  return taken <= ceiling
end

local function is_spent()
  return taken >= budget
end
