package stack

import (
	"sync"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

// An Undo can take a stack back to an earlier state, bit for bit, if it was the
// Undo of every Writer since. No lookup of another user may run meanwhile.
type Undo struct {
	stack  *Stack
	levels []savedLevel // newest first
	writes []savedWrite
	spare  []byte // room for the first list of hashes
}

type savedLevel struct {
	*Level
	savedCount  uint64
	savedWindow windowState
}

// A savedWrite is a part of a bitmap as it was, or with offset addedHashes a list from [layer.Layer.AppendMissing].
type savedWrite struct {
	level  *Level
	offset uint64
	data   []byte
}

const (
	addedHashes = ^uint64(0)
	// Lists of hashes stop growing at maxSavedHashes bytes, since growth leaves garbage.
	maxSavedHashes = 64 << 10
)

// Most transactions are small, and should leave little garbage.
var undos = sync.Pool{New: func() any { return new(Undo) }}

// maxPooledParts keeps the Undo of a deep stack or of many writes out of the pool.
const maxPooledParts = 32

func (u *Undo) recycle() {
	if len(u.levels) <= maxPooledParts && len(u.writes) <= maxPooledParts {
		clear(u.levels)
		clear(u.writes)
		*u = Undo{levels: u.levels[:0], writes: u.writes[:0], spare: u.spare}
		undos.Put(u)
	}
}

// Save returns an Undo for the stack as it stands. End it with Commit or Rollback.
func (s *Stack) Save() *Undo {
	u := undos.Get().(*Undo)
	u.stack = s
	for l := s.newest.Load(); l != nil; l = l.older.Load() {
		saved := savedLevel{Level: l, savedCount: l.count}
		if l.window != nil {
			saved.savedWindow = *l.window
		}
		u.levels = append(u.levels, saved)
	}
	return u
}

// covers reports whether a level's bits have to be saved. Rollback drops a level that came after Save.
func (u *Undo) covers(l *Level) bool { return u != nil && l.number <= u.levels[0].number }

// beforeAdd must come before every add to a level.
func (w *Writer) beforeAdd(l *Level, run []layer.Hash, wanted uint64) {
	if w.Undo != nil {
		w.Saved += w.Undo.saveAdd(l, run, wanted)
	}
}

// saveAdd returns how many bytes it has added.
func (u *Undo) saveAdd(l *Level, run []layer.Hash, wanted uint64) int {
	if !u.covers(l) {
		return 0
	}
	last := len(u.writes) - 1
	if last < 0 || u.writes[last].level != l || u.writes[last].offset != addedHashes || len(u.writes[last].data) > maxSavedHashes {
		u.writes, last = append(u.writes, savedWrite{level: l, offset: addedHashes}), last+1
		if last == 0 {
			u.writes[0].data = u.spare
		}
	}
	before := len(u.writes[last].data)
	data := l.AppendMissing(u.writes[last].data, run, wanted)
	if u.writes[last].data = data; last == 0 && cap(data) > cap(u.spare) && cap(data) <= maxSavedHashes {
		u.spare = data[:0]
	}
	return len(data) - before
}

// or sets bits within one chunk of a level, and reports whether any was new.
func (w *Writer) or(l *Level, data []byte, offset uint64) bool {
	if !w.Undo.covers(l) {
		return l.Or(data, offset)
	}
	if l.CoversBytes(data, offset) {
		return false
	}
	before := make([]byte, len(data))
	l.Read(before, offset)
	w.Undo.writes = append(w.Undo.writes, savedWrite{l, offset, before})
	return l.Or(data, offset)
}

// Commit keeps the changes, and gives back the memory of the layers that a window has retired.
func (u *Undo) Commit() {
	defer u.recycle()
	if !u.stack.Windowed() {
		return
	}
	oldest := u.stack.Levels()[0].number
	for _, l := range u.levels {
		if l.number < oldest {
			l.Release()
		}
	}
}

// Rollback takes the changes back, also in the budget.
func (u *Undo) Rollback(budget Budget) {
	defer u.recycle()
	s := u.stack
	footprint := s.Describe().Footprint()
	for l := s.newest.Load(); l != nil && !u.covers(l); l = l.older.Load() {
		l.Release()
	}
	for _, write := range u.writes {
		if write.offset == addedHashes {
			write.level.Unset(write.data)
		} else {
			write.level.And(write.data, write.offset)
		}
	}
	for i, l := range u.levels {
		if l.count = l.savedCount; l.window != nil {
			*l.window = l.savedWindow
		}
		if i > 0 {
			u.levels[i-1].older.Store(l.Level)
		}
	}
	s.newest.Store(u.levels[0].Level)
	budget.Hold(s.Describe().Footprint() - footprint)
}
