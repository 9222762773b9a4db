package stack

import "time"

var started = time.Now()

// Now returns the time that windows go by, in Unix milliseconds: the wall clock at
// the start of the process, and since then only time that has really passed.
// A step of the wall clock, in either direction, would make a window forget early.
func Now() int64 { return (started.UnixNano() + int64(time.Since(started))) / int64(time.Millisecond) }

// A difference from the wall clock of less than minSkew milliseconds is ignored.
const minSkew = 100

// skew returns how far now, which is the present by the windows' clock, is ahead of the wall clock, in milliseconds.
func skew(now int64) int64 {
	if ahead := now - time.Now().UnixMilli(); max(ahead, -ahead) >= minSkew {
		return ahead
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
		behind := max(-skew(now), 0)
		for i := range d.Layers {
			d.Layers[i].Opened += behind
		}
	}
	return d
}

// Import converts the times of a filter that has just been loaded from a dump to the clock of w.Now. No lookup may run meanwhile.
func (s *Stack) Import(w *Writer) {
	if !s.Windowed() {
		return
	}
	// A generation that opens in the future would take all adds until then, and overfill.
	s.Shift(min(max(skew(w.Now), 0), w.Now-s.Newest().window.opened), w)
}

// Shift adds milliseconds to the opening times of a windowed filter's generations. No lookup may run meanwhile.
func (s *Stack) Shift(shift int64, w *Writer) {
	for l := s.Newest(); l != nil && shift != 0; l = l.older.Load() {
		l.window.opened = max(l.window.opened+shift, 0)
		w.recordOpened(l)
	}
}
