package keyspace

import (
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// An alteration is a change to one filter's bits and layers, under way.
type alteration struct {
	entry   *entry
	start   int   // of its effect in the record
	due     int64 // the entry's, before the change
	unbound bool  // the entry is new, and bind will announce it
}

// alter locks an entry and opens the effect that its stack's effects go into.
func (s *Session) alter(e *entry) alteration {
	e.mu.Lock()
	return s.alterLocked(e)
}

func (s *Session) alterLocked(e *entry) alteration {
	s.k.touch(e)
	a := alteration{entry: e}
	s.writer.Undo = s.transaction.undoOf(e)
	if e.stack.Windowed() {
		a.due, s.writer.Now, s.writer.Exclusive = e.due(), s.k.clock.now(), s.atomic
		_ = s.markClock(s.writer.Now) // or the sweeper logs it once the disk has room
	}
	a.start = len(s.writer.Effects)
	s.writer.Changed = false
	s.record(effectAlter, e.id)
	return a
}

// finish ends an alteration and unlocks its entry.
func (s *Session) finish(a alteration) {
	s.endEffects(a)
	s.settle(a)
	a.entry.mu.Unlock()
	// The kernels set bits with plain stores. The unlock is the barrier that makes those visible before announce
	// reads the watchers. Otherwise a client that has just begun to watch could miss both the bits and the invalidation.
	if !a.unbound {
		s.announce(a.entry)
	}
}

// endEffects closes the effect, or drops it if nothing changed, and passes it to an export and to mirrors.
func (s *Session) endEffects(a alteration) {
	if s.writer.Undo = nil; s.writer.Changed {
		s.record(stack.EndOfEffects)
		s.k.shard.export.altered(a.entry, s.writer.Effects[a.start:])
	} else {
		s.writer.Effects = s.writer.Effects[:a.start]
	}
	if a.entry.mirrored {
		s.tellMirrors(a.entry, s.writer.Effects[a.start:])
	}
}

// settle logs an alteration, and tells the timers.
func (s *Session) settle(a alteration) {
	s.log()
	if e := a.entry; s.writer.Changed && e.stack.Windowed() {
		s.k.timers.move(s.k.timers.windows, e, a.due, e.due())
	}
}

// announce tells the watchers of an alteration that changed something.
func (s *Session) announce(e *entry) {
	if s.writer.Changed {
		s.k.notify(e, s)
	}
}
