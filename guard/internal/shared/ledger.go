package shared

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A record is what is known about one node of a ring. Both numbers only grow,
// so copies merge by their maximum, in any order.
type record struct {
	epoch int64 // entries count only if they were stamped with it
	ban   int64 // epochs up to this one may have missed an invalidation; roughly the Unix ms of the ban
}

func (r record) banned() bool { return r.ban >= r.epoch }

func (r record) merge(other record) record {
	return record{max(r.epoch, other.epoch), max(r.ban, other.ban)}
}

// A ledger is one node's copy of the records of all nodes. It is a hash, at
// guard:<name>/ring, with the fields self, seen, epoch:<id> and ban:<id>. A node
// that loses it gets a new id, which no entry is stamped with.
type ledger struct {
	client  *redis.Client
	self    string
	idle    time.Duration // since any process last synchronized the node
	records map[string]record
}

const readLedgerScript = luaNow + `
if redis.call('HSETNX', KEYS[1], 'self', ARGV[1]) == 1 then
  redis.call('HSET', KEYS[1], 'seen', now, 'epoch:' .. ARGV[1], 1)
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
local fields = redis.call('HGETALL', KEYS[1])
table.insert(fields, 'idle')
table.insert(fields, tostring(now - redis.call('HGET', KEYS[1], 'seen')))
return fields
`

// writeLedgerScript raises each field to its number, and deletes it for -1.
var writeLedgerScript = redis.NewScript(luaNow + `
if redis.call('HGET', KEYS[1], 'self') ~= ARGV[1] then return redis.error_reply('ERR the node was emptied') end
if ARGV[2] == '1' then redis.call('HSET', KEYS[1], 'seen', now) end
redis.call('PEXPIRE', KEYS[1], ARGV[3])
for i = 4, #ARGV, 2 do
  local number = tonumber(ARGV[i + 1])
  if number < 0 then
    redis.call('HDEL', KEYS[1], ARGV[i])
  elseif number > tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or 0) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
  end
end
return 1
`)

// readLedger runs pipe, a pipeline of client, and then reads that node's ledger.
func readLedger(ctx context.Context, client *redis.Client, pipe redis.Pipeliner, key string, keep time.Duration) (*ledger, error) {
	cmd := pipe.Eval(ctx, readLedgerScript, []string{key}, rand.Text()[:13], milliseconds(keep))
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	fields, err := cmd.StringSlice()
	if err != nil {
		return nil, err
	}
	l := &ledger{client: client, records: map[string]record{}}
	for ; len(fields) >= 2; fields = fields[2:] {
		kind, id, _ := strings.Cut(fields[0], ":")
		if kind == "self" {
			l.self = fields[1]
			continue
		}
		number, err := strconv.ParseInt(fields[1], 10, 64)
		if err != nil {
			return nil, err
		}
		switch kind {
		case "idle":
			l.idle = time.Duration(number) * time.Millisecond
		case "epoch":
			l.records[id] = l.records[id].merge(record{epoch: number})
		case "ban":
			l.records[id] = l.records[id].merge(record{ban: number})
		}
	}
	return l, nil
}

// write brings the node's copy up to records. It has no round trip to make
// unless something differs or the node is to be marked as seen.
func (l *ledger) write(ctx context.Context, key string, keep time.Duration, records map[string]record, seen bool) error {
	var changes []any
	for id, r := range records {
		if r != l.records[id] {
			changes = append(changes, "epoch:"+id, r.epoch, "ban:"+id, r.ban)
		}
	}
	for id := range l.records {
		if _, kept := records[id]; !kept {
			changes = append(changes, "epoch:"+id, -1, "ban:"+id, -1)
		}
	}
	if len(changes) == 0 && !seen {
		return nil
	}
	return writeLedgerScript.Run(ctx, l.client, []string{key}, append([]any{l.self, seen, milliseconds(keep)}, changes...)...).Err()
}
