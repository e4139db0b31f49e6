-- Reads the request's header, the clock and the string keys, and says how each kind of key is examined and
-- charged. The build puts it in front of decide.lua and amend.lua. Past the deadline the reply is the time alone.

local DAMAGED, WRITE_REFUSED, OFF_CALENDAR = 251, 252, 253
local ABSENT = '\0'
local REPLAY_TTL_US, LONGEST_DRAIN_US = 86400000000, 36525 * 86400000000
local MAX_DEBT, MAX_SUMMED_HOLDS = 4000000000000, 1000

local request = ARGV[1]
local deadline_us, given_us, string_keys, shape_count, max_entries, position = unpack_from('>I7I7BBI4', request)

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
if deadline_us > 0 and now > deadline_us then
  return {now}
end
local clock_us, ttl_base = now, now
if given_us > 0 then
  now = given_us - 1
  ttl_base = now - REPLAY_TTL_US
end

local last_error
local values = {}

-- MGET answers for a key of another type as for a missing one, and SET would destroy it.
if string_keys > 0 then
  values = call('MGET', unpack(KEYS, 1, string_keys))
  local missing, count = {}, 0
  for index = 1, string_keys do
    if not values[index] then
      count = count + 1
      missing[count] = KEYS[index]
    end
  end
  if count > 0 and call('EXISTS', unpack(missing)) > 0 then
    for index = 1, string_keys do
      if not values[index] and call('EXISTS', KEYS[index]) > 0 then
        values[index] = ''
      end
    end
  end
end

---One limit of a shape. `at`, `a` and `b` carry the state from examining a key to charging it.
---@class Limit
---@field kind integer
---@field cost integer
---@field capacity integer
---@field count integer
---@field window_us integer
---@field x1 integer For a leaky bucket, one more than the longest delay in microseconds, or 0 for any.
---@field x2 integer For a calendar, x1 to x4 bound three periods in a row. For holds, x1 and x2 name this one.
---@field x3 integer
---@field x4 integer
---@field at integer
---@field a integer
---@field b integer
---@field spare integer Its capacity less its load.

-- Each examine function returns how many times the cost fits, which may be negative, and the state to
-- report; or nil and a failure.

---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_bucket(limit, index)
  local value, window_us = values[index], limit.window_us
  local at, whole, part, drain = now, 0, 0, limit.count
  if value then
    if #value ~= BUCKET_SIZE then
      return nil, DAMAGED
    end
    local letter
    letter, at, whole, part, drain = unpack_from(BUCKET_FORMAT, value)
    if letter ~= BUCKET or at > LATEST_US or whole > LARGEST_COUNT or part >= window_us or drain == 0
      or whole * window_us > drain * LATEST_US then
      return nil, DAMAGED
    end
    if now > at then
      local drained, rest = multiply_divide(now - at, drain, window_us)
      at, whole, part = now, whole - drained, part - rest
      if part < 0 then
        whole, part = whole - 1, part + window_us
      end
      if whole < 0 then
        whole, part = 0, 0
      end
    end
  end
  local room = limit.capacity - whole - (part > 0 and 1 or 0)
  limit.at, limit.a, limit.b, limit.spare, limit.drain = at, whole, part, room, drain
  if limit.x1 > 0 then
    -- The first in waits at the rate of the last charge, and each repeat at this limit's own.
    local most, most_part = multiply_divide(limit.x1 - 1, drain, window_us)
    if whole > most or (whole == most and part > most_part) then
      return 0, value
    end
    most, most_part = multiply_divide(limit.x1 - 1, limit.count, window_us)
    room = math.min(room, math.max(most - whole - (part > most_part and 1 or 0), 0) + limit.cost)
  end
  return room / limit.cost, value or ABSENT
end

---@param limit Limit
---@param cost integer
---@return string, number
local function charge_bucket(limit, cost)
  local whole, part, count = limit.a + cost, limit.b, limit.count
  return pack(BUCKET_FORMAT, BUCKET, limit.at, whole, part, count),
    limit.at - ttl_base + (whole * limit.window_us + part) / count
end

