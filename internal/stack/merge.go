package stack

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bloomd-io/bloomd/internal/layer"
)

// ErrMerge is wrapped by every refusal of a merge, with its reason.
var ErrMerge = errors.New("cannot merge")

// Merge makes s the union of itself and the sources, layer by layer. Its count
// becomes an estimate. On an error nothing has changed. The sources must not change meanwhile.
func (s *Stack) Merge(sources []*Stack, w *Writer) error {
	columns, err := s.align(sources)
	if err != nil {
		return err
	}
	own := s.Levels()
	counts := make([]uint64, len(columns))
	var missing []LayerState
	var bytes int64
	for i, column := range columns {
		if counts[i], err = unionCount(column); err != nil {
			return err
		}
		if i >= len(own) {
			missing = append(missing, LayerState{Shape: column[0].Shape(), Number: uint64(i)})
		}
		bytes += int64(column[0].Shape().Bytes)
	}

	if w.Recording {
		// The effects hold the merged bits, and the log holds a copy until it has written them.
		// In a transaction they still hold those of its earlier merges.
		held := 2 * (bytes + int64(len(w.Effects)))
		if err := w.take(held); err != nil {
			return err
		}
		defer w.give(held)
	}
	levels, err := s.newLevels(nil, missing, w)
	if err != nil {
		return err
	}
	if w.Recording {
		w.Effects = slices.Grow(w.Effects, int(bytes+bytes/1024)+128*len(columns))
	}
	for _, level := range levels {
		s.push(level)
		w.recordLayer(level.state(), s.Params())
	}
	for i, level := range append(own, levels...) {
		level.absorb(columns[i], w)
		level.RaiseCount(counts[i], w)
	}
	return nil
}

// align returns, for each depth, the distinct layers that s and the sources have there.
func (s *Stack) align(sources []*Stack) (columns [][]*Level, err error) {
	seen := map[*Stack]bool{}
	for _, other := range append([]*Stack{s}, sources...) {
		if err := mergeable(s.Params(), other.Params()); err != nil {
			return nil, err
		}
		if seen[other] {
			continue
		}
		seen[other] = true
		for i, level := range other.Levels() {
			if i == len(columns) {
				columns = append(columns, nil)
			} else if first, shape := columns[i][0].Shape(), level.Shape(); first.Bytes != shape.Bytes || first.Probes != shape.Probes {
				return nil, fmt.Errorf("%w: the filters' layers differ in size", ErrMerge)
			}
			columns[i] = append(columns[i], level)
		}
	}
	return columns, nil
}

func mergeable(a, b Params) error {
	switch {
	case a.Window > 0 || b.Window > 0:
		return fmt.Errorf("%w: a filter has a window, and its items' ages would be lost", ErrMerge)
	case a.Layout != b.Layout:
		return fmt.Errorf("%w: the layouts differ (%v and %v)", ErrMerge, a.Layout, b.Layout)
	case a.ErrorRate != b.ErrorRate:
		return fmt.Errorf("%w: the error rates differ (%g and %g)", ErrMerge, a.ErrorRate, b.ErrorRate)
	case a.Capacity != b.Capacity:
		return fmt.Errorf("%w: the capacities differ (%d and %d)", ErrMerge, a.Capacity, b.Capacity)
	case a.Expansion != b.Expansion:
		return fmt.Errorf("%w: the expansions differ (%d and %d)", ErrMerge, a.Expansion, b.Expansion)
	}
	return nil
}

// unionCount estimates the items in the union of layers, and refuses a union that is too full.
func unionCount(column []*Level) (uint64, error) {
	var least, most uint64
	bitmaps := make([]*layer.Layer, len(column))
	for i, level := range column {
		least, most = max(least, level.count), most+level.count
		bitmaps[i] = &level.Layer
	}
	if least == most {
		return most, nil
	}
	union, shape := layer.MeasureUnion(bitmaps), column[0].Shape()
	count := max(least, uint64(math.Round(min(union.Items, float64(most)))))
	if count > shape.Capacity && union.ErrorRate > shape.ErrorRate {
		return 0, fmt.Errorf("%w: the error rate would be broken by about %d items in a layer sized for %d; reserve each filter with the capacity of the whole",
			ErrMerge, count, shape.Capacity)
	}
	return count, nil
}

func (l *Level) absorb(column []*Level, w *Writer) {
	size := l.Shape().Bytes
	buffer := make([]byte, min(size, layer.ChunkSize))
	for offset := uint64(0); offset < size; offset += layer.ChunkSize {
		chunk, changed := buffer[:min(size-offset, layer.ChunkSize)], false
		for _, source := range column {
			if source != l {
				source.Read(chunk, offset)
				changed = l.Or(chunk, offset) || changed
			}
		}
		if changed {
			w.recordBits(l, offset, len(chunk))
		}
	}
}
