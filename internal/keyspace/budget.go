package keyspace

import "sync/atomic"

// A budget refuses memory past its limit. Nothing is ever evicted to make room.
type budget struct {
	used, limit atomic.Int64
	freed       atomic.Uint64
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

// An allowance is the part of the budget that a transaction's filters may grow by, since its new ones need the rest.
type allowance struct {
	*budget
	left int64
}

func (a *allowance) Take(bytes int64) error {
	if bytes > a.left {
		return ErrMemory
	}
	err := a.budget.Take(bytes)
	if err == nil {
		a.left -= bytes
	}
	return err
}
