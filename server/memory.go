package server

import (
	"cmp"
	"errors"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/collector"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// A connection's lease is its part of maxmemory-clients. It grows before the connection allocates, so it
// always covers the footprint. A connection waits for memory only between calls of Execute, when it holds
// no lock and no place in a log. Package budget explains the turn, which one large lease has at a time.

const (
	// maxRunCost bounds the memory of the requests that one call of Execute runs.
	maxRunCost = budget.Ordinary / 2
	// smallRunCost is the memory that parsing more of a pipeline must leave free for running it.
	smallRunCost = budget.Allowance - smallWorkspace
	// presizedReply is the least reply for which room is made at once.
	presizedReply = 512 << 10
)

// footprint returns the memory that the connection holds now.
func (c *conn) footprint() int64 {
	held := c.outbox.footprint() + c.session.Footprint()
	if c.work != nil {
		return held + c.work.footprint()
	}
	return held + int64(cap(c.parked))
}

// afford makes the lease cover extra more bytes, if that takes no wait.
func (c *conn) afford(extra int64) bool {
	size := c.footprint() + extra
	return size <= c.lease.Size() || (!c.lease.HasTurn() || c.mayTakeTurn()) && c.lease.Try(size)
}

// mayTakeTurn is false for a client with unread replies, since it can make room by reading them.
// The exception is one that is blocked in a write, and will read nothing until its input has been taken.
func (c *conn) mayTakeTurn() bool {
	return c.outbox.unsent.Load() <= pieceSize || c.outbox.sent() == c.blockedAt
}

// reserve makes the lease cover extra more bytes, which the caller is about to allocate.
func (c *conn) reserve(extra int64) error {
	if !c.afford(extra) {
		if err := c.await(extra); err != nil {
			return err
		}
		if c.active {
			c.setDeadline(idleAfter) // or onInterrupt would give back what it has just waited for
			if err := cmp.Or(c.send(nil), c.checkKilled()); err != nil {
				return err
			}
		}
	}
	collector.MakeRoom(extra)
	return nil
}

// await waits until other clients, or this one by reading its replies, have made room.
func (c *conn) await(extra int64) error {
	defer c.lease.Cancel()
	tick := time.NewTicker(idleAfter)
	defer tick.Stop()
	for sent, sentAt := c.outbox.sent(), time.Now(); !c.afford(extra); {
		if now := c.outbox.sent(); now != sent {
			sent, sentAt = now, time.Now()
		} else if c.seemsBlocked(time.Since(sentAt)) {
			c.blockedAt = sent
		}
		if !c.mayTakeTurn() {
			c.lease.Cancel()
			c.lease.Shrink(c.footprint())
			if err := c.checkPace(); err != nil {
				return err
			}
		} else if granted, err := c.acquire(extra); granted || err != nil {
			return err
		}
		select {
		case <-c.outbox.progress:
		case <-tick.C:
		}
		if err := cmp.Or(c.outbox.err(), c.checkKilled()); err != nil {
			return err
		}
		if c.footprint() <= c.lease.Size() { // otherwise invalidations stay in the session, which bounds them
			if err := c.send(nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// acquire asks for the turn, or for more of it.
func (c *conn) acquire(extra int64) (granted bool, err error) {
	size, unread := c.footprint()+extra, c.outbox.footprint()
	if largest := c.server.budget.Largest(); size > largest && unread > largest/2 {
		// Do not borrow from maxmemory to hold unread replies: wait until the client has read most of them.
		return false, c.outbox.waitFor(largest/4, limitPatience, c.checkPace)
	}
	granted, err = c.lease.Acquire(size)
	if err != nil && unread > 0 && c.server.budget.Check(size-unread) == nil {
		return false, c.outbox.waitFor(0, limitPatience, c.checkPace)
	}
	if granted {
		c.pace = pace{} // the wait was not the client's fault
	}
	return granted, err
}

// extend is [session.Client.Extend].
func (c *conn) extend(extra int64) bool {
	defer c.lease.Cancel()
	granted, _ := c.lease.Acquire(c.lease.Size() + extra)
	if granted {
		collector.MakeRoom(extra)
	}
	return granted
}

// checkPending refuses a request as soon as it has announced more than could ever fit.
func (c *conn) checkPending() error {
	pending := c.parser.Pending()
	if least := int64(pending.Least + pending.Words*resp.WordSize); least > budget.Ordinary {
		return c.server.budget.Check(least)
	}
	return nil
}

// affordWords is [resp.Parser.Afford]. Only the first request of a batch is waited for.
func (c *conn) affordWords(bytes int) bool {
	if c.work.batch.Len() > 0 {
		return c.afford(int64(bytes) + smallRunCost)
	}
	c.parseFailure = c.reserve(int64(bytes))
	return c.parseFailure == nil
}

// prepare reserves what the first of some requests need, and returns for how many.
func (c *conn) prepare(requests resp.Batch) (int, error) {
	work := c.work
	plan := c.session.Plan(requests, maxRunCost)
	extra := func() int64 { return plan.Bytes() - min(plan.Reply, int64(cap(work.output))) }
	if !c.afford(extra()) {
		spare := c.lease.Size() - c.footprint() + int64(cap(work.output))
		if fewer := c.session.Plan(requests, spare); fewer.Bytes() <= spare {
			plan = fewer
		}
	}
	if plan.Reply > int64(cap(work.output)) && plan.Reply >= presizedReply || !c.afford(extra()) {
		work.output = nil
	}
	if err := c.reserve(extra()); err != nil {
		if _, tooLarge := errors.AsType[budget.TooLargeError](err); !tooLarge {
			return 0, err
		}
		c.session.Refuse(err)
		return 1, nil
	}
	if work.output == nil && plan.Reply >= presizedReply {
		work.output = make([]byte, 0, plan.Reply)
	}
	c.session.Begin(plan)
	return plan.Requests, nil
}

// shrinkLease gives back what the lease covers beyond the footprint. While there is plenty,
// a busy connection keeps an ordinary lease, so that its next batch takes no lock.
func (c *conn) shrinkLease() {
	keeps := c.active && c.lease.Size() <= budget.Ordinary && !c.lease.HasTurn() && c.server.budget.Ample()
	if !keeps {
		c.lease.Shrink(c.footprint())
	}
}
