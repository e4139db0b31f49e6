-- Exact arithmetic for the scripts. The build puts this file first in each of them.
-- Every number is a whole one below 2^53, which doubles hold exactly. Times are Unix microseconds.
-- Redis has Lua 5.1 and Dragonfly 5.4, whose integers wrap. So a large product starts from a float.

local call, pcall_redis = redis.call, redis.pcall
local pack, unpack_from = struct.pack, struct.unpack
local floor, byte = math.floor, string.byte

local LATEST_US, LARGEST_COUNT = 7258118400000000, 2 ^ 42

---The product of two numbers as the nearest double and the exact rest (Dekker's method).
---@param a number
---@param b number
---@return number, number
local function exact_product(a, b)
  local a_split, b_split = a * 134217729.0, b * 134217729.0
  local a_high, b_high = a_split - (a_split - a), b_split - (b_split - b)
  local a_low, b_low = a - a_high, b - b_high
  local product = a * b
  return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
end

---The quotient and remainder of a * b / divisor. Exact while the quotient is below 2^50.
---@param a integer
---@param b integer
---@param divisor integer
---@return integer, integer
local function multiply_divide(a, b, divisor)
  a = a + 0.0
  local product = a * b
  if product < 2 ^ 52 then
    local remainder = product % divisor
    return (product - remainder) / divisor, remainder
  end
  local quotient = floor(product / divisor)
  if quotient >= 2 ^ 50 then
    return quotient, 0
  end
  local high, low = exact_product(a, b)
  local taken_high, taken_low = exact_product(quotient + 0.0, divisor)
  local remainder = (high - taken_high) + (low - taken_low)
  if remainder < 0 then
    return quotient - 1, remainder + divisor
  elseif remainder >= divisor then
    return quotient + 1, remainder - divisor
  end
  return quotient, remainder
end

---The start of the window that holds a time.
---@param at_us integer
---@param window_us integer
---@return integer
local function window_start(at_us, window_us)
  local into_us = at_us % window_us
  -- Above 2^52 the division inside % can round up to the next window.
  return at_us - (into_us < 0 and into_us + window_us or into_us)
end

local ttl_texts = {}

---A TTL that outlasts a span, as text: some versions of Redis write large numbers with an exponent.
---@param span_us number
---@return string
local function ttl_text(span_us)
  local seconds = span_us / 1000000
  -- A long TTL is rounded up to a minute, so that keys share cached strings.
  seconds = seconds + (seconds < 600 and -seconds % 1 or -seconds % 60) + 1
  local text = ttl_texts[seconds]
  if not text then
    text = string.format('%.0f', seconds)
    ttl_texts[seconds] = text
  end
  return text
end
