// Package budget shares a fixed amount of memory among a server's clients.
//
// A client does not know what it will need until its request or transaction is whole,
// so several that each hold a part could wait for each other for ever. To rule that out,
// the budget has three parts:
//
//	resident  connections and watches, which wait for nothing
//	shared    an eighth, in which any lease may grow
//	the rest  for the one lease that has the turn
//
// A lease that does not fit the shared part queues for the turn. The lease with
// the turn never waits: it gets what it asks for, or is told that it never can.
package budget

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
)

const (
	// Minimum is the least limit: with less, a chunk of a dump could not be sent.
	Minimum = 8 << 20
	// unlimited stands in for a limit of 0, and leaves room for sums.
	unlimited = math.MaxInt64 / 16

	// Ordinary and small are sizes of leases. The smaller a lease is, the more of the
	// shared part it may fill, so that large ones cannot crowd it out: see sharedRoom.
	Ordinary = 1 << 20
	small    = 32 << 10
)

// ErrFull refuses a connection.
var ErrFull = errors.New("the connections take all that they may of maxmemory-clients")

// A Lender has memory that the lease with the turn may borrow, where it would otherwise be refused.
type Lender interface {
	Spare() int64
	Lend(bytes int64) bool
	Repay(bytes int64)
}

// A Budget is safe for concurrent use. Its lock is the last that anyone takes.
type Budget struct {
	lender Lender
	ample  atomic.Bool // most of the shared part is free
	wanted atomic.Bool // a lease or a connection waits

	mu         sync.Mutex // guards the rest
	limit      int64
	resident   int64
	accounted  int64 // the part of resident that accounts hold
	shared     int64
	turn       *Lease
	loan       int64 // the part of the turn's charge that is borrowed
	queue      []*Lease
	connecting int
	released   sync.Cond
	counts     Counts
}

// New returns a budget of limit bytes, where 0 is no limit. lender may be nil.
func New(limit int64, lender Lender) *Budget {
	b := &Budget{lender: lender}
	b.released.L = &b.mu
	b.SetLimit(limit)
	return b
}

// SetLimit changes the limit. What has been granted stays.
func (b *Budget) SetLimit(limit int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit = limit; limit <= 0 || limit > unlimited {
		b.limit = unlimited
	}
	b.changed()
}

// Ample reports whether there is so much room that clients may keep buffers only to use them again.
func (b *Budget) Ample() bool { return b.ample.Load() }

// Largest returns the size of the largest lease that needs no loan.
func (b *Budget) Largest() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.turnRoom() + Allowance
}

func (b *Budget) sharedPart() int64 { return b.limit / 8 }

// sharedRoom returns how much of the shared part may be in use once it holds a lease with this charge.
func (b *Budget) sharedRoom(charge int64) int64 {
	switch part := b.sharedPart(); {
	case charge <= small:
		return part
	case charge <= min(Ordinary, part/4):
		return part / 8 * 7
	default:
		return part / 2
	}
}

// turnRoom returns the most that the lease with the turn may take. It leaves a little for connections that arrive meanwhile.
func (b *Budget) turnRoom() int64 { return max(b.limit-b.sharedPart()-b.resident-b.limit/64, 0) }

// takeResident adds to the resident part. It returns ErrFull if that would leave the turn less than an
// eighth of the budget, and false with no error if it fits only once the present turn has ended.
func (b *Budget) takeResident(bytes int64) (ok bool, err error) {
	if b.resident+bytes > b.limit/4*3 {
		return false, ErrFull
	}
	if b.turn != nil && b.sharedPart()+b.resident+bytes+b.turn.charge-b.loan > b.limit {
		return false, nil
	}
	b.resident += bytes
	return true, nil
}

// Connect takes a connection's own memory, which includes the [Allowance] of its lease. It may wait for the turn to end.
func (b *Budget) Connect(bytes int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	ok, err := b.takeResident(bytes)
	if ok || err != nil {
		return err
	}
	b.connecting++
	for b.startWaiting(); !ok && err == nil; ok, err = b.takeResident(bytes) {
		b.released.Wait()
	}
	b.connecting--
	b.changed()
	return err
}

// Disconnect gives back what Connect took.
func (b *Budget) Disconnect(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resident -= bytes
	b.released.Broadcast()
}

// startWaiting counts a wait, and notifies the lease with the turn, which may be keeping buffers only to use them again.
func (b *Budget) startWaiting() {
	b.counts.Waits++
	if !b.wanted.Swap(true) && b.turn != nil {
		b.turn.notify()
	}
}

// changed wakes the waiting connections, and the queued leases that could now be granted.
func (b *Budget) changed() {
	b.publish()
	b.released.Broadcast()
	shared := b.shared
	for i, l := range b.queue {
		if grown := shared + l.wants - l.charge; grown <= b.sharedRoom(l.wants) {
			shared = grown
			l.notify()
		} else if i == 0 && b.turn == nil {
			l.notify()
		}
	}
}

// publish updates wanted and ample. It stores them only if they change, since every core reads them for every batch.
func (b *Budget) publish() {
	wanted := len(b.queue) > 0 || b.connecting > 0
	if b.wanted.Load() != wanted {
		b.wanted.Store(wanted)
	}
	if ample := b.shared < b.sharedPart()/4; b.ample.Load() != ample {
		b.ample.Store(ample)
	}
}

// Counts count since the start.
type Counts struct {
	Waits     uint64 // times that a client had to wait
	Refusals  uint64 // requests that could never fit
	Evictions uint64 // clients that were cut off for stalling
}

// Stats are a budget's figures at one moment.
type Stats struct {
	Limit   int64 // 0 for none
	Used    int64 // what is borrowed included
	Waiting int
	Counts
}

// Stats returns the present figures.
func (b *Budget) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	stats := Stats{Limit: b.limit % unlimited, Used: b.resident + b.shared, Waiting: len(b.queue) + b.connecting, Counts: b.counts}
	if b.turn != nil {
		stats.Used += b.turn.charge
	}
	return stats
}

// CountRefusal notes that a request was refused.
func (b *Budget) CountRefusal() { b.count(&b.counts.Refusals) }

// CountEviction notes that a client was cut off.
func (b *Budget) CountEviction() { b.count(&b.counts.Evictions) }

func (b *Budget) count(counter *uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*counter++
}
