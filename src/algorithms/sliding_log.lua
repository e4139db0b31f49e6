-- The sliding log, as in log_entries.hpp: a list of entries, each a time and a running total. The first entry only
-- carries the total before the rest. A limit's fields are `newest_total`; `base`, the index of the newest entry that
-- no longer counts; and `joins`, which says that the next charge is added to the newest entry.

local ENTRY_FORMAT, ENTRY_SIZE, TOTAL_WRAP = '>I7I6', 13, 2 ^ 48
local IN_PLACE = 10 -- An entry that is changed in place costs as much as this many that are rewritten at a log's end.
local work_left = 1000 -- This call may rewrite so many more entries at a log's end. They take about a millisecond.
local log = {}
local damaged = false

---Raises an error, and notes the damage, unless the list is as a log must be.
---@param condition boolean
local function expect(condition)
  if not condition then
    damaged = true
    error('not a log')
  end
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
    expect(#bytes == ENTRY_SIZE)
    local at, total = unpack_from(ENTRY_FORMAT, bytes)
    expect(at <= LATEST_US)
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
  expect(used <= LARGEST_COUNT)
  ---@param amount integer
  ---@return integer
  local function when_gone(amount)
    local short = last_where(base, function(_, total) return (total - base_total) % TOTAL_WRAP < amount end)
    return entry(short + 1) + window_us
  end
  local excess = used + limit.cost - capacity
  local rises_at = used > 0 and capacity > 0 and when_gone((used > capacity and used - capacity or 0) + 1) or 0
  local fits_at = excess > 0 and limit.cost <= capacity and when_gone(excess) or 0
  limit.at, limit.newest_total, limit.base, limit.spare = at, newest_total, base, capacity - used
  limit.joins = length > base and (newest_at == at or length - base >= max_entries)
  return (capacity - used) / limit.cost, pack(SUMMARY_FORMAT, SUMMARY_LETTER, at, used, rises_at, fits_at)
end

---@param limit Limit
---@param index integer
---@return integer?, string|integer
function log.examine(limit, index)
  local length = pcall_redis('LLEN', KEYS[index])
  if length == 0 then
    limit.at, limit.newest_total, limit.base, limit.joins, limit.spare = now, 0, 0, false, limit.capacity
    return limit.capacity / limit.cost, ABSENT
  elseif type(length) == 'table' then
    return failure_of(length)
  end
  damaged = false
  local ok, room, state = pcall(read_log, limit, KEYS[index], length)
  if ok then
    return room, state
  end
  last_error = type(room) == 'table' and room.err or tostring(room)
  return nil, damaged and DAMAGED or WRITE_REFUSED
end

---Adds before it trims: a full Redis refuses only a script's first write, and only one that grows.
---@param limit Limit
---@param key string
---@param cost integer
---@return table|integer
function log.write(limit, key, cost)
  local entry = pack(ENTRY_FORMAT, limit.at, (limit.newest_total + cost) % TOTAL_WRAP)
  local reply
  if limit.joins then
    reply = pcall_redis('LSET', key, '-1', entry)
  elseif limit.base == 0 then
    reply = pcall_redis('RPUSH', key, pack(ENTRY_FORMAT, 0, 0), entry)
  else
    reply = pcall_redis('RPUSH', key, entry)
  end
  if type(reply) == 'table' and reply.err then
    return reply
  end
  reply = pcall_redis('EXPIRE', key, ttl_text(limit.at + limit.window_us - ttl_base))
  if limit.base > 1 and reply == 1 then
    return pcall_redis('LTRIM', key, string.format('%d', limit.base - 1), '-1')
  end
  return reply
end

---The index, from 0, of a log's first entry at or after `low` that does not pass `test`; or its length.
---@param key string
---@param low integer
---@param test fun(at: integer, total: integer): boolean
---@return integer, integer That, and the length.
local function first_failing(key, low, test)
  local length = call('LLEN', key)
  local high = length
  while low < high do
    local middle = floor((low + high) / 2)
    if test(unpack_from(ENTRY_FORMAT, call('LINDEX', key, string.format('%d', middle)))) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low, length
end

---Adds to the total of an entry, and writes it in place.
---@param key string
---@param index integer From 0.
---@param entry string
---@param change integer
local function set_total(key, index, entry, change)
  local at, total = unpack_from(ENTRY_FORMAT, entry)
  call('LSET', key, string.format('%d', index), pack(ENTRY_FORMAT, at, (total + change) % TOTAL_WRAP))
end

---Lowers the entries that the refunds name, and with them the later totals, as far as the work that is left allows.
---Where it stops, the next entry takes over what was given back so far, and that is left in `limit.owed` with the
---refunds that were not reached. The log is then still sound, and only counts those amounts for longer.
---@param limit Limit
---@param refunds table[] Each has `at` and `amount`. They are in order of time.
function log.resume(limit, refunds)
  local key = KEYS[limit.index]
  local low, length = first_failing(key, 1, function(at) return at < refunds[1].at end) -- Entry 0 is no charge.
  if low >= length then
    return
  end
  local to_the_end = length - low <= work_left
  local count = to_the_end and length - low or floor(work_left / IN_PLACE)
  work_left = to_the_end and work_left - count or 0
  local entries = call('LRANGE', key, string.format('%d', low - 1), string.format('%d', low + count))
  local _, total_before = unpack_from(ENTRY_FORMAT, entries[1])
  local next_refund, lowered = 1, 0
  for place = 2, count + 1 do
    local at, total = unpack_from(ENTRY_FORMAT, entries[place])
    while refunds[next_refund] and refunds[next_refund].at <= at do
      -- A refund whose entry is gone, as after a reset, must not come off another.
      if refunds[next_refund].at == at and limit.at - at < limit.window_us then
        lowered = lowered + math.min(refunds[next_refund].amount, (total - total_before) % TOTAL_WRAP)
      end
      next_refund = next_refund + 1
    end
    total_before = total
    if to_the_end then
      entries[place] = pack(ENTRY_FORMAT, at, (total - lowered) % TOTAL_WRAP)
    elseif lowered > 0 then
      set_total(key, low + place - 2, entries[place], -lowered)
    end
  end
  if to_the_end then
    call('LTRIM', key, '0', string.format('%d', low - 1))
    call('RPUSH', key, unpack(entries, 2))
    return
  end
  limit.owed = {lowered > 0 and {at = unpack_from(ENTRY_FORMAT, entries[count + 2]), amount = lowered} or nil}
  for index = next_refund, #refunds do
    limit.owed[#limit.owed + 1] = refunds[index]
  end
end

---Lowers the first entry that is not older than the charge. Only differences of totals matter, so either all later
---totals fall or all earlier ones rise. If both are too many for one call, the refund is left in `limit.owed`.
---@param limit Limit
---@param amount integer
---@param charged_at integer
function log.give_back(limit, amount, charged_at)
  local key = KEYS[limit.index]
  local low, length = first_failing(key, 1, function(at) return at < charged_at end)
  if low >= length or limit.at - charged_at >= limit.window_us then
    return
  end
  local pair = call('LRANGE', key, string.format('%d', low - 1), string.format('%d', low))
  local _, total_before = unpack_from(ENTRY_FORMAT, pair[1])
  local at, total = unpack_from(ENTRY_FORMAT, pair[2])
  local refund = {at = at, amount = math.min(amount, (total - total_before) % TOTAL_WRAP)}
  if length - low <= math.min(work_left, low * IN_PLACE) then
    log.resume(limit, {refund})
  elseif low * IN_PLACE <= work_left then
    work_left = work_left - low * IN_PLACE
    for place, entry in ipairs(call('LRANGE', key, '0', string.format('%d', low - 1))) do
      set_total(key, place - 1, entry, refund.amount)
    end
  elseif refund.amount > 0 then
    limit.owed = {refund}
  end
end

---Takes the cost off the newest entries.
---@param limit Limit
function log.credit(limit)
  local key, used = KEYS[limit.index], limit.capacity - limit.spare
  if used > 0 then
    local before, kept = limit.newest_total - used, math.max(used - limit.cost, 0)
    local last = first_failing(key, limit.base, function(_, total) return (total - before) % TOTAL_WRAP < kept end)
    call('LTRIM', key, '0', string.format('%d', last))
    local at = unpack_from(ENTRY_FORMAT, call('LINDEX', key, '-1'))
    call('LSET', key, '-1', pack(ENTRY_FORMAT, at, (before + kept) % TOTAL_WRAP))
  end
end

return log
