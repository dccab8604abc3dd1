-- Describes the stream KEYS[1], and its entry with the id ARGV[1]. Returns nothing if there is no stream.
-- Otherwise: its length, its last generated id, how many entries it has had and the greatest id that XDEL
-- has deleted (neither before Redis 7), the id and a digest of its first entry, and a digest of that entry.
if redis.call('EXISTS', KEYS[1]) == 0 then return false end
local reply, info = redis.call('XINFO', 'STREAM', KEYS[1]), {}
for index = 1, #reply, 2 do info[reply[index]] = reply[index + 1] end
local function digest(entry)
  return entry and redis.sha1hex(entry[1] .. table.concat(entry[2], '\0')) or false
end
local first = info['first-entry']
return {
  info['length'], info['last-generated-id'], info['entries-added'] or false, info['max-deleted-entry-id'] or false,
  first and first[1], digest(first), digest(redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])[1]),
}
