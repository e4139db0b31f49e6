-- Takes back the charges of a check that another cluster slot then refused. In doubt it returns less.
--
-- KEYS     the keys that were charged
-- ARGV[i]  for KEYS[i]: the cost, the count, the window, and the state just before the charge

local LONGEST_SEARCH = 1024 -- Entries, from a log's newest.

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

---@param key string
---@param cost integer
---@param count integer
---@param window_us integer
---@param before string
local function refund_bucket(key, cost, count, window_us, before)
  local value = call('GET', key)
  if not value or #value ~= BUCKET_SIZE or byte(value) ~= BUCKET then
    return
  end
  local _, at, whole, part, drain = unpack_from(BUCKET_FORMAT, value)
  local _, charged_at, old_whole, old_part, old_drain = unpack_from(BUCKET_FORMAT, before)
  if at < charged_at or drain == 0 then
    return
  end
  if at == charged_at and whole == old_whole + cost and old_drain > 0 then
    drain = old_drain -- Nothing has been charged since, so its rate goes too.
  end
  -- Whatever drained beyond the earlier level came out of this charge, and is not there to return.
  local lost, lost_part = multiply_divide(at - charged_at, math.max(drain, count, old_drain), window_us)
  lost, lost_part = lost - old_whole, lost_part - old_part
  if lost_part < 0 then
    lost, lost_part = lost - 1, lost_part + window_us
  end
  if lost >= cost then
    return
  elseif lost < 0 then
    lost, lost_part = 0, 0
  end
  whole, part = whole - cost + lost, part + lost_part
  if part >= window_us then
    whole, part = whole + 1, part - window_us
  end
  if whole < 0 then
    whole, part = 0, 0
  end
  call('SETEX', key, ttl_text(math.max(at - now, 0) + (whole * window_us + part) / drain),
    pack(BUCKET_FORMAT, BUCKET, at, whole, part, drain))
end

---@param key string
---@param cost integer
---@param window_us integer
---@param before string
local function refund_pair(key, cost, window_us, before)
  local value = call('GET', key)
  if not value or #value ~= PAIR_SIZE or byte(value) ~= byte(before) then
    return
  end
  local letter, at, first, second = unpack_from(PAIR_FORMAT, value)
  local _, charged_at, _, ended_at = unpack_from(PAIR_FORMAT, before)
  local start = window_start(at, window_us)
  local since_us = start - window_start(charged_at, window_us)
  if (letter == WINDOW and second == ended_at) or (letter == COUNTER and since_us == 0) then
    first = math.max(first - cost, 0)
  elseif letter == COUNTER and since_us == window_us then
    second = math.max(second - cost, 0)
  else
    return
  end
  local expires_at = letter == WINDOW and second or start + 2 * window_us
  call('SETEX', key, ttl_text(math.max(expires_at - now, 0)), pack(PAIR_FORMAT, letter, at, first, second))
end

---@param key string
---@param cost integer
---@param before string
local function refund_log(key, cost, before)
  local _, charged_at = unpack_from('>BI7', before)
  local times, totals = {}, {}
  for back = 1, LONGEST_SEARCH do
    local entry = call('LINDEX', key, string.format('%d', -back))
    if not entry or #entry ~= ENTRY_SIZE then
      return
    end
    times[back], totals[back] = unpack_from(ENTRY_FORMAT, entry)
    if times[back - 1] == charged_at and (totals[back - 1] - totals[back]) % TOTAL_WRAP >= cost then
      for later = 1, back - 1 do
        call('LSET', key, string.format('%d', -later),
          pack(ENTRY_FORMAT, times[later], (totals[later] - cost) % TOTAL_WRAP))
      end
      return
    elseif times[back] < charged_at then
      return
    end
  end
end

for index, key in ipairs(KEYS) do
  local cost, count, window_us, position = unpack_from('>I5I5I6', ARGV[index])
  local before = string.sub(ARGV[index], position)
  if byte(before) == BUCKET then
    refund_bucket(key, cost, count, window_us, before)
  elseif byte(before) == LOG then
    refund_log(key, cost, before)
  else
    refund_pair(key, cost, window_us, before)
  end
end

return {now}
