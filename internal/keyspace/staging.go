package keyspace

import (
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A merge, a copy and a RESTORE each fill a new filter with bits. A small one does that in one record.
// A large one would hold up other writers for too long, so it goes in steps, each a record of its own:
//
//  1. merges.begin lists it, which makes adds and merges to its destination wait.
//  2. stage makes an empty result in stagingDB.
//  3. fillResult sets the result's bits, a bounded number at a time.
//  4. unstage renames the result to the destination.
//  5. endMerge lets the waiting writes go on, and deletes the result if step 4 was not reached.

// stagingDB holds the results of merges until they are whole. No client can select it.
const stagingDB = Databases

// stagingPrefix starts the key of a result that is meant for a database.
func stagingPrefix(db uint8) string { return strconv.Itoa(int(db)) + ":" }

// newEmpty makes the filter of a description, with every bit clear.
func (s *Session) newEmpty(db uint8, key []byte, expireAt int64, description stack.Description) (*entry, error) {
	return s.newEntry(db, key, expireAt, s.writer.Budget, func(e *entry, w *stack.Writer) error {
		return e.stack.Restore(description, w)
	})
}

// createFilled makes a filter and its bits in one record, in place of any that has the key.
func (s *Session) createFilled(key []byte, expireAt int64, description stack.Description, fill func(*stack.Stack)) error {
	if s.atomic {
		held, err := s.writer.ExpectBits(description)
		if err != nil {
			return s.abortIfShort(err)
		}
		defer s.k.budget.Hold(-held)
	}
	e, err := s.newEmpty(s.db, key, expireAt, description)
	if err != nil {
		return err
	}
	a := s.alter(e)
	fill(&e.stack)
	// Not finish, since bind logs the record, sets the window's timer and tells the watchers.
	s.endEffects(a)
	e.mu.Unlock()
	s.bind(e)
	return nil
}

// stage makes a merge's result, with no bits yet.
func (s *Session) stage(m *merge, result stack.Description) (err error) {
	key := []byte(stagingPrefix(m.name.db) + rand.Text())
	if err := s.Room(storedBytes(result)); err != nil {
		return err
	}
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim(key, len(result.Layers))); err != nil {
		return err
	}
	if m.interrupted {
		return errInterrupted
	}
	m.result, err = s.newEmpty(stagingDB, key, 0, result)
	if err == nil {
		s.bind(m.result)
	}
	// Another merge may free its old destination when it ends, so wait for that before giving up.
	for _, other := range s.k.merges.running {
		if errors.Is(err, ErrMemory) && other.result != nil {
			return mergeBusy{other.ended}
		}
	}
	return err
}

// storedBytes is about what a filter takes on the disk, where a chunk that no item has touched takes nothing.
func storedBytes(d stack.Description) (bytes int64) {
	for _, l := range d.Layers {
		bytes += int64(min(float64(l.Bytes), float64(l.Count)*float64(l.Probes)*ChunkSize))
	}
	return bytes
}

// stepClaim covers one step of a [stack.Union], a [stack.Copier] or a filler.
var stepClaim = BitsClaim(stack.StepBytes, stack.StepLayers)

// fillResult calls step, with one record for each call, until it is done.
func (s *Session) fillResult(m *merge, claim Claim, step func() (done bool, err error)) (err error) {
	for done := false; !done && err == nil; {
		err = s.changeResult(m, claim, func() (err error) {
			done, err = step()
			return err
		})
	}
	return err
}

// changeResult logs one step of a merge, and waits for the log.
func (s *Session) changeResult(m *merge, claim Claim, change func() error) error {
	err := s.beginWrite(shared, claim)
	if err == nil && m.result.dead {
		err = errInterrupted // by a flush
	} else if err == nil {
		a := s.alter(m.result)
		err = change()
		s.finish(a)
	}
	if s.endWrite(shared); err != nil {
		return err
	}
	return s.k.log.Wait(s.pending)
}

// placeFilled is place for a copy or a restore, whose result does not depend on the old destination.
func (s *Session) placeFilled(m *merge, expireAt int64, replace bool) error {
	key := []byte(m.name.key)
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim(key, 0)); err != nil {
		return err
	}
	old := s.find(key)
	if m.result.dead {
		return errInterrupted
	} else if old != nil && !replace {
		return ErrExists
	}
	return s.unstage(m, old, expireAt, func() {})
}

// unstage puts a result in the place of old, which may be nil, and calls placed before any lookup sees it.
func (s *Session) unstage(m *merge, old *entry, expireAt int64, placed func()) error {
	e := m.result
	if old == nil && !s.k.mayRename(e, len(m.name.key)) {
		return ErrMemory
	}
	if s.record(effectPlace, e.id, uint64(m.name.db)); s.writer.Recording {
		s.writer.Effects = wire.AppendText(s.writer.Effects, m.name.key)
	}
	s.record(effectExpire, e.id, uint64(expireAt))
	s.publish(func() {
		s.k.rename(e, m.name.db, m.name.key)
		s.k.setExpiry(e, expireAt)
		placed()
	})
	return nil
}

// staged returns the unfinished results that are meant for one database, or for allDatabases.
func (k *Keyspace) staged(which uint8) []*entry {
	return slices.DeleteFunc(slices.Clone(k.databases[stagingDB].entries), func(e *entry) bool {
		return which != allDatabases && !strings.HasPrefix(e.key, stagingPrefix(which))
	})
}
