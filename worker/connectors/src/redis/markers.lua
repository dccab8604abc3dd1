-- The commit markers of a sink, in the hash KEYS[1]. Each is `POSITION COUNT [TIME]`: a batch, how many
-- of its commands have run, and when. The field `pruned` has the latest position that was deleted.
-- ARGV starts with the number of acknowledged batches, then each one's field and position.
local markers, COMPLETE = KEYS[1], 2147483647

local function read_marker(field)
  local position, count, time = string.match(redis.call('HGET', markers, field) or ' 0', '^(%S*) (%d+) ?(%d*)$')
  return position, tonumber(count), tonumber(time)
end

local next_argument = 2 + 2 * tonumber(ARGV[1])
for index = 2, next_argument - 1, 2 do
  local expected, position, count = ARGV[index + 1], read_marker(ARGV[index])
  if position == '' then position, count = redis.call('HGET', markers, 'pruned') or '', COMPLETE end
  -- Redis has lost an acknowledged write.
  if position < expected or (position == expected and count < COMPLETE) then return false end
end
