std = 'lua51'

-- The build puts common.lua in front of the other two scripts, so its locals are theirs.
files['src/store/redis'] = {read_globals = {'redis', 'struct', 'KEYS', 'ARGV'}}
files['src/store/redis/common.lua'] = {ignore = {'211'}}
local common = {'call', 'pcall_redis', 'pack', 'unpack_from', 'floor', 'byte', 'BUCKET', 'BUCKET_FORMAT',
  'BUCKET_SIZE', 'WINDOW', 'COUNTER', 'PAIR_FORMAT', 'PAIR_SIZE', 'LOG', 'ENTRY_FORMAT', 'ENTRY_SIZE', 'TOTAL_WRAP',
  'LATEST_US', 'LARGEST_COUNT', 'multiply_divide', 'window_start', 'ttl_text'}
files['src/store/redis/decide.lua'] = {read_globals = common}
files['src/store/redis/refund.lua'] = {read_globals = common}
