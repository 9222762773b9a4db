package commands

import (
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// The record of a transaction up to smallTransaction bytes is bounded by
	// recordFactor times its size, without a look at its commands.
	smallTransaction = 16 << 10
	recordFactor     = 8
)

// transactionClaim returns what a transaction asks of the log, so that one that cannot fit changes nothing.
func (s *Session) transactionClaim(t *transaction) (claim keyspace.Claim) {
	if t.access < Write {
		return claim
	}
	if t.adds && !t.merges && t.bytes <= smallTransaction {
		return keyspace.Claim{Bytes: int64(recordFactor * t.bytes)}
	}
	type target struct {
		db  int
		key string
	}
	type volume struct{ items, calls int }
	adds := map[target]volume{}
	defer s.keys.Select(s.keys.DB())
	for i := range t.queue.Len() {
		args := t.queue.At(i)
		switch c, _ := resolve(args); {
		case c.name == "select":
			if db, ok := resp.ParseInt(args[1]); ok && db >= 0 && db < keyspace.Databases {
				s.keys.Select(int(db))
			}
		case c.isAdd():
			to := target{s.keys.DB(), string(args[1])}
			adds[to] = volume{adds[to].items + len(args) - 2, adds[to].calls + 1}
		case c.is(write):
			claim = claim.Plus(s.writeClaim(c, args))
		}
	}
	for to, added := range adds {
		s.keys.Select(to.db)
		claim = claim.Plus(s.keys.AddClaim([]byte(to.key), added.items, added.calls))
	}
	return claim
}

func (c *command) isAdd() bool {
	return c.name == "bf.add" || c.name == "bf.madd" || c.name == "bf.insert"
}

func (c *command) isMerge() bool { return c.name == "bf.merge" || c.name == "bf.forcemerge" }

// writeClaim returns the claim of a write that is not an add.
func (s *Session) writeClaim(c *command, args [][]byte) keyspace.Claim {
	switch c.name {
	case "del", "unlink":
		return keyspace.DeleteClaim(len(args) - 1)
	case "flushdb", "flushall":
		return keyspace.FlushClaim(c.name == "flushall")
	case "bf.clear":
		return keyspace.ClearClaim(args[1])
	case "bf.merge", "bf.forcemerge":
		return s.keys.MergeClaim(args[1], args[2:])
	case "bf.loadchunk":
		return keyspace.BitsClaim(int64(len(args[3])), 1).Plus(keyspace.KeyClaim(args[1], 1))
	case "restore":
		return restoreClaim(args)
	case "rename", "renamenx":
		return keyspace.KeyClaim(args[2], 0)
	case "expire", "pexpire", "expireat", "pexpireat":
		latest := map[string]int64{"expireat": fromNow() / 1000, "pexpireat": fromNow()}[c.name]
		if n, ok := resp.ParseInt(args[2]); ok && n <= latest {
			return keyspace.DeleteClaim(1)
		}
	}
	return keyspace.KeyClaim(args[1], 1)
}
