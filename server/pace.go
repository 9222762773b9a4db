package server

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// While others wait, a client must send or read a sixteenth of its lease in each period.
	leastProgress = 16
	// sharedStallFactor lengthens the period of a client that does not have the turn, since it stops nobody.
	sharedStallFactor = 6

	// A client seems blocked in a write once it has read nothing for blockedAfter, while blockedInput bytes of its input wait.
	blockedAfter = 500 * time.Millisecond
	blockedInput = 32 << 10
)

// stallPeriod is shorter in tests.
var stallPeriod = 5 * time.Second

const errStalled = resp.Error("OOM other clients are waiting for the memory that this one holds for an unfinished request, " +
	"an open transaction or unread replies: see maxmemory-clients")

// A pace measures a client's progress while others wait for memory.
type pace struct {
	checked time.Time // zero while nobody waits
	waited  time.Duration
	moved   int64 // bytes in both directions, at the start of the period
}

// checkPace returns an error if the connection has to end. Call it while waiting for the client.
func (c *conn) checkPace() error {
	if err := c.checkKilled(); err != nil || !c.lease.Contended() {
		c.pace = pace{}
		return err
	}
	now, moved, period := time.Now(), c.inputBytes+c.outbox.sent(), stallPeriod
	if !c.lease.HasTurn() {
		period *= sharedStallFactor
	}
	if !c.pace.checked.IsZero() {
		c.pace.waited += min(now.Sub(c.pace.checked), largePatience) // the rest of a longer time went on running commands
		if c.pace.checked = now; c.pace.waited < period {
			return nil
		}
		if moved-c.pace.moved < c.lease.Size()/leastProgress {
			c.server.budget.CountEviction()
			return errStalled
		}
	}
	c.pace = pace{checked: now, moved: moved}
	return nil
}

// seemsBlocked reports whether a client that has read no reply for some time is blocked in a write, as one is that sends
// its whole pipeline before it reads. Usually much of its input is waiting then. But the kernel's overhead per packet
// can fill a socket's buffer with few bytes, so after a longer time any waiting input counts.
func (c *conn) seemsBlocked(notReading time.Duration) bool {
	return notReading >= blockedAfter && c.outbox.raw.mayHold(blockedInput) || notReading >= stallPeriod/2 && c.outbox.raw.mayHold(1)
}
