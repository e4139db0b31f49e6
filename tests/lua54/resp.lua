-- RESP2, to and from the Lua values that a script sees.

local resp = {}

-- Returns nil once the other side has gone.
function resp.read(connection)
  local line = connection:receive('*l')
  if not line then
    return nil
  end
  local kind, rest = line:sub(1, 1), line:sub(2)
  if kind == '+' or kind == '-' then
    return {[kind == '+' and 'ok' or 'err'] = rest}
  end
  local number = tonumber(rest)
  if kind == ':' then
    return number
  elseif number < 0 then
    return false
  elseif kind == '$' then
    local text = connection:receive(number + 2)
    return text and text:sub(1, -3)
  end
  local items = {}
  for index = 1, number do
    items[index] = resp.read(connection)
    if items[index] == nil then
      return nil
    end
  end
  return items
end

-- Dragonfly writes a float as text, where Redis would cut it to an integer.
function resp.text(value)
  return math.type(value) == 'float' and string.format('%.17g', value) or tostring(value)
end

function resp.encode(value)
  if not value then
    return '$-1\r\n'
  elseif math.type(value) == 'integer' then
    return ':' .. value .. '\r\n'
  elseif type(value) ~= 'table' then
    local text = resp.text(value)
    return '$' .. #text .. '\r\n' .. text .. '\r\n'
  elseif value.err or value.ok then
    return (value.err and '-' .. value.err:gsub('[\r\n]', ' ') or '+' .. value.ok) .. '\r\n'
  end
  local items = {}
  for index, item in ipairs(value) do
    items[index] = resp.encode(item)
  end
  return '*' .. #items .. '\r\n' .. table.concat(items)
end

return resp
