package shared

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// Times come from Redis, so the clocks of the processes need not agree.
const luaNow = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`

// readScript returns {locked, payload, fresh ms, stale ms}. It takes the lock
// unless the entry will do or another fill holds it. A margin below zero takes
// any entry; otherwise a value must stay fresh for longer than that.
var readScript = redis.NewScript(luaNow + `
local key, stamp, token, lease, margin, reject = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
local stamped, payload, fresh, stale, owner, held = unpack(redis.call('HMGET', key, 'stamp', 'payload', 'fresh', 'stale', 'owner', 'held'))
if stamped and stamped ~= stamp then
  redis.call('DEL', key)
  payload, owner = false, false
end
if payload and payload ~= reject and tonumber(stale) > now then
  fresh, stale = fresh - now, stale - now
  if margin < 0 or fresh > margin or payload == '-' then return {0, payload, fresh, stale} end
else
  payload, fresh, stale = '', 0, 0
end
if owner and owner ~= token and tonumber(held) > now then return {0, payload, fresh, stale} end
redis.call('HSET', key, 'stamp', stamp, 'owner', token, 'held', now + lease)
redis.call('PEXPIRE', key, math.max(lease, stale))
return {1, payload, fresh, stale}
`)

// unlockScript releases a lock and stores the payload, if there is one. It does
// nothing, and returns 0, unless the token still owns the lock.
var unlockScript = redis.NewScript(luaNow + `
local key, token, payload, fresh, stale = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
if redis.call('HGET', key, 'owner') ~= token then return 0 end
redis.call('HDEL', key, 'owner', 'held')
if payload ~= '' then
  redis.call('HSET', key, 'payload', payload, 'fresh', now + fresh, 'stale', now + stale)
  redis.call('PEXPIRE', key, stale)
elseif redis.call('HEXISTS', key, 'payload') == 0 then
  redis.call('DEL', key)
end
return 1
`)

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
