package budget

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/internal/collector"
)

// Allowance is the size that a lease has without asking, so that a small request is served whatever others hold.
const Allowance = 8 << 10

// A TooLargeError refuses what no wait could make room for.
type TooLargeError struct{ Need, Most int64 }

func (e TooLargeError) Error() string {
	return fmt.Sprintf("this needs at least %d bytes of buffers, and maxmemory-clients leaves one client %d: "+
		"send or ask for less at a time, or raise it", e.Need, e.Most)
}

// A Lease is one client's part of a budget. One goroutine at a time may use it.
// Only that one writes its fields, under the budget's lock.
type Lease struct {
	budget   *Budget
	notify   func()
	charge   int64 // its size beyond the allowance
	wants    int64 // the charge that it is queued for, or 0
	turn     bool
	borrowed bool
}

// NewLease returns an empty lease. notify is called, under a lock, when it is worth calling Acquire again, and when its turn becomes contended.
func (b *Budget) NewLease(notify func()) Lease { return Lease{budget: b, notify: notify} }

// Size returns how many bytes the lease covers.
func (l *Lease) Size() int64 { return l.charge + Allowance }

// HasTurn reports whether every other large lease has to wait for this one.
func (l *Lease) HasTurn() bool { return l.turn }

// Contended reports whether the lease holds memory while others wait for some, or memory that it has borrowed.
func (l *Lease) Contended() bool { return l.charge > 0 && (l.borrowed || l.budget.wanted.Load()) }

// Try grows the lease to size if that takes neither a wait, nor a turn that it does not have, nor a loan.
func (l *Lease) Try(size int64) bool {
	if size <= l.Size() {
		return true
	}
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.turn && size-Allowance <= b.turnRoom()+b.loan {
		l.charge = size - Allowance
		return true
	}
	return l.share(size - Allowance)
}

// Acquire grows the lease to size, or puts it in the queue, where it stays until a later call succeeds or Cancel.
// Its error is a [TooLargeError].
func (l *Lease) Acquire(size int64) (bool, error) {
	b, charge := l.budget, size-Allowance
	b.mu.Lock()
	defer b.mu.Unlock()
	if charge <= l.charge || l.share(charge) {
		l.leaveQueue()
		return true, nil
	}
	if l.turn || b.turn == nil && (len(b.queue) == 0 || b.queue[0] == l) {
		err := l.growInTurn(charge)
		l.leaveQueue()
		return err == nil, err
	}
	if err := b.check(charge); err != nil {
		l.leaveQueue()
		return false, err
	}
	if l.wants == 0 {
		b.queue = append(b.queue, l)
		b.startWaiting()
	}
	l.wants = charge
	return false, nil
}

// Check returns a [TooLargeError] if no lease could have that size now, however long it waited.
func (b *Budget) Check(size int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.check(size - Allowance)
}

func (b *Budget) check(charge int64) error {
	most := b.turnRoom() + b.loan
	if b.lender != nil {
		most += b.lender.Spare()
	}
	if charge > most {
		return TooLargeError{charge + Allowance, most + Allowance}
	}
	return nil
}

// share grows the lease within the shared part.
func (l *Lease) share(charge int64) bool {
	b := l.budget
	if l.turn || b.shared+charge-l.charge > b.sharedRoom(charge) {
		return false
	}
	b.shared, l.charge = b.shared+charge-l.charge, charge
	b.publish()
	return true
}

func (l *Lease) growInTurn(charge int64) error {
	b := l.budget
	if own := b.turnRoom() + b.loan; charge > own {
		if b.lender == nil || !b.lender.Lend(charge-own) {
			return cmp.Or(b.check(charge), error(TooLargeError{charge + Allowance, own + Allowance}))
		}
		b.loan, l.borrowed = b.loan+charge-own, true
	}
	before := l.charge
	if l.charge = charge; !l.turn {
		b.shared, b.turn, l.turn = b.shared-before, l, true
		l.leaveQueue()
		b.changed()
	}
	return nil
}

// Cancel takes the lease out of the queue.
func (l *Lease) Cancel() {
	if l.wants != 0 {
		l.budget.mu.Lock()
		defer l.budget.mu.Unlock()
		l.leaveQueue()
	}
}

func (l *Lease) leaveQueue() {
	if b := l.budget; l.wants != 0 {
		i := slices.Index(b.queue, l)
		b.queue, l.wants = slices.Delete(b.queue, i, i+1), 0
		b.changed()
	}
}

// Shrink gives back all beyond size, and the turn if the rest fits the shared part.
// What it gives back must be garbage by now.
func (l *Lease) Shrink(size int64) {
	b, charge := l.budget, min(max(size-Allowance, 0), l.charge)
	if charge == l.charge && !l.turn {
		return
	}
	if l.borrowed && charge+Ordinary < l.charge {
		collector.Release() // so that the memory is really free before a filter is allowed to take it
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !l.turn {
		b.shared -= l.charge - charge
	} else {
		loan := min(max(charge-b.turnRoom(), 0), b.loan)
		if l.borrowed = loan > 0; loan < b.loan {
			b.lender.Repay(b.loan - loan)
		}
		if b.loan = loan; charge == 0 || loan == 0 && b.shared+charge <= b.sharedRoom(charge) {
			b.shared, b.turn, l.turn = b.shared+charge, nil, false
		}
	}
	l.charge = charge
	b.changed()
}

// Release empties the lease, which may then be dropped or used again.
func (l *Lease) Release() {
	l.Cancel()
	l.Shrink(0)
}
