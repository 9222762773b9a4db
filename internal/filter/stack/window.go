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

// ErrRetireFirst says that an add did nothing, since a generation has to go before the next opens
// and the Writer is not Sole. Call Retire as the sole user, and add again.
var ErrRetireFirst = errors.New("the window has to move first")

type windowState struct {
	opened  int64  // when the layer's generation opened
	carried uint64 // its items that were added again to a later generation
}

// Windowed reports whether the filter forgets, and so whether its callers must tell it the time.
func (s *Stack) Windowed() bool { return s.params.Window != 0 }

func (s *Stack) generationSpan() int64 { return (s.params.Window.Milliseconds() + 1) / 2 }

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

// standby is the memory that a window holds for the generations that it lacks, so that it is never refused one.
func (p Params) standby(generations int) int64 {
	if p.Window == 0 || generations >= liveGenerations {
		return 0
	}
	return int64(liveGenerations-generations) * p.footprint(p.shape(0, layer.Shape{}))
}

// slide returns the first layer of a generation that opens now, in the room of any whose time is over.
func (s *Stack) slide(w *Writer) (*Level, error) {
	if due := s.Due(); due != 0 && w.Now >= due && !w.Sole && w.Budget != nil {
		return nil, ErrRetireFirst
	}
	top := s.newest.Load()
	if err := s.Retire(w); err != nil || s.newest.Load() != top {
		return s.newest.Load(), err
	}
	return s.openGeneration(w)
}

func (s *Stack) openGeneration(w *Writer) (*Level, error) {
	first := LayerState{Shape: s.Params().shape(0, layer.Shape{}), Number: s.newest.Load().number + 1, Opened: w.Now}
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

// Retire drops the generations whose time is over. Lookups ignore them already.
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
	// A stack is never without a layer, so the last one goes after the next has come.
	kept, err := s.openGeneration(w)
	if err == nil {
		s.retireBelow(kept, w)
		w.recordRetire(kept)
	}
	return err
}

func (s *Stack) retireBelow(kept *Level, w *Writer) {
	before := s.params.standby(s.generations())
	retired := kept.older.Swap(nil)
	w.hold(s.params.standby(s.generations()) - before) // first, so that nobody else takes it
	s.drop(retired, w.Sole && w.Undo == nil, w)
}
