-- The usual token bucket in Redis: a hash a subject, and a script call a request.
-- Arguments: the capacity, and the tokens gained a millisecond.
-- luacheck: std lua51, read globals redis KEYS ARGV

local capacity, rate = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local state = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens = math.min(capacity, (tonumber(state[1]) or capacity) + (now - (tonumber(state[2]) or now)) * rate)
if tokens < 1 then
  return {0, 0}
end

tokens = tokens - 1
redis.call('HSET', KEYS[1], 'tokens', tokens, 'at', now)
redis.call('PEXPIRE', KEYS[1], math.ceil((capacity - tokens) / rate))
return {1, math.floor(tokens)}
