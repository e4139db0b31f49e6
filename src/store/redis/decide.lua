-- Decides a batch of checks, each all or nothing. call.cpp writes the request and reads the reply.
--
-- KEYS     the string keys, then the others
-- ARGV[1]  a header; the shapes, each a set of limits with their numbers; then the steps, each a shape,
--          a repeat count and one key index for each of its limits
-- Reply    Redis's time; for each step, how many repeats it admitted and the states that it read first;
--          and the last error, if any. Past the deadline, the time alone.
--
-- This only judges and writes. The caller works out every wait from the states.

local CHARGES, PEEKS, FOLLOWS = 0, 1, 2 -- A shape's mode. A follower is charged only if the last leader was.

local shapes = {}
for shape_index = 1, shape_count do
  local mode, limit_count = byte(request, position, position + 1)
  position = position + 2
  local shape = {mode = mode, blocks = false, lone_bucket = false}
  for limit_index = 1, limit_count do
    local limit = read_limit()
    if limit.kind == HELD then
      limit.previous = shape[limit_index - 1]
    elseif limit.kind == BLOCK and limit_index > 2 then
      shape.blocks = true
    end
    shape[limit_index] = limit
  end
  local first = shape[1]
  shape.lone_bucket = mode == CHARGES and limit_count == 1 and first.kind == BUCKET and first.x1 == 0
    and not first.peeks
  shapes[shape_index] = shape
end

---For a check that was refused. A limit that blocks is followed by its open holds and its block.
---@param shape Limit[]
local function start_blocks(shape)
  for _, limit in ipairs(shape) do
    if limit.cost > limit.capacity then
      return
    end
  end
  for index = 3, #shape do
    local limit, held, block = shape[index - 2], shape[index - 1], shape[index]
    if block.kind == BLOCK and not limit.peeks and block.at >= block.b and limit.spare + held.a < limit.cost then
      local offences = math.min((block.at < block.b + block.window_us and block.a or 0) + 1, #block.steps)
      local ends_at = block.at + block.steps[offences]
      local value = pack(PAIR_FORMAT, MARK, block.at, offences, ends_at)
      if not pcall_redis('SETEX', KEYS[block.index], ttl_text(ends_at + block.window_us - ttl_base), value).err then
        values[block.index] = value
      end
    end
  end
end

local out, size = {}, 0
local statuses = {[0] = '\0', '\1'}
local leader_charged, repeats_left = false, nil
local request_size = #request

---Admits a run of steps that each charge one token bucket once: the commonest check, where calls and tables
---would cost as much as the commands. It stops at the first step that is anything else, or is refused.
---@param shape_index integer
---@param limit Limit
local function admit_buckets(shape_index, limit)
  local cost, count, window_us, most = limit.cost, limit.count, limit.window_us, limit.capacity - limit.cost
  local keys, known, at, at_size, time = KEYS, values, position, size, now
  while true do
    local step_shape, repeats, index = byte(request, at, at + 2)
    if step_shape ~= shape_index or repeats ~= 1 then
      break
    end
    local value, whole, part = known[index], 0, 0
    if value then
      if #value ~= BUCKET_SIZE then
        break
      end
      local letter, since, drain
      letter, since, whole, part, drain = unpack_from(BUCKET_FORMAT, value)
      local drained = (time - since) * count
      if letter ~= BUCKET or drain ~= count or drained < 0 or drained >= 2 ^ 52 or part >= window_us
        or whole > most then
        break
      end
      local rest = drained % window_us
      whole, part = whole - (drained - rest) / window_us, part - rest
      if part < 0 then
        whole, part = whole - 1, part + window_us
      end
      if whole < 0 then
        whole, part = 0, 0
      end
    end
    if whole >= most then
      break
    end
    local charged = pack(BUCKET_FORMAT, BUCKET, time, whole + cost, part, count)
    local ttl = ttl_text(time - ttl_base + ((whole + cost) * window_us + part) / count)
    if pcall_redis('SETEX', keys[index], ttl, charged).err then
      break
    end
    known[index], out[at_size + 1], out[at_size + 2] = charged, '\1', value or ABSENT
    at, at_size = at + 3, at_size + 2
  end
  leader_charged, position, size = leader_charged or at > position, at, at_size
end

while position <= request_size do
  local shape_index, repeats, index = byte(request, position, position + 2)
  local shape = shapes[shape_index]
  if shape.lone_bucket and repeats == 1 then
    admit_buckets(shape_index, shape[1])
    shape_index, repeats, index = byte(request, position, position + 2)
    if not shape_index then
      break
    end
    shape = shapes[shape_index]
  end
  local limit_count, mode = #shape, shape.mode
  repeats = repeats_left or repeats
  local admitted = (mode == PEEKS or (mode == FOLLOWS and not leader_charged)) and 0 or repeats
  local status_at, failure = size + 1, nil
  size = status_at

  for limit_index = 1, limit_count do
    local limit = shape[limit_index]
    if limit_index > 1 then
      index = byte(request, position + 1 + limit_index)
    end
    local room, state = limit.examine(limit, index)
    if not room then
      failure = state
      if state == DAMAGED then
        last_error = KEYS[index]
      end
      break
    end
    if room < admitted then
      admitted = room < 1 and 0 or room - room % 1
    end
    limit.index, size = index, size + 1
    out[size] = state
  end

  if admitted > 0 and not failure then
    for limit_index = 1, limit_count do
      local limit = shape[limit_index]
      local reply
      if limit.charge then
        local value, span_us = limit.charge(limit, admitted * limit.cost)
        reply = pcall_redis('SETEX', KEYS[limit.index], ttl_text(span_us), value)
        if not reply.err then
          values[limit.index], reply = value, nil
        end
      elseif limit.write then
        reply = limit.write(limit, KEYS[limit.index], admitted * limit.cost)
      end
      if reply and type(reply) == 'table' and reply.err then
        failure, last_error = WRITE_REFUSED, reply.err
        break
      end
    end
  elseif shape.blocks and mode ~= PEEKS and not failure then
    start_blocks(shape)
  end

  if failure then
    size, admitted = status_at, 0
  end
  out[status_at] = statuses[failure or admitted] or string.char(failure or admitted)
  if mode ~= FOLLOWS then
    leader_charged = admitted > 0
  end
  -- The repeats that did not fit go round once more, for the states that refuse them.
  if admitted > 0 and admitted < repeats then
    repeats_left = repeats - admitted
  else
    position, repeats_left = position + 2 + limit_count, nil
  end
end

return {clock_us, table.concat(out, '', 1, size), last_error}
