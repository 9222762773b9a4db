package keyspace

import "sync/atomic"

// A budget refuses memory past its limit. Nothing is ever evicted to make room.
type budget struct {
	used, limit atomic.Int64
	peak        atomic.Int64 // the highest value of used, noted whenever used falls
	freed       atomic.Uint64
}

func (b *budget) allows(total int64) bool {
	limit := b.limit.Load()
	return limit <= 0 || total <= limit
}

func (b *budget) hasRoom(bytes int64) bool { return b.allows(b.used.Load() + bytes) }

// Take implements [stack.Budget].
func (b *budget) Take(bytes int64) error { return b.takeWithCredit(bytes, 0) }

// takeWithCredit is Take, but lets used exceed the limit by up to credit.
func (b *budget) takeWithCredit(bytes, credit int64) error {
	for {
		used := b.used.Load()
		if !b.allows(used + bytes - credit) {
			return ErrMemory
		}
		if b.used.CompareAndSwap(used, used+bytes) {
			return nil
		}
	}
}

// Give takes back the memory of a deleted filter or a retired layer, and counts it as freed.
func (b *budget) Give(bytes int64) {
	b.Hold(-bytes)
	b.freed.Add(uint64(bytes))
}

// Hold adds bytes, which may be negative, to what is used, whatever the limit.
func (b *budget) Hold(bytes int64) {
	before := b.used.Add(bytes) - bytes
	for peak := b.peak.Load(); bytes < 0 && before > peak && !b.peak.CompareAndSwap(peak, before); {
		peak = b.peak.Load()
	}
}

// An overdraft charges a budget but ignores its limit. It is for applying records, which
// must not fail, and for clearing a filter, which frees at least as much as it takes.
type overdraft struct{ *budget }

func (o overdraft) Take(bytes int64) error {
	o.Hold(bytes)
	return nil
}

// Spare returns how much of maxmemory the filters leave unused. With no limit it is 0, since the machine's free memory is unknown.
func (k *Keyspace) Spare() int64 { return max(k.budget.limit.Load()-k.budget.used.Load(), 0) }

// Lend takes bytes of what is spare for a client's buffers, until Repay.
func (k *Keyspace) Lend(bytes int64) bool { return bytes <= k.Spare() && k.budget.Take(bytes) == nil }

// Repay gives back what Lend took.
func (k *Keyspace) Repay(bytes int64) { k.budget.Hold(-bytes) }