---A value in the pair format, with the later of its time and now. Nothing, if it is damaged.
---@param value string|false
---@param kind integer
---@return integer?, integer?, integer?, integer? The time of the decision, its two numbers, and its own time.
local function read_pair(value, kind)
  if not value then
    return now, 0, 0, now
  elseif #value == PAIR_SIZE then
    local letter, at, first, second = unpack_from(PAIR_FORMAT, value)
    if letter == kind and at <= LATEST_US then
      return now > at and now or at, first, second, at
    end
  end
end

---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_window(limit, index)
  local value = values[index]
  local at, used, ends_at, stored_at = read_pair(value, WINDOW)
  if not at or used > LARGEST_COUNT
    or value and (ends_at <= stored_at or ends_at - stored_at > 2 * limit.window_us) then
    return nil, DAMAGED
  end
  if at >= ends_at then
    used = 0
    if limit.x4 == 0 then
      ends_at = window_start(at, limit.window_us) + limit.window_us
    elseif at < limit.x1 or at >= limit.x4 then
      return nil, OFF_CALENDAR
    else
      ends_at = at < limit.x2 and limit.x2 or at < limit.x3 and limit.x3 or limit.x4
    end
  end
  limit.at, limit.a, limit.b, limit.spare = at, used, ends_at, limit.capacity - used
  return limit.spare / limit.cost, value or ABSENT
end

---@param limit Limit
---@param cost integer
---@return string, number
local function charge_window(limit, cost)
  return pack(PAIR_FORMAT, WINDOW, limit.at, limit.a + cost, limit.b), limit.b - ttl_base
end

---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_counter(limit, index)
  local value, window_us = values[index], limit.window_us
  local at, current, previous, stored_at = read_pair(value, COUNTER)
  if not at or current > LARGEST_COUNT or previous > LARGEST_COUNT then
    return nil, DAMAGED
  end
  local weight, ends_at = 0, window_start(stored_at, window_us) + window_us
  if at >= ends_at then
    ends_at = ends_at + window_us
    current, previous = 0, at < ends_at and current or 0
  end
  if previous > 0 then
    local rest
    weight, rest = multiply_divide(previous, ends_at - at, window_us)
    weight = rest > 0 and weight + 1 or weight
  end
  limit.at, limit.a, limit.b, limit.spare = at, current, previous, limit.capacity - current - weight
  return limit.spare / limit.cost, value or ABSENT
end

---@param limit Limit
---@param cost integer
---@return string, number
local function charge_counter(limit, cost)
  return pack(PAIR_FORMAT, COUNTER, limit.at, limit.a + cost, limit.b),
    window_start(limit.at, limit.window_us) + 2 * limit.window_us - ttl_base
end

---It admits one repeat at a time. x1 and x2 are what the cost adds, and x3 and x4 the highest level that leaves
---room for it, each as microseconds and nanoseconds.
---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_cell(limit, index)
  local value = values[index]
  local at, ahead_us, ahead_ns, stored_at = read_pair(value, CELL)
  if not at or ahead_us > LONGEST_DRAIN_US or ahead_ns > 999 then
    return nil, DAMAGED
  end
  ahead_us = ahead_us - (at - stored_at)
  if ahead_us < 0 then
    ahead_us, ahead_ns = 0, 0
  end
  limit.at, limit.a, limit.b = at, ahead_us, ahead_ns
  local fits = limit.cost <= limit.capacity and (ahead_us < limit.x3 or ahead_us == limit.x3 and ahead_ns <= limit.x4)
  return fits and 1 or 0, value or ABSENT
end

---@param limit Limit
---@param cost integer Only its sign counts.
---@return string, number
local function charge_cell(limit, cost)
  local sign = cost < 0 and -1 or 1
  local ahead_ns = limit.b + sign * limit.x2
  local ahead_us = limit.a + sign * limit.x1 + floor(ahead_ns / 1000)
  if ahead_us < 0 then
    ahead_us, ahead_ns = 0, 0
  end
  return pack(PAIR_FORMAT, CELL, limit.at, ahead_us, ahead_ns % 1000), limit.at - ttl_base + ahead_us
end

