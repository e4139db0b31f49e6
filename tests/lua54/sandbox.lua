-- What a script can reach on Dragonfly. The differences from Redis are taken from Dragonfly's source.

local resp = require('resp')

-- The struct library cuts the fraction off what it packs, and unpacks every number as a float.
local struct = {}

function struct.pack(format, ...)
  local values = {...}
  for index, value in ipairs(values) do
    values[index] = math.type(value) == 'float' and math.floor(value) or value
  end
  return string.pack(format, table.unpack(values))
end

function struct.unpack(format, text, position)
  local values = {string.unpack(format:gsub('Bc0', 's1'), text, position)}
  for index = 1, #values - 1 do
    values[index] = math.type(values[index]) and values[index] + 0.0 or values[index]
  end
  return table.unpack(values)
end

local function with_scores_as_floats(words, reply)
  if words[1] == 'ZSCORE' and type(reply) == 'string' then
    return tonumber(reply) + 0.0
  end
  for _, word in ipairs(words) do
    for index = 2, word == 'WITHSCORES' and #reply or 0, 2 do
      reply[index] = tonumber(reply[index]) + 0.0
    end
  end
  return reply
end

local function declares(keys, words)
  local declared = {}
  for _, key in ipairs(keys) do
    declared[key] = true
  end
  local many = words[1] == 'MGET' or words[1] == 'EXISTS' or words[1] == 'DEL'
  for index = 2, many and #words or math.min(#words, 2) do
    if not declared[words[index]] then
      return false
    end
  end
  return true
end

-- Returns the scripts' globals. `ask` sends one command to the data's server, and returns its reply.
return function(ask)
  local globals = {struct = struct, unpack = table.unpack, redis = {}}
  for name in ('math string table type ipairs pairs next select tonumber tostring error pcall'):gmatch('%S+') do
    globals[name] = _G[name]
  end

  function globals.redis.pcall(...)
    local words = {...}
    for index, word in ipairs(words) do
      words[index] = resp.text(word)
    end
    if not declares(globals.KEYS, words) then
      return {err = 'ERR script tried accessing undeclared key'}
    end
    return with_scores_as_floats(words, ask(words))
  end

  function globals.redis.call(...)
    local reply = globals.redis.pcall(...)
    if type(reply) == 'table' and reply.err then
      error(reply)
    end
    return reply
  end

  return setmetatable(globals, {
    __index = function(_, name) error('the script read the unknown global ' .. name, 2) end,
    __newindex = function(_, name) error('the script made the global ' .. name, 2) end,
  })
end
