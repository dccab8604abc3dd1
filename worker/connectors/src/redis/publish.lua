-- Follows markers.lua. Runs some of a batch's commands, except those that its marker says have run.
-- KEYS[2]: the batch's rejections.
-- ARGV goes on with: the marker's field, the batch's position, the marker's suffix, the first command's
-- number, '1' if these are the last; then for each command its time to live or 0, its number of arguments,
-- and those arguments. Returns the rejections: numbers and reasons.
local rejections = KEYS[2]
local field, batch, suffix, number, is_last = unpack(ARGV, next_argument, next_argument + 4)
number = tonumber(number)
local marker_position, done_count = read_marker(field)
if marker_position > batch then return redis.call('HGETALL', rejections) end
done_count = marker_position == batch and done_count or 0
if done_count < number then return redis.error_reply('ERR part of a write is lost; it will be sent again') end

local function write_marker() redis.call('HSET', markers, field, batch .. ' ' .. done_count .. suffix) end
-- Only an error in the command itself is permanent, and any other is retried. All but WRONGTYPE have the
-- generic code ERR, so they are matched by their text.
local function is_permanent(reason)
  for _, fragment in ipairs({'WRONGTYPE', 'not an integer', 'overflow', 'not a valid float'}) do
    if string.find(reason, fragment, 1, true) then return true end
  end
  return false
end

-- If Redis is full or read-only, this fails before anything has been written.
write_marker()
local index = next_argument + 5
while index <= #ARGV do
  local ttl, last = ARGV[index], index + 1 + tonumber(ARGV[index + 1])
  if number >= done_count then
    local reply = redis.pcall(unpack(ARGV, index + 2, last))
    local reason = type(reply) == 'table' and reply.err
    if reason and not is_permanent(reason) then
      write_marker()
      return reply
    end
    done_count = number + 1
    if reason then
      redis.pcall('HSET', rejections, number, reason)
      redis.pcall('EXPIRE', rejections, 7 * 24 * 3600)
    elseif ttl ~= '0' then
      reply = redis.pcall('PEXPIRE', ARGV[index + 3], ttl)
      if type(reply) == 'table' and reply.err then
        write_marker()
        return reply
      end
    end
  end
  index, number = last + 1, number + 1
end
if is_last == '1' then done_count = COMPLETE end
write_marker()
return redis.call('HGETALL', rejections)
