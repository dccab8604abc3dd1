-- Acquires the journals for a run.
-- KEYS: the list, the index.  ARGV: lineage, token, the topology's creation time, a new id, a journal.
-- Returns the index's id and the journals' numbers, or nothing if a newer run owns them.
local list, index = KEYS[1], KEYS[2]
local lineage, token, created, new_id, journal = unpack(ARGV)
local stored = redis.call('HMGET', index, 'lineage', 'token', 'created', 'id')
local id = stored[4]
if stored[1] == lineage then
  if tonumber(stored[2]) > tonumber(token) then return false end
elseif stored[1] and tonumber(stored[3]) > tonumber(created) then
  return false
else
  id = new_id
end
-- A full Redis lets a script write only if its first write cannot need memory. This one does
-- nothing, and lets the spout start on the backlog that has filled Redis.
redis.call('LTRIM', list, 0, -1)
redis.call('HSET', index, 'lineage', lineage, 'token', token, 'created', created, 'id', id)
redis.call('HSETNX', index, journal, 0)
local journals = {}
for _, field in ipairs(redis.call('HKEYS', index)) do
  journals[#journals + 1] = tonumber(field)
end
return {id, journals}
