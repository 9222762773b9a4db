package keyspace

import "github.com/bloomd-io/bloomd/internal/filter/stack"

// A transaction that deletes a filter and then creates one of the same size must work on a full server.
// But the deleted filter keeps its memory until the transaction ends, in case of a rollback. So the
// transaction gets that memory as credit, and may exceed maxmemory by as much.
//
// The process still stays near its limit, because a large bitmap takes real memory only as it is written to.
const (
	// While it is on credit, a transaction may write to 1/creditShare of maxmemory, or to minCreditWrite if that is more.
	creditShare    = 16
	minCreditWrite = 4 << 20
	// emptyFilterWrite is the most memory that an empty filter takes at once.
	emptyFilterWrite = 1 << 20
	// probeWrite is what one probe may bring into memory: a page, and its share of a huge one.
	probeWrite = 32 << 10
)

// Take implements [stack.Budget].
func (t *transaction) Take(bytes int64) error { return t.take(bytes, bytes) }

// take charges bytes of memory. written is how much of that the caller is about to write to.
func (t *transaction) take(bytes, written int64) error {
	if !t.hasRoom(bytes) {
		for _, e := range t.deleted[t.credited:] {
			t.credit += e.footprint()
		}
		t.credited = len(t.deleted)
	}
	err := t.takeWithCredit(bytes, t.credit)
	if err == nil {
		if err = t.write(written); err != nil {
			t.Hold(-bytes)
		}
	}
	return err
}

// write counts bytes that the transaction is about to write to, and refuses too many while it is on credit.
func (t *transaction) write(bytes int64) error {
	limit := t.limit.Load()
	borrowed := t.used.Load() - max(limit, t.before)
	if limit <= 0 || borrowed <= 0 {
		return nil
	}
	if t.written += bytes; min(t.written, borrowed) > max(limit/creditShare, minCreditWrite) {
		return ErrMemory
	}
	return nil
}

// beforeAdd must come before an add of so many items. Outside a transaction it does nothing.
func (t *transaction) beforeAdd(e *entry, items int) error {
	if t == nil || !t.made(e) {
		return nil
	}
	return t.write(int64(items) * int64(e.stack.Newest().Shape().Probes) * probeWrite)
}

// afterClear counts a clear's new filter as written, since the old one is not freed yet. Outside a transaction it does nothing.
func (t *transaction) afterClear(e *entry) error {
	if t == nil {
		return nil
	}
	return t.write(min(e.footprint(), emptyFilterWrite))
}

// beforeMerge charges the copy of a destination's bits that a rollback needs. Outside a transaction it does nothing.
func (t *transaction) beforeMerge(destination *entry) error {
	if t == nil || destination == nil || t.made(destination) {
		return nil
	}
	bytes := int64(destination.stack.View().Bytes())
	err := t.Take(bytes)
	if err == nil {
		t.held += bytes
	}
	return err
}

// emptyBudget returns the budget for a filter that is made empty.
func (s *Session) emptyBudget() stack.Budget {
	if s.transaction != nil {
		return unwritten{s.transaction}
	}
	return &s.k.budget
}

// unwritten is a transaction's budget for a filter that is made empty.
type unwritten struct{ *transaction }

func (u unwritten) Take(bytes int64) error { return u.take(bytes, min(bytes, emptyFilterWrite)) }
