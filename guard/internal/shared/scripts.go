package shared

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// Times come from Redis, so the clocks of the processes need not agree.
const luaNow = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`

// readScript returns {locked, payload, due, fresh, stale, settles}, with the times
// in ms from now. It takes the lock unless the entry will do or another fill
// holds it. For a refresh, an entry that is due will not do.
var readScript = redis.NewScript(luaNow + `
local key, stamp, token, lease, refresh, reject, absent, format = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1', ARGV[5], ARGV[6], ARGV[7]
local stamped, owner, held, settles, payload, due, fresh, stale = unpack(redis.call('HMGET', key,
  'stamp', 'owner', 'held', 'settles', 'payload' .. format, 'due' .. format, 'fresh' .. format, 'stale' .. format))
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
redis.call('PEXPIRE', key, math.max(lease, redis.call('PTTL', key)))
return {1, payload, due, fresh, stale, settles}
`)

// unlockScript releases a lock and stores the payload, if there is one. It does
// nothing, and returns 0, unless the token still owns the lock. It drops the
// expired entries of all formats, and has the hash expire with the last of the rest.
var unlockScript = redis.NewScript(luaNow + `
local key, token, payload, format, due, fresh, stale = KEYS[1], unpack(ARGV)
local owner, settles = unpack(redis.call('HMGET', key, 'owner', 'settles'))
if owner ~= token then return 0 end
redis.call('HDEL', key, 'owner', 'held')
local last, known = tonumber(settles or 0), settles and 2 or 1
if payload ~= '' then
  redis.call('HSET', key, 'payload' .. format, payload, 'due' .. format, now + due, 'fresh' .. format, now + fresh, 'stale' .. format, now + stale)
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
`)

// deleteScript deletes a hash, and notes when the database's replicas will have the change.
const deleteScript = luaNow + `
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'settles', now + ARGV[1])
return redis.call('PEXPIRE', KEYS[1], ARGV[1])
`

// deleting returns a pipeline with a command per key, since keys differ in their slots.
func deleting(ctx context.Context, client redis.Cmdable, keys []string, replicaLag time.Duration) redis.Pipeliner {
	pipe := client.Pipeline()
	for _, key := range keys {
		if replicaLag > 0 {
			pipe.Eval(ctx, deleteScript, []string{key}, milliseconds(replicaLag))
		} else {
			pipe.Del(ctx, key)
		}
	}
	return pipe
}

// An invocation is a script's key and arguments.
type invocation struct {
	key  string
	args []any
}

// evaluate runs a script for each invocation in one round trip, or in two where
// a server has yet to see the script. Each command holds its own error.
func evaluate(ctx context.Context, client redis.Cmdable, script *redis.Script, calls []invocation) []*redis.Cmd {
	cmds := make([]*redis.Cmd, len(calls))
	pipe := client.Pipeline()
	for i, call := range calls {
		cmds[i] = script.EvalSha(ctx, pipe, []string{call.key}, call.args...)
	}
	if _, err := pipe.Exec(ctx); err == nil {
		return cmds
	}
	for i, call := range calls {
		if redis.HasErrorPrefix(cmds[i].Err(), "NOSCRIPT") {
			cmds[i] = script.Eval(ctx, pipe, []string{call.key}, call.args...)
		}
	}
	_, _ = pipe.Exec(ctx)
	return cmds
}
