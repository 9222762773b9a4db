package stack

import (
	"errors"
	"math"
	"math/bits"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

// A windowed filter keeps its layers in generations. A generation takes adds for
// half a window from when it opened, and is dropped a whole window after that.
// Every add goes into the newest generation, even of an item that an older one
// holds. So an item stays for between 1 and 1.5 windows after its latest add,
// and at most three generations answer at a time. Each is sized for the whole
// capacity, since a window's items may all come in one burst.
//
// A filter without a window is a single generation. Times are Unix milliseconds.
const liveGenerations = 3

// maxOpened leaves room to add a window to a time.
const maxOpened = math.MaxInt64 / 2

// ErrRetireFirst says that an add did nothing, since a generation must be retired before the next opens
// and the Writer is not Exclusive. Call Retire while no lookup runs, and add again.
var ErrRetireFirst = errors.New("the window has to move first")

type windowState struct {
	opened  int64  // when the layer's generation opened
	carried uint64 // its items that were added again to a later generation
}

// Windowed reports whether the filter forgets, and so whether its callers must tell it the time.
func (s *Stack) Windowed() bool { return s.params.Window != 0 }

func (s *Stack) generationSpan() int64 { return (s.params.Window.Milliseconds() + 1) / 2 }

// closed reports whether a layer's generation takes no more adds.
func (s *Stack) closed(l *Level, now int64) bool {
	return l.window != nil && now >= l.window.opened+s.generationSpan()
}

// end returns when a layer of a windowed filter stops answering.
func (s *Stack) end(l *Level) int64 {
	return l.window.opened + s.generationSpan() + s.params.Window.Milliseconds()
}

func (s *Stack) live(l *Level, now int64) bool {
	return l != nil && (l.window == nil || now < s.end(l))
}

func (l *Level) sameGeneration(other *Level) bool {
	return l.window == nil || l.window.opened == other.window.opened
}

func (s *Stack) generations() (n int) {
	var newer *Level
	for l := s.newest.Load(); l != nil && l.window != nil; newer, l = l, l.older.Load() {
		if newer == nil || !l.sameGeneration(newer) {
			n++
		}
	}
	return n
}

// reservedBytes is the memory that is charged in advance for the generations that a window
// has yet to open, so that opening one is never refused.
func (p Params) reservedBytes(generations int) int64 {
	if p.Window == 0 || generations >= liveGenerations {
		return 0
	}
	return int64(liveGenerations-generations) * p.footprint(p.firstShape())
}

// slide retires the generations that have expired, opens a new one, and returns its first layer.
func (s *Stack) slide(w *Writer) (*Level, error) {
	if due := s.Due(); due != 0 && w.Now >= due && !w.Exclusive && w.Budget != nil {
		return nil, ErrRetireFirst
	}
	top := s.newest.Load()
	if err := s.Retire(w); err != nil || s.newest.Load() != top {
		return s.newest.Load(), err
	}
	return s.openGeneration(w)
}

func (s *Stack) openGeneration(w *Writer) (*Level, error) {
	first := LayerState{Shape: s.Params().firstShape(), Number: s.newest.Load().number + 1, Opened: w.Now}
	err := s.Extend(first, w)
	return s.newest.Load(), err
}

// carry returns those of the hashes just written that earlier generations hold,
// and stops counting them there.
func (s *Stack) carry(past *Level, run []layer.Hash, written uint64, w *Writer) (held uint64) {
	for l := past; written != held && s.live(l, w.Now); l = l.older.Load() {
		if found := l.ContainsRun(run, written&^held); found != 0 {
			held |= found
			l.window.carried = min(l.window.carried+uint64(bits.OnesCount64(found)), l.count)
			w.recordCounts(l)
		}
	}
	return held
}

// Due returns when Retire next has work to do, or 0 for never.
func (s *Stack) Due() int64 {
	newest := s.newest.Load()
	if newest.window == nil {
		return 0
	}
	oldest := newest
	for older := oldest.older.Load(); older != nil; older = older.older.Load() {
		oldest = older
	}
	if oldest == newest && newest.count == 0 {
		return 0
	}
	return s.end(oldest)
}

// Retire drops the generations that have expired. Lookups ignore them already.
func (s *Stack) Retire(w *Writer) error {
	if due := s.Due(); due == 0 || w.Now < due {
		return nil
	}
	kept := s.newest.Load()
	for s.live(kept.older.Load(), w.Now) {
		kept = kept.older.Load()
	}
	s.retireBelow(kept, w)
	w.recordRetire(kept)
	if s.live(kept, w.Now) {
		return nil
	}
	// The newest layer has expired too. A stack always has a layer, so open a generation before dropping it.
	kept, err := s.openGeneration(w)
	if err == nil {
		s.retireBelow(kept, w)
		w.recordRetire(kept)
	}
	return err
}

func (s *Stack) retireBelow(kept *Level, w *Writer) {
	before := s.params.reservedBytes(s.generations())
	retired := kept.older.Swap(nil)
	w.hold(s.params.reservedBytes(s.generations()) - before) // before the refund, so that no other filter takes the memory
	s.drop(retired, w.Exclusive && w.Undo == nil, w)
}

// Usage returns how many items the generation that takes an add at now has, and how many it holds before it must grow.
func (s *Stack) Usage(now int64) (items, capacity uint64) {
	top := s.newest.Load()
	if s.closed(top, now) {
		return 0, s.params.Capacity
	}
	for l := top; l != nil && l.sameGeneration(top); l = l.older.Load() {
		items, capacity = items+l.count, capacity+l.Capacity()
	}
	return items, capacity
}
