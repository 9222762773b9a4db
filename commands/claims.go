package commands

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

func claimDelete(_ *session.Session, args [][]byte) keyspace.Claim {
	return keyspace.DeleteClaim(len(args) - 1)
}

func claimFlush(_ *session.Session, args [][]byte) keyspace.Claim {
	return keyspace.FlushClaim(resp.Is(args[0], "flushall"))
}

func claimClear(_ *session.Session, args [][]byte) keyspace.Claim {
	return keyspace.ClearClaim(args[1])
}

func claimMerge(s *session.Session, args [][]byte) keyspace.Claim {
	return s.Keys.MergeClaim(args[1], args[2:])
}

func claimLoadChunk(_ *session.Session, args [][]byte) keyspace.Claim {
	return keyspace.BitsClaim(int64(len(args[3])), 1).Plus(keyspace.KeyClaim(args[1], 1))
}

func claimRename(_ *session.Session, args [][]byte) keyspace.Claim {
	return keyspace.KeyClaim(args[2], 0)
}

func claimExpire(unit time.Duration, from origin) session.Claimer {
	return func(_ *session.Session, args [][]byte) keyspace.Claim {
		if at, err := parseExpiry(args, unit, from); err == nil && at <= fromNow() {
			return keyspace.DeleteClaim(1)
		}
		return keyspace.KeyClaim(args[1], 1)
	}
}
