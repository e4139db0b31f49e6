-- The usual sliding log in Redis: a sorted set a subject, with a unique member a request.
-- Arguments: the limit, and the window in milliseconds.
-- luacheck: std lua51, read globals redis KEYS ARGV

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - ARGV[2])
local count = redis.call('ZCARD', KEYS[1])
if count >= tonumber(ARGV[1]) then
  return 0
end

redis.call('ZADD', KEYS[1], now, string.format('%d-%d', now, count))
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1
