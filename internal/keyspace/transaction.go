package keyspace

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// Atomically runs do apart from all other sessions, and logs its changes as one
// record. Of the keyspace, do may call only this session's methods.
func (s *Session) Atomically(do func()) { s.atomically(Claim{}, do) }

// atomically is Atomically with a claim, which it waits for before it takes the locks.
// If that is refused or too small, each write claims what it needs.
func (s *Session) atomically(claim Claim, do func()) {
	_ = s.claim(claim)
	defer s.unclaim()
	s.k.lockAll()
	defer s.k.unlockAll()
	s.atomic, s.frozen = true, 0
	defer func() {
		if s.atomic = false; isPlainAdd(s.writer.Effects) {
			s.record(effectIsolated, 0) // or a follower would apply it beside lookups, which could see half of it
		}
		s.log()
	}()
	do()
}

// writeAlone makes one record of change, while no other session runs. change is not called if the write is refused.
func (s *Session) writeAlone(claim Claim, change func() error) (err error) {
	s.atomically(claim, func() {
		defer s.endWrite(exclusive)
		if err = s.beginWrite(exclusive, claim); err == nil {
			err = change()
		}
	})
	return err
}

// Transact is Atomically, whole or not at all. If a write is refused memory or by the log, or after
// [Session.Abort], all later writes fail. Then every change is taken back, and Transact returns the cause.
//
// guess is about the size of the record, or zero if there will be none. It is
// claimed before the locks are taken, which is where a writer can wait for the disk.
func (s *Session) Transact(guess Claim, do func()) (err error) {
	k := s.k
	if guess.Bytes > 0 {
		guess.Bytes += k.underclaimed.Swap(0)
	}
	s.atomically(guess, func() {
		t := &k.lastTransaction
		*t = transaction{saved: t.saved, budget: &k.budget, firstID: k.nextID, db: s.db, defaults: k.defaults.changed.Load(), before: k.budget.used.Load()}
		s.transaction, k.transaction, s.writer.Budget, s.writer.Saved = t, t, t, 0
		do()
		if err = t.failure; err != nil {
			s.rollBack()
		}
		s.transaction, k.transaction, s.writer.Budget = nil, nil, &k.budget
		t.end(k)
	})
	return err
}

// Abort makes the transaction fail, unless it has failed already. Outside Transact it does nothing.
func (s *Session) Abort(cause error) {
	if t := s.transaction; t != nil && t.failure == nil {
		t.failure = cause
	}
}

// Failure returns why the transaction will be rolled back, or nil.
func (s *Session) Failure() error {
	if s.transaction == nil {
		return nil
	}
	return s.transaction.failure
}

// savedEntryBytes is about what a transaction keeps of a filter, beside its bits.
const savedEntryBytes = 384

// TransactionMemory returns about what a transaction takes beside maxmemory, for its record and for a rollback. Call it inside Transact.
func (s *Session) TransactionMemory() int64 {
	// The record is copied as it grows, and then by the log.
	return int64(3*len(s.writer.Effects) + s.writer.Saved + savedEntryBytes*len(s.transaction.saved))
}

// abortIfShort returns err, and aborts a transaction if that is a lack of memory.
func (s *Session) abortIfShort(err error) error {
	if err != nil && (errors.Is(err, ErrMemory) || errors.Is(err, stack.ErrAllocation)) {
		s.Abort(err)
	}
	return err
}

// A transaction keeps what is needed to take its changes back. It is also the budget of its writes: see credit.go.
type transaction struct {
	failure  error
	firstID  uint64 // the filters that it makes have this id or a higher one
	db       uint8
	defaults *stack.Params
	saved    []savedEntry   // the entries that it has made or changed
	places   map[*entry]int // indexes of saved, once that is too long to search
	deleted  []*entry       // older entries, which keep their memory until the end

	*budget
	before   int64 // what was in use at its start
	credit   int64 // the memory of deleted[:credited]
	credited int
	written  int64 // at most how much memory it has written to while on credit
	held     int64 // memory that is charged for copies of bits: see beforeMerge
}

// A savedEntry is an entry as it was before a transaction.
type savedEntry struct {
	entry    *entry
	name     name
	expireAt int64
	loading  *loading
	bits     *stack.Undo // nil until they change
}

func (t *transaction) made(e *entry) bool { return e.id >= t.firstID }

// touch must come before every change to an entry but its deletion, under the locks of that change.
func (k *Keyspace) touch(e *entry) {
	if k.changes.touch(e); k.transaction != nil {
		k.transaction.save(e)
	}
}

// fewSaved is how many entries are searched without a map.
const fewSaved = 8

// find returns what is saved of an entry, or nil. That is valid until the next save.
func (t *transaction) find(e *entry) *savedEntry {
	if t.places != nil {
		if i, ok := t.places[e]; ok {
			return &t.saved[i]
		}
		return nil
	}
	for i := range t.saved {
		if t.saved[i].entry == e {
			return &t.saved[i]
		}
	}
	return nil
}

func (t *transaction) save(e *entry) *savedEntry {
	if saved := t.find(e); saved != nil {
		return saved
	}
	t.saved = append(t.saved, savedEntry{entry: e, name: e.name(), expireAt: e.expireAt, loading: e.loading.Load()})
	if len(t.saved) > fewSaved {
		if t.places == nil {
			t.places = map[*entry]int{}
		}
		for i := len(t.places); i < len(t.saved); i++ {
			t.places[t.saved[i].entry] = i
		}
	}
	return &t.saved[len(t.saved)-1]
}

// undoOf returns where a change to an entry's bits is noted for a rollback. It is nil outside
// a transaction, and for an entry that the transaction has made, which a rollback just deletes.
func (t *transaction) undoOf(e *entry) *stack.Undo {
	if t == nil || t.made(e) {
		return nil
	}
	saved := t.save(e)
	if saved.bits == nil {
		saved.bits = e.stack.Save()
	}
	return saved.bits
}

// rollBack deletes every entry that the transaction has made or changed, and then brings back those that were there before.
func (s *Session) rollBack() {
	k, t := s.k, s.transaction
	for _, saved := range t.saved {
		if !saved.entry.dead {
			k.remove(saved.entry)
		}
	}
	for _, e := range t.deleted {
		e.dead = false
		if saved := t.find(e); saved != nil {
			saved.restore(e, &k.budget)
			k.merges.interruptInto(e)
			k.dumps.rollBack(e)
		}
		k.bind(e)
	}
	t.saved, t.places, t.deleted = nil, nil, nil
	k.nextID = t.firstID
	k.defaults.changed.Store(t.defaults)
	k.clock.forgetMark() // the last mark may be in the record that is dropped
	s.writer.Effects = s.writer.Effects[:0]
	s.Select(int(t.db))
}

func (saved *savedEntry) restore(e *entry, budget *budget) {
	e.mu.Lock()
	defer e.mu.Unlock()
	budget.Hold(keyOverhead(len(saved.name.key)) - e.overhead())
	e.db, e.key, e.expireAt = saved.name.db, saved.name.key, saved.expireAt
	e.loading.Store(saved.loading)
	if saved.bits != nil {
		saved.bits.Rollback(budget)
	}
}

// end frees what was kept for a rollback.
func (t *transaction) end(k *Keyspace) {
	for _, saved := range t.saved {
		if saved.bits != nil {
			saved.bits.Commit()
		}
	}
	for _, e := range t.deleted {
		k.discard(e)
	}
	k.budget.Hold(-t.held)
	clear(t.saved)
	if *t = (transaction{saved: t.saved[:0]}); cap(t.saved) > fewSaved {
		t.saved = nil
	}
}
