package keyspace

import (
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A merge is a merge, a copy or a restore that goes in steps: see staging.go.
type merge struct {
	name        name
	destination *entry       // nil if it is missing
	inputs      []*entry     // distinct; the destination first, if there is one
	views       []stack.View // of the inputs
	result      *entry       // nil until it is made
	interrupted bool         // by a flush or a rollback; guarded by Keyspace.index
	ended       chan struct{}
}

// merges lists those that are under way.
type merges struct {
	running []*merge // guarded by Keyspace.writers
	// orphans says that stagingDB may hold a result whose merge has ended, or ran in another process.
	orphans atomic.Bool
}

// A mergeBusy refuses a write that has to wait for the end of a merge.
type mergeBusy struct{ ended <-chan struct{} }

func (mergeBusy) Error() string { return "a merge is under way" }

// awaitMerge reports whether err is a mergeBusy, and waits if so. No lock may be held.
func (s *Session) awaitMerge(err error) bool {
	busy, ok := errors.AsType[mergeBusy](err)
	if ok {
		<-busy.ended
	}
	return ok
}

// checkMerging keeps a write off a merge's destination, whose bits are being copied.
// A transaction cannot wait here, so it asks [Session.Merging] beforehand. If it writes all the same, the merge starts again.
func (s *Session) checkMerging(key []byte) error {
	for _, m := range s.k.merges.running {
		if !s.atomic && m.name.db == s.db && m.name.key == string(key) {
			return mergeBusy{m.ended}
		}
	}
	return nil
}

// Merging returns a channel that closes at the end of a merge into a key for which
// written is true, in any database, or nil if there is none. Call it inside Atomically, and wait outside.
func (s *Session) Merging(written func(key string) bool) <-chan struct{} {
	for _, m := range s.k.merges.running {
		if written(m.name.key) {
			return m.ended
		}
	}
	return nil
}

// begin lists a merge as running and returns it, unless one more would leave too few cores to other work.
// It needs writers held exclusively.
func (all *merges) begin(m *merge) (*merge, error) {
	if len(all.running) >= max(2, runtime.GOMAXPROCS(0)/2) {
		return nil, mergeBusy{all.running[0].ended}
	}
	m.ended, all.running = make(chan struct{}), append(all.running, m)
	return m, nil
}

// flush fails the merges in a database, or in allDatabases, that have no result yet for the flush to delete.
func (all *merges) flush(which uint8) {
	for _, m := range all.running {
		m.interrupted = m.interrupted || flushes(which, m.name.db)
	}
}

// interruptInto fails the merges into a filter that is rolled back. Their plans may rest on bits that are gone.
func (all *merges) interruptInto(e *entry) {
	for _, m := range all.running {
		m.interrupted = m.interrupted || m.destination == e
	}
}

// reads reports whether an entry is an input of a running merge, and so must keep its memory.
func (all *merges) reads(e *entry) bool {
	return slices.ContainsFunc(all.running, func(m *merge) bool { return slices.Contains(m.inputs, e) })
}

// endMerge frees the inputs that were deleted meanwhile, and the result unless it has been placed.
func (s *Session) endMerge(m *merge) {
	k := s.k
	k.lockAll()
	k.merges.running = slices.DeleteFunc(k.merges.running, func(other *merge) bool { return other == m })
	for _, e := range m.inputs {
		if e.dead && !k.merges.reads(e) {
			k.release(e)
		}
	}
	orphaned := m.result != nil && m.result.db == stagingDB
	k.unlockAll()
	if orphaned {
		k.merges.orphans.Store(true)
		_ = s.sweepBatch() // or the sweeper does it once the log takes records again
	}
	close(m.ended)
}

// removeOrphans deletes the results in stagingDB that no running merge owns. It is for use inside Atomically.
func (s *Session) removeOrphans() error {
	orphans := slices.DeleteFunc(slices.Clone(s.k.databases[stagingDB].entries), func(e *entry) bool {
		return slices.ContainsFunc(s.k.merges.running, func(m *merge) bool { return m.result == e })
	})
	if len(orphans) > 0 {
		if err := s.cover(Claim{s.claimed + DeleteClaim(len(orphans)).Bytes, Free}); err != nil {
			return err
		}
		s.remove(orphans...)
	}
	s.k.merges.orphans.Store(false)
	return nil
}
