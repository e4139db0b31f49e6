-- The record that shows a hold to be open, so that it is settled once. `window_us` is the hold's length.

local LETTER = 109 -- 'm', opened_at, commit token or 0, until_us
local record = {}

---@param hold Limit
---@param index integer
---@return number?, string|integer
function record.examine(hold, index)
  local value = values[index]
  local at, _, until_us = read_triple(value, LETTER)
  if not at then
    return nil, DAMAGED
  end
  hold.at = at
  return at < until_us and 0 or 1, value or ABSENT
end

---@param hold Limit
---@return string, number
function record.charge(hold)
  local until_us = hold.at + hold.window_us
  return pack(TRIPLE_FORMAT, LETTER, hold.at, hold.commit_token or 0, until_us), until_us - ttl_base
end

---@param index integer
---@return integer?, integer When the hold was opened, if it is still open; and its commit token, or 0.
function record.find(index)
  local _, token, until_us, opened_at = read_triple(values[index], LETTER)
  token = token or 0
  return opened_at and token == 0 and now < until_us and opened_at or nil, token
end

return record
