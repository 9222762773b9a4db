// Package stack is a Bloom filter as users know it: a stack of layers that
// grows when the newest is full, and whose error rates sum to at most the one
// asked for. The embedded packages and the server both run on it.
//
// [Contains] and [Stack.ContainsOne] take no lock, and are safe beside any change
// but a release. Everything else needs the one lock that the stack's owner keeps.
package stack

import (
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/memo"
)

// A Stack is a filter. An item goes into the newest layer, and only if no
// layer of the newest generation holds it, so older layers never change but by a merge.
type Stack struct {
	newest atomic.Pointer[Level]
	params *Params
}

// A Level is a layer in its place in a stack.
type Level struct {
	layer.Layer
	older  atomic.Pointer[Level]
	number uint64 // counts up from 0 over the stack's life
	count  uint64 // the items that set a bit here
	window *windowState
}

var sharedParams memo.Table[Params, Params]

const (
	levelOverhead = int64(unsafe.Sizeof(Level{}))
	// windowOverhead is a layer's times, and its share of the timer that moves its window.
	windowOverhead = int64(unsafe.Sizeof(windowState{})) + 16
)

// Number identifies the level within its stack. It stays the same when older levels are retired.
func (l *Level) Number() uint64 { return l.number }

// Init makes s an empty filter.
func (s *Stack) Init(params Params, w *Writer) error {
	if err := params.Validate(); err != nil {
		return err
	}
	params = params.normalized()
	first := LayerState{Shape: params.firstShape()}
	if params.Window > 0 {
		first.Opened = w.Now
	} else if params.Layout == layer.RedisBloom {
		// This layout has no MinErrorRate, so check that ReadDescription would accept the layer.
		if err := first.Validate(); err != nil {
			return err
		}
	}
	return s.Restore(Description{params, []LayerState{first}}, w)
}

// Restore makes s the filter of a valid description, with every bit clear.
func (s *Stack) Restore(description Description, w *Writer) error {
	s.params = sharedParams.Get(description.Params, func(p Params) Params { return p })
	return s.extend(description.Layers, description.Footprint(), &Writer{Budget: w.Budget})
}

// Extend puts an empty layer on top.
func (s *Stack) Extend(state LayerState, w *Writer) error {
	cost := s.params.footprint(state.Shape)
	if top := s.newest.Load(); s.Windowed() && (top == nil || top.window.opened != state.Opened) {
		generations := s.generations()
		cost -= s.params.reservedBytes(generations) - s.params.reservedBytes(generations+1)
	}
	return s.extend([]LayerState{state}, cost, w)
}

// extend puts all of the layers on top, or none.
func (s *Stack) extend(states []LayerState, cost int64, w *Writer) error {
	if err := w.take(cost); err != nil {
		return err
	}
	levels := make([]*Level, 0, 1)
	for _, state := range states {
		bitmap, err := layer.New(state.Shape)
		if err != nil {
			w.hold(-cost)
			for _, unused := range levels {
				unused.Release()
			}
			return fmt.Errorf("%w: %w", ErrAllocation, err)
		}
		level := &Level{Layer: bitmap, number: state.Number, count: state.Count}
		if s.Windowed() {
			level.window = &windowState{opened: state.Opened, carried: state.Carried}
		}
		levels = append(levels, level)
	}
	for i, level := range levels {
		level.older.Store(s.newest.Load())
		s.newest.Store(level)
		w.recordLayer(states[i], s.Params())
	}
	return nil
}

// Release gives back the filter's memory. Nothing may use the stack, during the call or after it.
func (s *Stack) Release(w *Writer) {
	w.hold(-s.params.reservedBytes(s.generations()))
	s.drop(s.newest.Swap(nil), true, w)
}

// drop refunds the budget for a level and all below it, which have left the stack. With release it frees them too.
func (s *Stack) drop(l *Level, release bool, w *Writer) {
	for ; l != nil; l = l.older.Load() {
		w.give(s.params.footprint(l.Shape()))
		if release {
			l.Release()
		}
	}
}

// Params returns the filter's parameters.
func (s *Stack) Params() Params { return *s.params }

// Newest returns the layer that takes adds.
func (s *Stack) Newest() *Level { return s.newest.Load() }

// Only returns the filter's layer if it has just one and no window, as most have; otherwise nil.
func (s *Stack) Only() *Level {
	if l := s.newest.Load(); l.number == 0 && l.window == nil {
		return l
	}
	return nil
}

// Levels returns the layers, oldest first.
func (s *Stack) Levels() []*Level { return s.AppendLevels(nil) }

// AppendLevels appends the layers, oldest first.
func (s *Stack) AppendLevels(levels []*Level) []*Level {
	start := len(levels)
	for l := s.newest.Load(); l != nil; l = l.older.Load() {
		levels = append(levels, l)
	}
	slices.Reverse(levels[start:])
	return levels
}

// Level returns the layer with a number, or nil.
func (s *Stack) Level(number uint64) *Level {
	l := s.newest.Load()
	for l != nil && l.number != number {
		l = l.older.Load()
	}
	return l
}

// Count returns the number of items that were reported new and are still held.
func (s *Stack) Count() (count uint64) {
	for l := s.newest.Load(); l != nil; l = l.older.Load() {
		count += l.state().held()
	}
	return count
}

// Stats are measured from a filter's bits.
type Stats struct {
	Fill      float64 // the share of bits that are set
	ErrorRate float64 // the chance that an item never added is reported present
}

// Measure reads the bits, or a sample of them in layers of more than 4 MiB.
func (s *Stack) Measure() (stats Stats) {
	var bytes float64
	for l := s.newest.Load(); l != nil; l = l.older.Load() {
		measure, size := l.Sample(), float64(l.Shape().Bytes)
		stats.ErrorRate += (1 - stats.ErrorRate) * measure.ErrorRate
		stats.Fill += measure.Fill * size
		bytes += size
	}
	stats.Fill /= bytes
	return stats
}
