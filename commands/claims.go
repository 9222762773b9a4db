package commands

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/route"
)

const (
	// The record of a transaction up to smallTransaction bytes is bounded by
	// recordFactor times its size, without a look at its commands.
	smallTransaction = 16 << 10
	recordFactor     = 8
)

// transactionClaim returns what a transaction asks of the log, so that one that cannot fit changes nothing.
func (s *Session) transactionClaim(t *transaction) (claim keyspace.Claim) {
	if t.access < route.Write {
		return claim
	}
	if t.adds && !t.bulky && t.bytes <= smallTransaction {
		return keyspace.Claim{Bytes: int64(recordFactor * t.bytes)}
	}
	type target struct {
		db  int
		key string
	}
	type volume struct{ items, calls int }
	adds := map[target]volume{}
	defer s.keys.Select(s.keys.DB())
	for c, args := range requestsOf(&t.queue) {
		switch {
		case c.is(selects):
			s.followSelect(args)
		case c.isAdd():
			to := target{s.keys.DB(), string(args[1])}
			adds[to] = volume{adds[to].items + len(args) - 2, adds[to].calls + 1}
		case c.claim != nil:
			claim = claim.Plus(c.claim(s, args))
		case c.is(write):
			claim = claim.Plus(keyspace.KeyClaim(args[1], 1))
		}
	}
	for to, added := range adds {
		s.keys.Select(to.db)
		claim = claim.Plus(s.keys.AddClaim([]byte(to.key), added.items, added.calls))
	}
	return claim
}

func (c *command) isAdd() bool { return c.is(itemized) && c.is(write) }

// A claimer returns what a queued write asks of the log.
type claimer func(s *Session, args [][]byte) keyspace.Claim

func claimDelete(_ *Session, args [][]byte) keyspace.Claim {
	return keyspace.DeleteClaim(len(args) - 1)
}

func claimFlush(_ *Session, args [][]byte) keyspace.Claim {
	return keyspace.FlushClaim(is(args[0], "flushall"))
}

func claimClear(_ *Session, args [][]byte) keyspace.Claim { return keyspace.ClearClaim(args[1]) }

func claimMerge(s *Session, args [][]byte) keyspace.Claim {
	return s.keys.MergeClaim(args[1], args[2:])
}

func claimLoadChunk(_ *Session, args [][]byte) keyspace.Claim {
	return keyspace.BitsClaim(int64(len(args[3])), 1).Plus(keyspace.KeyClaim(args[1], 1))
}

func claimRename(_ *Session, args [][]byte) keyspace.Claim { return keyspace.KeyClaim(args[2], 0) }

func claimExpire(unit time.Duration, from origin) claimer {
	return func(_ *Session, args [][]byte) keyspace.Claim {
		if at, err := parseExpiry(args, unit, from); err == nil && at <= fromNow() {
			return keyspace.DeleteClaim(1)
		}
		return keyspace.KeyClaim(args[1], 1)
	}
}
