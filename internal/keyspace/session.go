package keyspace

import (
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A Session is one client's way into the keyspace. It is not safe for concurrent use.
// Each method takes the locks that it needs, so callers pass whole runs of items.
type Session struct {
	k      *Keyspace
	db     uint8
	misses int    // keys that were not found, since TakeMisses
	recent *entry // the last one found: clients mostly stay with a key

	writer  stack.Writer // its Effects are the record being made
	buffer  *[]byte      // where those go back to the pool
	pending Position     // what Commit waits for
	claimed int64        // of the log, for the record being made

	// Inside Atomically every lock is held already, and these stand still.
	atomic bool
	frozen int64

	transaction *transaction // inside Transact
	visit       visit
	turn        uint64 // the opening at which a write that an export has held may run, or 0

	mirrorWaits mirrorWaits
}

// Record buffers are pooled so that an idle session holds none.
var recordBuffers = sync.Pool{New: func() any { return new([]byte) }}

// maxPooledRecord has room for a chunk of a dump.
const maxPooledRecord = dump.PieceSize + dump.PieceSize/8

// NewSession returns a session on database 0.
func (k *Keyspace) NewSession() *Session {
	return &Session{k: k, writer: stack.Writer{Budget: &k.budget}}
}

// Select switches to a database below Databases.
func (s *Session) Select(db int) { s.db = uint8(db) }

// DB returns the selected database.
func (s *Session) DB() int { return int(s.db) }

// Stats returns the keyspace's figures.
func (s *Session) Stats() Stats {
	s.beginRead()
	defer s.endRead()
	return s.k.stats()
}

// Commit waits until all that the session's writes changed or reported is
// durable. Their replies must not leave before, and are void on an error.
func (s *Session) Commit() error {
	if !s.k.active.Load() { // mostly a read, so that cores do not fight over it
		s.k.active.Store(true)
	}
	if s.buffer != nil {
		if cap(s.writer.Effects) <= maxPooledRecord {
			*s.buffer = s.writer.Effects
			recordBuffers.Put(s.buffer)
		}
		s.buffer, s.writer.Effects = nil, nil
	}
	s.mirrorWaits.commit()
	pending := s.pending
	if pending == 0 {
		return nil
	}
	s.pending = 0
	return s.k.log.Wait(pending)
}

func (s *Session) beginRead() {
	if !s.atomic {
		s.k.index.RLock()
	}
}

func (s *Session) endRead() {
	if !s.atomic {
		s.k.index.RUnlock()
	}
}

// An access is how a write holds Keyspace.writers.
type access bool

const (
	shared    access = false // it changes the bits of one filter
	exclusive access = true
)

// beginWrite must be followed by endWrite, whether it fails or not.
func (s *Session) beginWrite(how access, claim Claim) (err error) {
	if !s.atomic {
		err = s.claim(claim)
		if how == exclusive {
			s.k.writers.Lock()
		} else {
			s.k.writers.RLock()
		}
		if err == nil {
			err = s.k.log.Writable(claim.Purpose)
		}
		if !s.Stays() {
			err = errSlotChanged
		}
	} else if err = s.Failure(); err == nil {
		if err = s.k.log.Writable(claim.Purpose); err == nil {
			err = s.cover(claim)
		}
		s.Abort(err)
	}
	if s.writer.Recording = s.k.recording; s.writer.Recording && s.buffer == nil {
		s.buffer = recordBuffers.Get().(*[]byte)
		s.writer.Effects = *s.buffer
	}
	return err
}

func (s *Session) endWrite(how access) {
	// Even a write that changed nothing reports on others' changes, as an add that answers "seen" does.
	s.pending = s.k.log.Tail()
	switch {
	case s.atomic:
		return
	case how == exclusive:
		s.k.writers.Unlock()
	default:
		s.k.writers.RUnlock()
	}
	s.unclaim()
}

// record begins an effect of the record being made.
func (s *Session) record(code uint64, fields ...uint64) {
	if s.writer.Recording {
		s.writer.Effects = wire.AppendUints(append(s.writer.Effects, byte(code)), fields...)
	}
}

// log hands the record to the log, unless a transaction is still adding to it.
func (s *Session) log() { s.logFrom(0) }

// logFrom is log for the effects from an offset on.
func (s *Session) logFrom(start int) {
	if !s.atomic && len(s.writer.Effects) > start {
		s.pending = s.k.log.Append(s.writer.Effects[start:])
		s.writer.Effects = s.writer.Effects[:start]
	}
}

// publish logs the record and then makes its change to the index. In that
// order, whatever a snapshot can see is in the log.
func (s *Session) publish(change func()) {
	s.log()
	if !s.atomic {
		s.k.index.Lock()
		defer s.k.index.Unlock()
	}
	s.k.actor = s
	change()
	s.k.actor = nil
}

// An alteration is a change to one filter's bits and layers, under way.
type alteration struct {
	entry *entry
	start int // of its effect in the record
	due   int64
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
	// The unlock orders the kernel's plain stores before the look at the watchers. Otherwise
	// a client that has just begun to watch could miss both the bits and the invalidation.
	s.announce(a.entry)
}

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

// find returns the entry that has a name, unless it has expired. It needs index or writers held.
func (s *Session) find(key []byte) *entry {
	e := s.recent
	if e == nil || e.dead || e.db != s.db || e.key != string(key) {
		if e = s.k.databases[s.db].get(layer.Text(key)); e == nil {
			s.misses++
			return nil
		}
		s.recent = e
	}
	if s.expired(e) {
		s.misses++
		return nil
	}
	return e
}

// TakeMisses returns how often a key was not found since the last call.
func (s *Session) TakeMisses() (n int) {
	n, s.misses = s.misses, 0
	return n
}

// findWhole is find for a filter that is to be used.
func (s *Session) findWhole(key []byte) (*entry, error) {
	e := s.find(key)
	if e == nil {
		return nil, ErrNotFound
	}
	if e.loading.Load() != nil {
		return nil, ErrLoading
	}
	return e, nil
}

func (s *Session) expired(e *entry) bool {
	return e.expireAt != 0 && !s.k.following.Load() && e.expireAt <= s.now()
}

// now returns the time that keys expire by, in Unix milliseconds.
func (s *Session) now() int64 {
	if !s.atomic || s.frozen == 0 {
		s.frozen = time.Now().UnixMilli()
	}
	return s.frozen
}
