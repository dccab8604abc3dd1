-- Drops a journal's records below a committed position. Any run may, since a commit is final.
-- KEYS: the index, the journal.  ARGV: id, journal, position.
local index, journal = unpack(KEYS)
local stored = redis.call('HMGET', index, 'id', ARGV[2])
local count = stored[1] == ARGV[1] and stored[2] and tonumber(ARGV[3]) - tonumber(stored[2]) or 0
-- A journal that ends before the position has lost records, which the spout must still detect.
if count > 0 and count <= redis.call('LLEN', journal) then
  redis.call('LTRIM', journal, count, -1)
  redis.call('HSET', index, ARGV[2], ARGV[3])
end
