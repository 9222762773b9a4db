package keyspace

import (
	"sync"
	"sync/atomic"
)

// A budget refuses memory past its limit. Nothing is ever evicted to make room.
type budget struct {
	used, limit atomic.Int64
	freed       atomic.Uint64

	// Loans take none of the keyspace's locks, so they can come in the middle of a transaction.
	mu        sync.Mutex
	allowance *allowance // guarded by mu; that of the transaction under way, or nil
}

func (b *budget) allows(total int64) bool {
	limit := b.limit.Load()
	return limit <= 0 || total <= limit
}

func (b *budget) hasRoom(bytes int64) bool { return b.allows(b.used.Load() + bytes) }

func (b *budget) Take(bytes int64) error {
	for {
		used := b.used.Load()
		if !b.allows(used + bytes) {
			return ErrMemory
		}
		if b.used.CompareAndSwap(used, used+bytes) {
			return nil
		}
	}
}

func (b *budget) Give(bytes int64) {
	b.used.Add(-bytes)
	b.freed.Add(uint64(bytes))
}

func (b *budget) Hold(bytes int64) { b.used.Add(bytes) }

// An overdraft keeps the account but refuses nothing. It is for what has been
// decided already, and for what gives back as much as it takes.
type overdraft struct{ *budget }

func (o overdraft) Take(bytes int64) error {
	o.Hold(bytes)
	return nil
}

// An allowance is what growth and loans may take during a transaction, whose new filters need the rest of the budget.
type allowance struct {
	*budget
	left int64 // guarded by budget.mu
}

// setAside keeps so many more bytes for a transaction, until endAllowance. With no limit the allowance is nil.
func (b *budget) setAside(bytes int64) (*allowance, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	limit := b.limit.Load()
	if limit <= 0 {
		return nil, nil
	}
	left := limit - b.used.Load() - bytes
	if left < 0 {
		return nil, ErrMemory
	}
	b.allowance = &allowance{b, left}
	return b.allowance, nil
}

func (b *budget) endAllowance() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowance = nil
}

// lend is Take for a caller that holds none of the keyspace's locks.
func (b *budget) lend(bytes int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.allowance != nil {
		return b.allowance.takeLocked(bytes)
	}
	return b.Take(bytes)
}

func (a *allowance) Take(bytes int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.takeLocked(bytes)
}

func (a *allowance) takeLocked(bytes int64) error {
	if bytes > a.left {
		return ErrMemory
	}
	err := a.budget.Take(bytes)
	if err == nil {
		a.left -= bytes
	}
	return err
}
