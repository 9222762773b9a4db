package stack

import "time"

var started = time.Now()

// Now returns the time that windows go by, in Unix milliseconds: the wall clock at
// the start of the process, and since then only time that has really passed.
// A step of the wall clock, in either direction, would make a window forget early.
func Now() int64 { return (started.UnixNano() + int64(time.Since(started))) / int64(time.Millisecond) }

// skew returns by how many milliseconds a clock that is offset from [Now] is ahead of the wall clock.
// It compares the two parts of one reading, so it does not vary unless the wall clock steps.
func skew(offset int64) int64 {
	now := time.Now()
	return offset + (now.Sub(started) - now.Round(0).Sub(started)).Milliseconds()
}

// A dump dates its generations by the wall clock, which is all that two processes share.
// Where the two clocks of a process differ either may be the wrong one, so
// Export and Import both choose the date that keeps items for longer.

// Export returns the description for a dump. The filter's clock is offset from [Now] by so many milliseconds.
func (s *Stack) Export(offset int64) Description {
	d := s.Describe()
	if s.Windowed() {
		behind := max(-skew(offset), 0)
		for i := range d.Layers {
			d.Layers[i].Opened += behind
		}
	}
	return d
}

// Import converts the times of a filter that has just been loaded from a dump to the clock of w.Now, whose offset is as in Export.
// No lookup may run meanwhile.
func (s *Stack) Import(offset int64, w *Writer) {
	if !s.Windowed() {
		return
	}
	// A generation that opens in the future would take all adds until then, and overfill.
	s.Shift(min(max(skew(offset), 0), w.Now-s.Newest().window.opened), w)
}

// Shift adds milliseconds to the opening times of a windowed filter's generations. No lookup may run meanwhile.
func (s *Stack) Shift(shift int64, w *Writer) {
	for l := s.Newest(); l != nil && shift != 0; l = l.older.Load() {
		l.window.opened = max(l.window.opened+shift, 0)
		w.recordOpened(l)
	}
}
