-- Keeps a small table that every instance copies: the live overrides. override_sync.cpp is the other side.
--
-- KEYS  a hash of the values; their ids by the number of their last change; their ids by when they can go
-- ARGV  'read' and the last number seen; or 'write', then for each entry its id, its value and its end
--
-- A removal is an empty value. Entries that have ended stay an hour, for instances that are behind.

local values, order, due = KEYS[1], KEYS[2], KEYS[3]
local EPOCH, TOP, PRUNED = ' epoch', ' top', ' pruned' -- No id starts with a space.
local KEPT_US, PAGE, PRUNED_PER_WRITE = 3600000000, '256', '16'

---@param number integer
---@return string
local function text(number)
  return string.format('%d', number)
end

local epoch, top, pruned = unpack(redis.call('HMGET', values, EPOCH, TOP, PRUNED))
top, pruned = tonumber(top or 0), tonumber(pruned or 0)

if ARGV[1] == 'read' then
  local reply = {tonumber(epoch or 0), top, pruned, top}
  local page = redis.call('ZRANGEBYSCORE', order, '(' .. ARGV[2], '+inf', 'WITHSCORES', 'LIMIT', '0', PAGE)
  for index = 1, #page, 2 do
    reply[#reply + 1] = page[index]
    reply[#reply + 1] = redis.call('HGET', values, page[index]) or ''
  end
  if #page == 2 * tonumber(PAGE) then
    -- Dragonfly gives a score as a float, and would reply with one too.
    reply[4] = math.floor(tonumber(page[#page]))
  end
  return reply
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
for index = 2, #ARGV, 3 do
  local id, value, ends_at = ARGV[index], ARGV[index + 1], tonumber(ARGV[index + 2])
  top = math.max(top + 1, now) -- From the clock, so that a failover that loses changes reuses no number.
  redis.call('HSET', values, id, value, TOP, text(top), EPOCH, epoch or text(now))
  redis.call('ZADD', order, text(top), id)
  if value == '' or ends_at > 0 then
    redis.call('ZADD', due, text(math.max(ends_at, now) + KEPT_US), id)
  else
    redis.call('ZREM', due, id)
  end
end
for _, id in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', text(now), 'LIMIT', '0', PRUNED_PER_WRITE)) do
  pruned = math.max(pruned, tonumber(redis.call('ZSCORE', order, id) or 0))
  redis.call('HSET', values, PRUNED, text(pruned))
  redis.call('HDEL', values, id)
  redis.call('ZREM', order, id)
  redis.call('ZREM', due, id)
end
return {top}
