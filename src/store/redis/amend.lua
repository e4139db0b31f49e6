-- Changes what was charged earlier: a refund, the settling of a hold, a reset or a credit.
--
-- ARGV[1]  the header, with the purpose in place of the number of shapes; then for each key its limit,
--          its place in KEYS, the place of its hold's record, the true cost, the load at which debt stops
--          (for a record, its seal), and the state just before the charge
-- Reply    Redis's time; a status, or a failure; and the last error, if any
--
-- A hold that spans cluster slots is settled on one of them first. Its record there stays, sealed with a
-- number that stands for the costs, so that only a settle with the same costs goes on to the other slots.

local REFUND, RESET, CREDIT = 1, 3, 4
local UNCHANGED, AMENDED, SEALED_ALIKE, SEALED_OTHERWISE = '\0', '\1', '\2', '\3'
local status = UNCHANGED
local purpose = shape_count
local CHUNK = 1000 -- Log entries in one command.

local limits = {}
for number = 1, #KEYS do
  local limit = read_limit()
  limit.index, limit.record, limit.true_cost, limit.ceiling, limit.before, position =
    unpack_from('>BBI5I6Bc0', request, position)
  limits[number] = limit
end

---@param limit Limit
---@param cost integer
local function write(limit, cost)
  local key = KEYS[limit.index]
  local reply
  if limit.charge then
    local value, span_us = limit.charge(limit, cost)
    reply = call('SETEX', key, ttl_text(span_us), value)
  else
    reply = limit.write(limit, key, cost)
  end
  if type(reply) == 'table' and reply.err then
    error(reply)
  end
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

