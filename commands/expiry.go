package commands

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// An origin returns the time, in Unix milliseconds, that a command counts from.
type origin func() int64

func fromNow() int64   { return time.Now().UnixMilli() }
func fromEpoch() int64 { return 0 }

// EXPIRE key seconds [NX|XX|GT|LT], and PEXPIRE, EXPIREAT and PEXPIREAT alike
func expire(unit time.Duration, from origin) session.Handler {
	return func(s *session.Session, args [][]byte) error {
		condition, err := parseCondition(args[3:])
		if err != nil {
			return err
		}
		at, err := parseExpiry(args, unit, from)
		if err != nil {
			return err
		}
		changed, err := s.Keys.SetExpiry(args[1], at, func(current int64) bool { return condition.allows(current, at) })
		return flagUnless(s, changed, err)
	}
}

func parseExpiry(args [][]byte, unit time.Duration, from origin) (at int64, err error) {
	n, ok := resp.ParseInt(args[2])
	if !ok {
		return 0, errNotInteger
	}
	scale, start := unit.Milliseconds(), from()
	if n > (math.MaxInt64-start)/scale || n < math.MinInt64/scale {
		return 0, fmt.Errorf("invalid expire time in '%s' command", bytes.ToLower(args[0]))
	}
	return max(start+n*scale, 1), nil // 0 would mean never, and 1 is just as far in the past for this purpose
}

type expiryCondition struct{ nx, xx, gt, lt bool }

func parseCondition(options [][]byte) (c expiryCondition, err error) {
	for _, option := range options {
		switch {
		case resp.Is(option, "nx"):
			c.nx = true
		case resp.Is(option, "xx"):
			c.xx = true
		case resp.Is(option, "gt"):
			c.gt = true
		case resp.Is(option, "lt"):
			c.lt = true
		default:
			return c, resp.Errorf("Unsupported option %s", resp.Clip(option))
		}
	}
	if c.nx && (c.xx || c.gt || c.lt) {
		return c, resp.Errorf("NX and XX, GT or LT options at the same time are not compatible")
	}
	if c.gt && c.lt {
		return c, resp.Errorf("GT and LT options at the same time are not compatible")
	}
	return c, nil
}

func (c expiryCondition) allows(current, wanted int64) bool {
	if current == 0 { // never, which is later than any time
		return !c.xx && !c.gt
	}
	return !c.nx && (!c.gt || wanted > current) && (!c.lt || wanted < current)
}

// PERSIST key
func persist(s *session.Session, args [][]byte) error {
	changed, err := s.Keys.SetExpiry(args[1], 0, func(current int64) bool { return current != 0 })
	return flagUnless(s, changed, err)
}

// TTL key, and PTTL, EXPIRETIME and PEXPIRETIME alike
func expiry(unit time.Duration, from origin) session.Handler {
	return func(s *session.Session, args [][]byte) error {
		switch at, ok := s.Keys.Expiry(args[1]); {
		case !ok:
			s.Reply.Int(-2)
		case at == 0:
			s.Reply.Int(-1)
		default:
			left, scale := uint64(max(at-from(), 0)), uint64(unit.Milliseconds())
			s.Reply.Int(int64((left + scale/2) / scale))
		}
		return nil
	}
}