---Reads a log by doubling steps from its oldest entry, so the cost follows the entries that have left,
---not those that are held. Raises an error if the list is damaged.
---@param limit Limit
---@param key string
---@param length integer
---@return integer, string
local function read_log(limit, key, length)
  local window_us, capacity = limit.window_us, limit.capacity
  local known = call('LRANGE', key, '0', '3')
  ---@param index integer From 1.
  ---@return integer, integer
  local function entry(index)
    local bytes = known[index] or call('LINDEX', key, string.format('%d', index - 1))
    known[index] = bytes
    assert(#bytes == ENTRY_SIZE)
    local at, total = unpack_from(ENTRY_FORMAT, bytes)
    assert(at <= LATEST_US)
    return at, total
  end
  ---The last index, from `low` on, whose entry passes `test`.
  ---@param low integer
  ---@param test fun(at: integer, total: integer): boolean
  ---@return integer
  local function last_where(low, test)
    local step = 1
    while low + step <= length and test(entry(low + step)) do
      low, step = low + step, step * 2
    end
    while step > 1 do
      step = step / 2
      if low + step <= length and test(entry(low + step)) then
        low = low + step
      end
    end
    return low
  end

  local newest_at, newest_total = entry(length)
  local at = now > newest_at and now or newest_at
  local base = last_where(1, function(entry_at) return at - entry_at >= window_us end)
  local _, base_total = entry(base)
  local used = (newest_total - base_total) % TOTAL_WRAP
  assert(used <= LARGEST_COUNT)
  ---@param amount integer
  ---@return integer
  local function when_gone(amount)
    local short = last_where(base, function(_, total) return (total - base_total) % TOTAL_WRAP < amount end)
    return entry(short + 1) + window_us
  end
  local excess = used + limit.cost - capacity
  local rises_at = used > 0 and capacity > 0 and when_gone((used > capacity and used - capacity or 0) + 1) or 0
  local fits_at = excess > 0 and limit.cost <= capacity and when_gone(excess) or 0
  limit.at, limit.a, limit.b, limit.spare = at, newest_total, base, capacity - used
  limit.joins = length > base and (newest_at == at or length - base >= max_entries)
  return (capacity - used) / limit.cost, pack(SUMMARY_FORMAT, LOG, at, used, rises_at, fits_at)
end

---@param reply table An error.
---@return nil, integer
local function failure_of(reply)
  last_error = reply.err
  return nil, string.find(reply.err, 'WRONGTYPE') and DAMAGED or WRITE_REFUSED
end

---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_log(limit, index)
  local length = pcall_redis('LLEN', KEYS[index])
  if length == 0 then
    limit.at, limit.a, limit.b, limit.joins, limit.spare = now, 0, 0, false, limit.capacity
    return limit.capacity / limit.cost, ABSENT
  elseif type(length) == 'table' then
    return failure_of(length)
  end
  local sound, room, state = pcall(read_log, limit, KEYS[index], length)
  if sound then
    return room, state
  end
  last_error = type(room) == 'table' and room.err or tostring(room)
  return nil, string.find(last_error, 'assertion') and DAMAGED or WRITE_REFUSED
end

---Adds before it trims: a full Redis refuses only a script's first write, and only one that grows.
---@param limit Limit
---@param key string
---@param cost integer
---@return table|integer
local function write_log(limit, key, cost)
  local entry = pack(ENTRY_FORMAT, limit.at, (limit.a + cost) % TOTAL_WRAP)
  local reply
  if limit.joins then
    reply = pcall_redis('LSET', key, '-1', entry)
  elseif limit.b == 0 then
    reply = pcall_redis('RPUSH', key, pack(ENTRY_FORMAT, 0, 0), entry)
  else
    reply = pcall_redis('RPUSH', key, entry)
  end
  if type(reply) == 'table' and reply.err then
    return reply
  end
  reply = pcall_redis('EXPIRE', key, ttl_text(limit.at + limit.window_us - ttl_base))
  if limit.b > 1 and reply == 1 then
    return pcall_redis('LTRIM', key, string.format('%d', limit.b - 1), '-1')
  end
  return reply
end

---A block, or the record of a hold. It admits while it does not stand.
---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_mark(limit, index)
  local value = values[index]
  local at, offences, ends_at = read_pair(value, MARK)
  if not at or offences > 255 or ends_at > 2 ^ 53 then
    return nil, DAMAGED
  end
  limit.at, limit.a, limit.b = at, offences, ends_at
  return at < ends_at and 0 or 1, value or ABSENT
end

---@param limit Limit
---@return string, number
local function charge_hold(limit)
  local ends_at = limit.at + limit.window_us
  return pack(PAIR_FORMAT, MARK, limit.at, 0, ends_at), ends_at - ttl_base
end

-- Open holds lie in a sorted set, by when they run out.

---@param limit Limit
---@return string
local function hold_member(limit)
  return pack('>I6I6I5', limit.x1, limit.x2, limit.cost)
end

---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_slots(limit, index)
  local after_now, capacity = string.format('(%d', now), limit.capacity
  local used = pcall_redis('ZCOUNT', KEYS[index], after_now, '+inf')
  if type(used) == 'table' then
    return failure_of(used)
  end
  local frees_at = 0
  if used > 0 and capacity > 0 then
    local skipped = string.format('%d', used > capacity and used - capacity or 0)
    frees_at = tonumber(call('ZRANGEBYSCORE', KEYS[index], after_now, '+inf', 'WITHSCORES', 'LIMIT', skipped, '1')[2])
    if frees_at > 2 ^ 53 then
      return nil, DAMAGED
    end
  end
  return capacity - used, pack(SUMMARY_FORMAT, LOG, now, used, frees_at, frees_at)
end

---What open holds have cost the limit before this one. That matters only where the limit refuses.
---@param limit Limit
---@param index integer
---@return integer?, string|integer
local function examine_held(limit, index)
  local own = limit.previous
  limit.a = 0
  if not own or own.spare >= own.cost then
    return 1, ABSENT
  end
  local members = pcall_redis('ZRANGEBYSCORE', KEYS[index], string.format('(%d', now), '+inf', 'LIMIT', '0',
    string.format('%d', MAX_SUMMED_HOLDS))
  if members.err then
    return failure_of(members)
  end
  for _, member in ipairs(members) do
    limit.a = limit.a + (#member == 17 and unpack_from('>I5', member, 13) or 0)
  end
  limit.a = #members == MAX_SUMMED_HOLDS and MAX_DEBT or math.min(limit.a, MAX_DEBT)
  return 1, pack(SUMMARY_FORMAT, LOG, now, limit.a, 0, 0)
end

---@param limit Limit
---@param key string
---@return table|integer?
local function write_holds(limit, key)
  if limit.x1 + limit.x2 == 0 then
    return nil
  end
  local reply = pcall_redis('ZADD', key, string.format('%d', now + limit.window_us), hold_member(limit))
  if type(reply) == 'table' then
    return reply
  end
  local last = call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  call('EXPIRE', key, ttl_text(math.min(tonumber(last), 2 ^ 53) - ttl_base))
  return call('ZREMRANGEBYSCORE', key, '-inf', string.format('%d', now))
end

-- A string key has a charger, which returns its next value; the others have a writer. A block has neither.
local examiners = {[BUCKET] = examine_bucket, [WINDOW] = examine_window, [COUNTER] = examine_counter,
  [LOG] = examine_log, [SLOTS] = examine_slots, [HELD] = examine_held, [BLOCK] = examine_mark, [HOLD] = examine_mark,
  [CELL] = examine_cell}
local chargers = {[BUCKET] = charge_bucket, [WINDOW] = charge_window, [COUNTER] = charge_counter, [HOLD] = charge_hold,
  [CELL] = charge_cell}
local writers = {[LOG] = write_log, [SLOTS] = write_holds, [HELD] = write_holds}

---Reads the next limit of the request.
---@return Limit
local function read_limit()
  local kind, cost, capacity, count, window_us, x1, x2, x3, x4
  kind, cost, capacity, count, window_us, x1, x2, x3, x4, position =
    unpack_from('>BI5I5I5I6I7I7I7I7', request, position)
  local limit = {kind = kind, examine = examiners[kind], charge = chargers[kind], write = writers[kind], cost = cost,
    capacity = capacity, count = count, window_us = window_us, x1 = x1, x2 = x2, x3 = x3, x4 = x4, at = 0, a = 0,
    b = 0, spare = 0, drain = 0, index = 0}
  if kind < 97 then -- A capital letter: it must fit, but is not charged.
    kind = kind + 32
    limit.kind, limit.examine, limit.peeks = kind, examiners[kind], true
  end
  if kind == BLOCK then
    limit.steps = {}
    for step = 1, count do
      limit.steps[step], position = unpack_from('>I6', request, position)
    end
  end
  return limit
end