---Lowers the first entry that is not older than the charge, and with it the totals of all later ones.
---@param limit Limit
---@param amount integer
---@param charged_at integer
local function give_back_to_log(limit, amount, charged_at)
  local key = KEYS[limit.index]
  local low, length = first_failing(key, 1, function(at) return at < charged_at end) -- Entry 0 is no charge.
  if low >= length or limit.at - charged_at >= limit.window_us then
    return
  end
  local entries = call('LRANGE', key, string.format('%d', low - 1), '-1')
  local _, total_before = unpack_from(ENTRY_FORMAT, entries[1])
  local _, total = unpack_from(ENTRY_FORMAT, entries[2])
  amount = math.min(amount, (total - total_before) % TOTAL_WRAP)
  for index = 2, #entries do
    local at, old_total = unpack_from(ENTRY_FORMAT, entries[index])
    entries[index] = pack(ENTRY_FORMAT, at, (old_total - amount) % TOTAL_WRAP)
  end
  call('LTRIM', key, '0', string.format('%d', low - 1))
  for first = 2, #entries, CHUNK do
    call('RPUSH', key, unpack(entries, first, math.min(first + CHUNK - 1, #entries)))
  end
end

---For a limit that has been examined.
---@param limit Limit
---@param amount integer
---@param charged_at integer
local function give_back(limit, amount, charged_at)
  if limit.kind == LOG then
    return give_back_to_log(limit, amount, charged_at)
  elseif not values[limit.index] then
    return
  end
  local period = window_start(limit.at, limit.window_us)
  if limit.x4 > 0 then
    period = limit.at < limit.x2 and limit.x1 or limit.at < limit.x3 and limit.x2 or limit.x3
  end
  if limit.kind == BUCKET then
    -- The charge lay within the capacity, so once that much has drained, none of it is left to return.
    local drained = multiply_divide(math.max(limit.at - charged_at, 0), limit.count, limit.window_us)
    amount = math.min(amount, math.max(limit.capacity - drained, 0))
    limit.a, limit.b, limit.count = math.max(limit.a - amount, 0), limit.a < amount and 0 or limit.b, limit.drain
  elseif charged_at >= period then
    limit.a = math.max(limit.a - amount, 0)
  elseif limit.kind == COUNTER and charged_at >= period - limit.window_us then
    limit.b = math.max(limit.b - amount, 0)
  end
  write(limit, 0)
end

---Takes the cost off what a limit that has been examined has used. A log loses its newest entries.
---@param limit Limit
local function credit(limit)
  local key, used = KEYS[limit.index], limit.capacity - limit.spare
  if limit.kind == CELL then
    return values[limit.index] and write(limit, -1)
  elseif limit.kind ~= LOG then
    return give_back(limit, limit.cost, limit.at)
  elseif used > 0 then
    local before, kept = limit.a - used, math.max(used - limit.cost, 0)
    local last = first_failing(key, limit.b, function(_, total) return (total - before) % TOTAL_WRAP < kept end)
    call('LTRIM', key, '0', string.format('%d', last))
    local at = unpack_from(ENTRY_FORMAT, call('LINDEX', key, '-1'))
    call('LSET', key, '-1', pack(ENTRY_FORMAT, at, (before + kept) % TOTAL_WRAP))
  end
end

---Works on the state as it was stored, and returns only what has not drained since. In doubt it returns less.
---@param limit Limit
local function refund_bucket(limit)
  local cost, window_us = limit.cost, limit.window_us
  local _, at, whole, part, drain = unpack_from(BUCKET_FORMAT, values[limit.index])
  local _, charged_at, old_whole, old_part, old_drain = unpack_from(BUCKET_FORMAT, limit.before)
  if at < charged_at then
    return
  end
  if at == charged_at and whole == old_whole + cost and old_drain > 0 then
    drain = old_drain -- Nothing has been charged since, so its rate goes too.
  end
  -- Whatever drained beyond the earlier level came out of this charge, and is not there to return.
  local lost, lost_part = multiply_divide(at - charged_at, math.max(drain, limit.count, old_drain), window_us)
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
  limit.at, limit.a, limit.b, limit.count = at, whole, part, drain
  write(limit, 0)
end

---When the hold was made, if its record is there and has not run out.
---@param limit Limit
---@return integer?
local function opened_at(limit)
  local record = values[limit.record]
  if record and #record == PAIR_SIZE then
    local letter, at, seal, ends_at = unpack_from(PAIR_FORMAT, record)
    if seal > 0 and limit.kind == HOLD then
      status = seal == limit.ceiling and SEALED_ALIKE or SEALED_OTHERWISE
    end
    return letter == MARK and seal == 0 and now < ends_at and at or nil
  end
end

if purpose == RESET then
  return {clock_us, call('DEL', unpack(KEYS)) > 0 and AMENDED or UNCHANGED}
end

-- Everything is read before anything is written. A damaged key has nothing to amend.
for _, limit in ipairs(limits) do
  if purpose == REFUND then
    limit.charged_at = not limit.peeks and select(2, unpack_from('>BI7', limit.before))
  elseif purpose == CREDIT then
    limit.charged_at = now
  else
    limit.charged_at = opened_at(limit)
  end
  if limit.charged_at and limit.kind ~= BLOCK and limit.kind ~= HELD and limit.kind ~= HOLD then
    local room, state = limit.examine(limit, limit.index)
    if not room and state ~= DAMAGED then
      return {clock_us, string.char(state), last_error}
    end
    limit.charged_at = room and limit.charged_at
  end
end

-- The records go first: a full Redis takes any write from a script that has made one.
for _, limit in ipairs(limits) do
  if limit.charged_at and limit.kind == HOLD then
    call('DEL', KEYS[limit.index])
    status = AMENDED
    if limit.ceiling > 0 then
      local ends_at = limit.charged_at + limit.window_us
      call('SETEX', KEYS[limit.index], ttl_text(ends_at - ttl_base),
        pack(PAIR_FORMAT, MARK, limit.charged_at, limit.ceiling, ends_at))
    end
  end
end

for _, limit in ipairs(limits) do
  local kind, extra = limit.kind, limit.true_cost - limit.cost
  if limit.charged_at and kind ~= HOLD and kind ~= BLOCK then
    if kind == SLOTS or kind == HELD then
      pcall_redis('ZREM', KEYS[limit.index], hold_member(limit))
    elseif purpose == CREDIT then
      credit(limit)
    elseif extra > 0 then
      -- With no room for more, a slower rule must not stretch the debt that is there.
      extra = math.min(extra, limit.ceiling - (limit.capacity - limit.spare))
      if extra > 0 then
        write(limit, extra)
      end
    elseif kind == BUCKET and purpose == REFUND and values[limit.index] then
      refund_bucket(limit)
    elseif extra < 0 then
      give_back(limit, -extra, limit.charged_at)
    end
  end
end

return {clock_us, status}
