package stack

import (
	"math"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

const (
	// StepBytes is the most bitmap that one [Union.Fill] writes.
	StepBytes = 15 * layer.ChunkSize
	// StepLayers is the most layers that it writes to, and about how many chunks it reads.
	StepLayers = 128
)

// Merge makes s the union of itself and the sources, which must not change meanwhile.
// Its count becomes an estimate. On an error nothing has changed.
func (s *Stack) Merge(sources []*Stack, w *Writer) error {
	views := []View{s.View()}
	for _, source := range sources {
		views = append(views, source.View())
	}
	u, err := PlanUnion(views, false)
	if err != nil {
		return err
	}
	return u.Apply(s, w)
}

// Apply turns a filter that has the first layers of the result, such as the destination, into the result.
// On an error nothing has changed.
func (u *Union) Apply(s *Stack, w *Writer) error {
	held, err := w.ExpectBits(u.Description())
	if err != nil {
		return err
	}
	defer w.hold(-held)
	if err := u.extend(s, w); err != nil {
		return err
	}
	for !u.Fill(s, w) {
	}
	return nil
}

// extend gives a filter the layers and the counts of the result.
func (u *Union) extend(s *Stack, w *Writer) error {
	states, own := u.Description().Layers, s.Levels()
	added := Description{u.params, states[len(own):]}
	if err := s.extend(added.Layers, added.Footprint(), w); err != nil {
		return err
	}
	for i, level := range own {
		level.RaiseCount(states[i].Count, w)
	}
	return nil
}

// Fill copies the next few chunks of the result into a filter that has its layers, and reports whether that was all.
func (u *Union) Fill(s *Stack, w *Writer) (done bool) {
	if u.buffer == nil {
		u.buffer = make([]byte, min(u.Description().Bytes(), layer.ChunkSize))
	}
	levels := s.Levels()
	for written, reads := 0, 0; u.index < len(u.columns) && written+layer.ChunkSize <= StepBytes && reads < StepLayers; {
		c, level := u.columns[u.index], levels[u.index]
		chunk, changed := u.buffer[:min(c.shape.Bytes-u.offset, layer.ChunkSize)], false
		for _, p := range c.parts {
			if p.Level != level {
				p.Read(chunk, u.offset)
				changed = w.or(level, chunk, u.offset) || changed
			}
		}
		if changed {
			w.recordBits(level, u.offset, len(chunk))
			written += len(chunk)
		}
		reads += max(len(c.parts), 1)
		if u.offset += layer.ChunkSize; u.offset >= c.shape.Bytes {
			u.index, u.offset = u.index+1, 0
		}
	}
	return u.index == len(u.columns)
}

// Recount allows for the adds that the sources took while a filter was filled from
// them, given new views of them. It refuses the union if they break the error rate.
func (u *Union) Recount(filled *Stack, views []View, w *Writer) error {
	counts := map[*Level]uint64{}
	for _, view := range views {
		for _, p := range view.parts {
			counts[p.Level] = p.count
		}
	}
	drifted := false
	for i, level := range filled.Levels() {
		c, count := u.columns[i], level.count
		for _, p := range c.parts {
			count = min(count+counts[p.Level]-p.count, MaxCount)
		}
		if count > level.count {
			drifted, c.count, c.rate = true, count, math.NaN()
		}
		c.parts = []part{{level, count}}
	}
	if !drifted {
		return nil
	}
	if err := u.judge(); err != nil {
		return err
	}
	return u.extend(filled, w)
}
