package stack

import "math"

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
	levels := s.Levels()
	return u.step(u.Description(), func(chunk []byte) (written, reads int) {
		parts, level, changed := u.layers[u.index].parts, levels[u.index], false
		for _, p := range parts {
			if p.Level != level {
				p.Read(chunk, u.offset)
				changed = w.or(level, chunk, u.offset) || changed
			}
		}
		if changed {
			w.recordBits(level, u.offset, len(chunk))
			written = len(chunk)
		}
		return written, len(parts)
	})
}

// Recount raises a filled filter's counts by the adds that the sources took during Fill,
// which new views of them show. It refuses the union if those adds break the error rate.
func (u *Union) Recount(filled *Stack, views []View, w *Writer) error {
	counts := map[*Level]uint64{}
	for _, view := range views {
		for _, p := range view.parts {
			counts[p.Level] = p.count
		}
	}
	raised := false
	for i, level := range filled.Levels() {
		m, count := u.layers[i], level.count
		for _, p := range m.parts {
			count = min(count+counts[p.Level]-p.count, MaxCount)
		}
		if count > level.count {
			raised, m.count, m.rate = true, count, math.NaN()
		}
		m.parts = []part{{level, count}}
	}
	if !raised {
		return nil
	}
	if err := u.checkErrorRate(); err != nil {
		return err
	}
	return u.extend(filled, w)
}
