package keyspace

import (
	"slices"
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
	recent *entry // the last one found, since clients mostly ask for the same key again

	writer  stack.Writer // its Effects are the record being made
	buffer  *[]byte      // from recordBuffers, behind writer.Effects; nil after Commit
	pending Position     // what Commit waits for
	claimed int64        // of the log, for the record being made

	atomic bool  // inside Atomically, where writers and index are held already
	frozen int64 // the last result of now, which does not change inside Atomically

	transaction *transaction // inside Transact
	visit       visit
	turn        uint64 // the value of Openings that lets a held write run, or 0: see Admit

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
	if !s.k.active.Load() { // storing every time would bounce its cache line between cores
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
		s.takeBuffer()
	}
	return err
}

func (s *Session) endWrite(how access) {
	// Even a write that changed nothing waits for the log. An add that answers "seen" may have seen a change that is not durable yet.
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

// takeBuffer gives the session a record buffer from the pool, until Commit.
func (s *Session) takeBuffer() {
	s.buffer = recordBuffers.Get().(*[]byte)
	s.writer.Effects = *s.buffer
}

// ExpectRecord makes room for a large record at once. Growing it in steps would leave several times its size as garbage.
func (s *Session) ExpectRecord(bytes int) {
	if s.buffer == nil {
		s.takeBuffer()
	}
	s.writer.Effects = slices.Grow(s.writer.Effects, bytes)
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
