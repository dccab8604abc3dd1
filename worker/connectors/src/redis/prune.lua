-- Follows markers.lua. Deletes the markers that are before a position and older than a time.
local before, cutoff = ARGV[next_argument], tonumber(ARGV[next_argument + 1])
local pruned = redis.call('HGET', markers, 'pruned') or ''
for _, field in ipairs(redis.call('HKEYS', markers)) do
  if field ~= 'pruned' then
    local position, _, time = read_marker(field)
    if position < before and time and time < cutoff then
      if position > pruned then pruned = position end
      redis.call('HSET', markers, 'pruned', pruned)
      redis.call('HDEL', markers, field)
    end
  end
end
return true
