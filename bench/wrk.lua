-- Sends forward-auth requests, or JSON checks if the path is /v1/check, for random subjects.
-- Ends with a line of JSON.
-- Arguments: the number of subjects, a seed, and optionally the status that every answer must have.
-- luacheck: std luajit, read globals wrk, globals setup init request response done unexpected

local before, after, subjects
local threads = {}
unexpected = 0

---@param thread userdata
function setup(thread)
  threads[#threads + 1] = thread
end

---@param args string[]
function init(args)
  subjects = tonumber(args[1])
  math.randomseed(tonumber(args[2]))
  local placeholder = 'SUBJECT_HERE' -- As long as a subject, for Content-Length.
  local check = wrk.format('POST', nil, {['Host'] = wrk.headers['Host'], ['Content-Type'] = 'application/json'},
    '{"policies":["api"],"attributes":{"tenant":"' .. placeholder .. '"}}')
  local auth = wrk.format('GET', nil, {
    ['Host'] = wrk.headers['Host'],
    ['X-Forwarded-Method'] = 'GET',
    ['X-Forwarded-Uri'] = '/v1/items',
    ['X-Forwarded-For'] = '203.0.113.7',
    ['X-Tenant'] = placeholder,
  })
  before, after = (wrk.path == '/v1/check' and check or auth):match('^(.*)' .. placeholder .. '(.*)$')

  -- Defined only on demand: with it, wrk builds a table of every answer's headers.
  local expected = tonumber(args[3])
  if expected then
    ---@param status integer
    function response(status)
      if status ~= expected then
        unexpected = unexpected + 1
      end
    end
  end
end

---Subjects have twelve digits, as redis-benchmark's do.
---@return string
function request()
  return string.format('%s%012d%s', before, math.random(subjects) - 1, after)
end

---@param summary {requests: integer, duration: integer, errors: table<string, integer>}
---@param latency userdata
function done(summary, latency)
  local errors, unexpected_in_all = summary.errors, 0
  for _, thread in ipairs(threads) do
    unexpected_in_all = unexpected_in_all + thread:get('unexpected')
  end
  print(string.format(
    '{"requests": %d, "seconds": %f, "p99_ms": %f, "refused": %d, "unexpected": %d, "socket_errors": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, errors.status, unexpected_in_all,
    errors.connect + errors.read + errors.write + errors.timeout))
end
