-- Listens on the socket arg[1], runs scripts itself, and passes every other command to the Redis at arg[2].
-- One command runs at a time, so a script is atomic.

local socket, unix = require('socket'), require('socket.unix')
local resp, sandbox = require('resp'), require('sandbox')

local data = unix.stream()
while not data:connect(arg[2]) do
  data:close()
  socket.sleep(0.005)
  data = unix.stream()
end

local function ask(words)
  assert(data:send(resp.encode(words)))
  local reply = resp.read(data)
  assert(reply ~= nil, 'Redis has gone')
  return reply
end

local globals, scripts = sandbox(ask), {}

local function run_script(words)
  local script, last_key = scripts[words[2]], 3 + tonumber(words[3])
  if not script then
    return {err = 'NOSCRIPT No matching script.'}
  end
  rawset(globals, 'KEYS', table.move(words, 4, last_key, 1, {}))
  rawset(globals, 'ARGV', table.move(words, last_key + 1, #words, 1, {}))
  local succeeded, result = pcall(script)
  return (succeeded or type(result) == 'table') and result or {err = 'ERR ' .. tostring(result)}
end

local function answer(words)
  local command = words[1]:upper()
  if command == 'EVALSHA' then
    return run_script(words)
  elseif command == 'EVAL' then
    return {err = 'ERR this server runs only scripts that were loaded'}
  end
  local reply = ask(words)
  if command == 'SCRIPT' and words[2]:upper() == 'LOAD' then
    scripts[reply] = assert(load(words[3], '=script', 't', globals))
  elseif command == 'SCRIPT' and words[2]:upper() == 'FLUSH' then
    scripts = {}
  end
  return reply
end

local listener = unix.stream()
assert(listener:bind(arg[1]))
assert(listener:listen())
local open = {listener}
while true do
  local ready = socket.select(open)
  for index = #open, 1, -1 do
    local connection = open[index]
    if connection == listener and ready[listener] then
      open[#open + 1] = listener:accept()
    elseif ready[connection] then
      local words = resp.read(connection)
      if not (words and connection:send(resp.encode(answer(words)))) then
        table.remove(open, index):close()
      end
    end
  end
end
