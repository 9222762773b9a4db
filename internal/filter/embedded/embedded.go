// Package embedded is a filter with its own lock and clock: what packages bloom
// and scalable have in common.
package embedded

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A Filter is safe for concurrent use. A [Handle] makes one.
type Filter struct {
	mu      sync.Mutex // held by all but lookups
	current atomic.Pointer[stack.Stack]
}

// reset makes f an empty filter.
func (f *Filter) reset(params stack.Params) error {
	s := new(stack.Stack)
	if err := s.Init(params, &stack.Writer{Now: stack.Now()}); err != nil {
		return err
	}
	f.replace(s)
	return nil
}

func (f *Filter) replace(s *stack.Stack) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.current.Store(s)
}

func (f *Filter) stack() *stack.Stack { return f.current.Load() }

func now(s *stack.Stack) int64 {
	if s.Windowed() {
		return stack.Now()
	}
	return 0
}

// lock locks the filter, and retires its expired generations.
func (f *Filter) lock(w *stack.Writer) *stack.Stack {
	f.mu.Lock()
	s := f.stack()
	if s.Windowed() {
		w.Now = stack.Now()
		// If memory is refused the expired layers stay, lookups ignore them, and the next add reports the error.
		_ = s.Retire(w)
	}
	return s
}

// ContainsBatch sets found[i] to whether the filter may hold items[i].
func ContainsBatch[T layer.Item](f *Filter, items []T, found []bool) {
	checkResults(len(items), found)
	s := f.stack()
	stack.Contains(s, items, found, now(s))
}

// Add adds item and reports whether it was new. With overfill the filter never grows or refuses.
func (f *Filter) Add(item string, overfill bool) (bool, error) {
	w := stack.Writer{Overfill: overfill}
	added, err := f.lock(&w).AddOne(item, &w)
	f.mu.Unlock()
	return added, err
}

// AddBatch adds items, and returns how many it dealt with. added may be nil.
func AddBatch[T layer.Item](f *Filter, items []T, added []bool, overfill bool) (int, error) {
	if added != nil {
		checkResults(len(items), added)
	}
	w := stack.Writer{Overfill: overfill}
	defer f.mu.Unlock()
	return stack.Add(f.lock(&w), items, added, &w)
}

func checkResults(items int, results []bool) {
	if len(results) < items {
		panic(fmt.Sprintf("bloomd: %d results cannot answer for %d items", len(results), items))
	}
}

// Params returns the filter's parameters.
func (f *Filter) Params() stack.Params { return f.stack().Params() }

// Count returns the number of items held.
func (f *Filter) Count() uint64 {
	defer f.mu.Unlock()
	return f.lock(&stack.Writer{}).Count()
}

// Describe returns all of the filter but its bits.
func (f *Filter) Describe() stack.Description {
	defer f.mu.Unlock()
	return f.lock(&stack.Writer{}).Describe()
}

// Measure returns the fill and the error rate, from the bits.
func (f *Filter) Measure() stack.Stats {
	defer f.mu.Unlock()
	return f.lock(&stack.Writer{}).Measure()
}

// Clear empties the filter in one step.
func (f *Filter) Clear() error { return f.reset(f.Params()) }

// merging admits one merge at a time, so that two cannot wait for each other's filters.
var merging sync.Mutex

// Merge makes f the union of itself and the sources.
func (f *Filter) Merge(sources []*Filter) error {
	merging.Lock()
	defer merging.Unlock()
	locked := map[*Filter]bool{}
	var stacks []*stack.Stack
	for _, filter := range append([]*Filter{f}, sources...) {
		if !locked[filter] {
			locked[filter] = true
			stacks = append(stacks, filter.lock(&stack.Writer{}))
			defer filter.mu.Unlock()
		}
	}
	return stacks[0].Merge(stacks[1:], &stack.Writer{})
}

// WriteTo writes the filter, and holds its lock only to copy a piece at a time.
func (f *Filter) WriteTo(out io.Writer) (written int64, err error) {
	s := f.lock(&stack.Writer{})
	plan := dump.NewPlan(s.Export(0), dump.Native)
	f.mu.Unlock()

	chunk := bytes.Clone(plan.Header())
	for piece := (dump.Piece{}); ; chunk = plan.Append(chunk[:0], piece) {
		n, err := out.Write(chunk)
		if written += int64(n); err != nil || piece.End() == plan.End() {
			return written, err
		}
		f.mu.Lock()
		piece = plan.Take(s, piece.End(), piece.Data)
		f.mu.Unlock()
	}
}

// MarshalBinary returns what WriteTo writes.
func (f *Filter) MarshalBinary() ([]byte, error) {
	var buffer bytes.Buffer
	size := f.Describe().Size()
	buffer.Grow(int(size + size/1024 + bytes.MinRead))
	_, err := f.WriteTo(&buffer)
	return buffer.Bytes(), err
}

// Accept decides from a filter's parameters whether it is to be read.
type Accept func(stack.Params) error

// Read replaces the filter with the next one in a stream. On an error it stays as it was.
func (f *Filter) Read(in io.Reader, accept Accept) (int64, error) {
	s, consumed, err := read(in, accept)
	if err == nil {
		f.replace(s)
	}
	return consumed, err
}

// Unmarshal is Read for data that holds one filter and nothing else.
func (f *Filter) Unmarshal(data []byte, accept Accept) error {
	s, consumed, err := read(bytes.NewReader(data), accept)
	switch {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%w: it is empty", dump.ErrBadData)
	case err != nil:
		return err
	case consumed < int64(len(data)):
		return fmt.Errorf("%w: %d bytes follow the filter", dump.ErrBadData, int64(len(data))-consumed)
	}
	f.replace(s)
	return nil
}

func read(in io.Reader, accept Accept) (s *stack.Stack, consumed int64, err error) {
	reader, err := dump.NewReader(in)
	if err == nil && accept != nil {
		err = accept(reader.Plan.Description.Params)
	}
	if err == nil {
		s, err = reader.Load()
	}
	if err == nil {
		s.Import(0, &stack.Writer{Now: now(s)})
	}
	return s, reader.Consumed(), err
}
