// Each operation is one script, sent whole with EVAL. EVALSHA would need a second try once Redis has forgotten
// the script, and that try would overtake later commands. All times are Redis's, so replicas' clocks may differ.

export function evaluate(script: string, keys: string[], args: (string | number)[]): string[] {
  return ['EVAL', script, String(keys.length), ...keys, ...args.map(String)];
}

/** In microseconds. */
const NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]`;

/** KEYS: record, index. ARGV: the record's key in the index, ttl. */
const RENEW = `${NOW}
redis.call('PEXPIRE', KEYS[1], ARGV[2])
redis.call('ZADD', KEYS[2], now + ARGV[2] * 1000, ARGV[1])
if redis.call('PTTL', KEYS[2]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[2], ARGV[2]) end`;

export const GET = `
local found = redis.call('HGETALL', KEYS[1])
if #found == 0 then return found end${RENEW}
return found`;

/** Further ARGV: max, the start of the table's keys, then names and values. */
export const CREATE = `
local found = redis.call('HGETALL', KEYS[1])
if #found == 0 then
  for i = 5, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end${RENEW}
if #found > 0 then return found end
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
for _ = ARGV[3] + 1, redis.call('ZCARD', KEYS[2]) do
  redis.call('DEL', ARGV[4] .. redis.call('ZPOPMIN', KEYS[2])[1])
end
return found`;

/** Further ARGV: how many fields to remove, their names, then names and values. */
export const UPDATE = `
if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
for i = 4 + ARGV[3], #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
for i = 4, 3 + ARGV[3] do redis.call('HDEL', KEYS[1], ARGV[i]) end${RENEW}
return 1`;

export const DELETE = `
redis.call('DEL', KEYS[1])
redis.call('ZREM', KEYS[2], ARGV[1])`;

/** KEYS: index. */
export const SIZE = `${NOW}
return redis.call('ZCOUNT', KEYS[1], now, '+inf')`;

/** KEYS: counter. ARGV: limit, window. */
export const CONSUME = `
local uses = redis.call('INCR', KEYS[1])
if uses == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
if uses <= tonumber(ARGV[1]) then return 0 end
return math.max(1, redis.call('PTTL', KEYS[1]))`;

/** KEYS: feed. ARGV: channel, text, ttl, most entries, most bytes, a number that the feed has reached. */
export const APPEND = `${NOW}
local state = redis.call('HMGET', KEYS[1], 'first', 'last', 'bytes')
if state[2] and tonumber(state[2]) < tonumber(ARGV[6]) then
  redis.call('DEL', KEYS[1])
  state = {}
end
local last = (state[2] or math.max(math.floor(now / 1000), ARGV[6])) + 1
local first = tonumber(state[1] or last)
local bytes = (state[3] or 0) + #ARGV[2]
redis.call('HSET', KEYS[1], last, ARGV[2])
while first <= last and (last - first >= tonumber(ARGV[4]) or bytes > tonumber(ARGV[5])) do
  bytes = bytes - redis.call('HSTRLEN', KEYS[1], first)
  redis.call('HDEL', KEYS[1], first)
  first = first + 1
end
redis.call('HSET', KEYS[1], 'first', first, 'last', last, 'bytes', bytes)
redis.call('PEXPIRE', KEYS[1], ARGV[3])
redis.call('PUBLISH', ARGV[1], string.format('%.0f ', last) .. ARGV[2])
return last`;

/** KEYS: feed. ARGV: after. Returns pairs of number and text. */
export const SINCE = `
local state = redis.call('HMGET', KEYS[1], 'first', 'last')
local entries = {}
if not state[1] then return entries end
for seq = math.max(state[1], ARGV[1] + 1), tonumber(state[2]) do
  entries[#entries + 1] = {seq, redis.call('HGET', KEYS[1], seq)}
end
return entries`;

/** Changes nothing, and fails on a replica, in a cluster, and for a user who may not use the prefix. */
export const PROBE = `
redis.call('DEL', KEYS[1], KEYS[2])
redis.call('PUBLISH', KEYS[1], '')`;
