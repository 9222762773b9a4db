package shared

import "github.com/redis/go-redis/v9"

// Times come from Redis, so the clocks of the processes need not agree.
const luaNow = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`

// perKey completes a script that defines run(key, ...) and the number of its common
// arguments, after which each key has equally many of its own. The reply has run's
// result or error for each key. If all fail, the reply is an error, so that the
// client sees one such as READONLY and reconnects.
func perKey(definitions string) *redis.Script {
	return redis.NewScript(luaNow + definitions + `
local width, replies, failed = (#ARGV - common) / #KEYS, {}, 0
for i, key in ipairs(KEYS) do
  local ok, reply = pcall(run, key, unpack(ARGV, common + (i - 1) * width + 1, common + i * width))
  if not ok then
    reply, failed = {err = type(reply) == 'table' and reply.err or reply}, failed + 1
  end
  replies[i] = reply
end
return failed < #KEYS and replies or replies[1]
`)
}

// readScript returns {locked, payload, due, fresh, stale, settles}, with the times
// in ms from now. It takes the lock unless the entry will do or another fill
// holds it. For a refresh, an entry that is due will not do.
var readScript = perKey(`
local common, stamp, token, lease, refresh, format = 5, ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1', ARGV[5]
local payloadField, dueField, freshField, staleField = 'payload' .. format, 'due' .. format, 'fresh' .. format, 'stale' .. format
local function run(key, reject, absent)
  local stamped, owner, held, settles, payload, due, fresh, stale = unpack(redis.call('HMGET', key,
    'stamp', 'owner', 'held', 'settles', payloadField, dueField, freshField, staleField))
  settles = (settles or now) - now
  if stamped and stamped ~= stamp then
    redis.call('DEL', key)
    payload, owner = false, false
  end
  if payload and payload ~= reject and tonumber(stale) > now and (payload == absent or string.sub(payload, 1, 1) ~= '-') then
    due, fresh, stale = due - now, fresh - now, stale - now
    if not refresh or due > 0 then return {0, payload, due, fresh, stale, settles} end
  else
    payload, due, fresh, stale = '', 0, 0, 0
  end
  if owner and owner ~= token and tonumber(held) > now then return {0, payload, due, fresh, stale, settles} end
  redis.call('HSET', key, 'stamp', stamp, 'owner', token, 'held', now + lease)
  redis.call('PEXPIRE', key, math.max(lease, stamped and redis.call('PTTL', key) or settles))
  return {1, payload, due, fresh, stale, settles}
end`)

// unlockScript releases a lock and stores the payload, if there is one. It does
// nothing, and returns 0, unless the token still owns the lock. It drops the
// expired entries of all formats, and has the hash expire with the last of the rest.
var unlockScript = perKey(`
local common, format = 1, ARGV[1]
local payloadField, dueField, freshField, staleField = 'payload' .. format, 'due' .. format, 'fresh' .. format, 'stale' .. format
local function run(key, token, payload, due, fresh, stale)
  local owner, settles = unpack(redis.call('HMGET', key, 'owner', 'settles'))
  if owner ~= token then return 0 end
  redis.call('HDEL', key, 'owner', 'held')
  local last, known = tonumber(settles or 0), settles and 2 or 1
  if payload ~= '' then
    redis.call('HSET', key, payloadField, payload, dueField, now + due, freshField, now + fresh, staleField, now + stale)
    last, known = math.max(last, now + stale), known + 4
  end
  if redis.call('HLEN', key) > known then
    for _, field in ipairs(redis.call('HKEYS', key)) do
      local other = string.match(field, '^stale(.*)')
      if other then
        local ends = tonumber(redis.call('HGET', key, field))
        last = math.max(last, ends)
        if ends <= now then redis.call('HDEL', key, field, 'payload' .. other, 'due' .. other, 'fresh' .. other) end
      end
    end
  end
  redis.call('PEXPIRE', key, math.max(0, last - now))
  return 1
end`)

// deleteScript deletes hashes, and notes when the database's replicas will have
// the change. A full Redis lets a script write once it has run DEL. COPY halves
// the calls, but Redis before 6.2 lacks it.
const deleteScript = luaNow + `
redis.call('DEL', unpack(KEYS))
for i, key in ipairs(KEYS) do
  if i == 1 or redis.pcall('COPY', KEYS[1], key) ~= 1 then
    redis.call('HSET', key, 'settles', now + ARGV[1])
    redis.call('PEXPIRE', key, ARGV[1])
  end
end
return 1
`
