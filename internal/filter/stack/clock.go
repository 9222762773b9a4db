package stack

import "time"

var started = time.Now()

// Now returns the time that windows go by, in Unix milliseconds: the wall clock at
// the start of the process, and since then only time that has really passed.
// A step of the wall clock, in either direction, would make a window forget early.
func Now() int64 { return (started.UnixNano() + int64(time.Since(started))) / int64(time.Millisecond) }

// minSkew is the least difference from the wall clock that counts as one, in milliseconds.
const minSkew = 100

// Skew returns how far a window time of this moment is ahead of the wall clock, in milliseconds.
func Skew(now int64) int64 {
	if skew := now - time.Now().UnixMilli(); max(skew, -skew) >= minSkew {
		return skew
	}
	return 0
}

// A dump dates its generations by the wall clock, which is all that two processes share.
// Where the two clocks of a process differ either may be the wrong one, so
// Export and Import both choose the date that keeps items for longer.

// Export returns the description for a dump that is made at now.
func (s *Stack) Export(now int64) Description {
	d := s.Describe()
	if s.Windowed() {
		behind := max(-Skew(now), 0)
		for i := range d.Layers {
			d.Layers[i].Opened += behind
		}
	}
	return d
}

// Import dates the generations of a filter that has just come from a dump by w.Now. Nothing may look at it meanwhile.
func (s *Stack) Import(w *Writer) {
	if !s.Windowed() {
		return
	}
	// A generation that opens in the future would take all adds until then, and overfill.
	s.Shift(min(max(Skew(w.Now), 0), w.Now-s.Newest().window.opened), w)
}

// Shift dates the generations of a windowed filter so many milliseconds later. Nothing may look at it meanwhile.
func (s *Stack) Shift(shift int64, w *Writer) {
	for l := s.Newest(); l != nil && shift != 0; l = l.older.Load() {
		l.window.opened = max(l.window.opened+shift, 0)
		w.recordOpened(l)
	}
}
