-- Returns the value of each key: a string, a hash's names and values, or nothing. For any other type, 0.
local values = {}
for index, key in ipairs(KEYS) do
  local key_type = redis.call('TYPE', key).ok
  if key_type == 'hash' then
    values[index] = redis.call('HGETALL', key)
  elseif key_type == 'string' or key_type == 'none' then
    values[index] = redis.call('GET', key)
  else
    values[index] = 0
  end
end
return values
