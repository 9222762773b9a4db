package session

import (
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
	defer s.Keys.Select(s.Keys.DB())
	for c, args := range s.table.requestsOf(&t.queue) {
		switch {
		case c.Is(Selects):
			c.FollowUp(s, args)
		case c.isAdd():
			to := target{s.Keys.DB(), string(args[1])}
			adds[to] = volume{adds[to].items + len(args) - 2, adds[to].calls + 1}
		case c.Claim != nil:
			claim = claim.Plus(c.Claim(s, args))
		case c.Is(Write):
			claim = claim.Plus(keyspace.KeyClaim(args[1], 1))
		}
	}
	for to, added := range adds {
		s.Keys.Select(to.db)
		claim = claim.Plus(s.Keys.AddClaim([]byte(to.key), added.items, added.calls))
	}
	return claim
}

func (c *Command) isAdd() bool { return c.Is(Itemized) && c.Is(Write) }

// A Claimer returns what a queued write asks of the log.
type Claimer func(s *Session, args [][]byte) keyspace.Claim
