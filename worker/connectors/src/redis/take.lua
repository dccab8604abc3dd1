-- Reads a journal from a position. At its end, moves records from the list into it first.
-- KEYS: the list, the index, the journal.  ARGV: id, token, journal, position, '1' to move.
-- Returns the first record's position, whether it stopped at its limits, and the records; or
-- nothing if the index is not as this run left it.
local MAX_RECORDS, MAX_BYTES = 4000, 256 * 1024
local list, index, journal = unpack(KEYS)
local stored = redis.call('HMGET', index, 'id', 'token', ARGV[3])
if stored[1] ~= ARGV[1] or stored[2] ~= ARGV[2] or not stored[3] then return false end
local base, length = tonumber(stored[3]), redis.call('LLEN', journal)
local skip = math.min(math.max(tonumber(ARGV[4]) - base, 0), length)
-- The journal does not have the position. Nothing is moved, so that it stays so.
if base + skip ~= tonumber(ARGV[4]) then return {base + skip, 0, {}} end
local is_moving = skip == length and ARGV[5] == '1'
-- A script is not undone by an error, so check that the push is permitted before the pop.
local function may_push()
  if redis.acl_check_cmd then return redis.acl_check_cmd('RPUSH', journal, '') end
  -- Redis 6.2 has no acl_check_cmd. The index is not a list, so this always fails, and the error says why.
  return not string.find(redis.pcall('RPUSH', index, '').err, 'The user executing', 1, true)
end
if is_moving and not may_push() then
  return redis.error_reply('NOPERM this user may not run RPUSH on ' .. journal)
end

-- Sizes are unknown until records are read, so the steps start small.
local records, bytes, step = {}, 0, 2
while #records < MAX_RECORDS and bytes < MAX_BYTES do
  local chunk
  if is_moving then
    chunk = redis.call('RPOP', list, step) or {}
    if #chunk > 0 then redis.call('RPUSH', journal, unpack(chunk)) end
  else
    chunk = redis.call('LRANGE', journal, skip + #records, skip + #records + step - 1)
  end
  for _, record in ipairs(chunk) do
    records[#records + 1] = record
    bytes = bytes + #record
  end
  if #chunk < step then return {base + skip, 0, records} end
  step = math.min(2 * step, 64)
end
return {base + skip, 1, records}
