std = 'lua51'

-- The build joins common.lua, limits.lua and a script, so the locals of each are those of the next.
files['src/store/redis'] = {read_globals = {'redis', 'struct', 'KEYS', 'ARGV'}}
local common = {'call', 'pcall_redis', 'pack', 'unpack_from', 'floor', 'byte', 'BUCKET', 'BUCKET_FORMAT',
  'BUCKET_SIZE', 'WINDOW', 'COUNTER', 'PAIR_FORMAT', 'PAIR_SIZE', 'MARK', 'LOG', 'SUMMARY_FORMAT', 'SLOTS', 'HELD',
  'BLOCK', 'HOLD', 'CELL', 'ENTRY_FORMAT', 'ENTRY_SIZE', 'TOTAL_WRAP', 'LATEST_US', 'LARGEST_COUNT',
  'multiply_divide', 'window_start', 'ttl_text'}
local script = {
  read_globals = {'ABSENT', 'DAMAGED', 'WRITE_REFUSED', 'request', 'shape_count', 'now', 'clock_us', 'ttl_base',
    'read_limit', 'hold_member', (unpack or table.unpack)(common)},
  globals = {'position', 'values', 'last_error'},
}
files['src/store/redis/common.lua'] = {ignore = {'211'}}
files['src/store/redis/limits.lua'] = {read_globals = common, ignore = {'211'}}
files['src/store/redis/decide.lua'] = script
files['src/store/redis/amend.lua'] = script
