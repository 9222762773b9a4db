// Package scalable is a Bloom filter that grows with its items and keeps its
// error rate, and that can forget items after a sliding window.
//
// It is a stack of the filters of package bloom (Almeida, Baquero, Preguiça and
// Hutchison, "Scalable Bloom Filters"). When the newest layer is full, a larger
// and stricter one is put on top. The first layer gets 80% of the error budget
// and the others share the rest, so their rates sum to less than the one asked for.
// At 0.01 the first layer costs 11 bits per item, the second 18 and the sixteenth 24,
// and a miss reads a cache line in each: a good first capacity saves memory and time.
//
// A Filter is the same filter that the bloomd server holds under a key, and
// "bloomd copy" moves it between a file and a server.
package scalable

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/embedded"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

var (
	// ErrFull refuses a new item in a non-scaling filter that is at capacity.
	ErrFull = stack.ErrFull
	// ErrMerge is wrapped by the error of a merge that is refused.
	ErrMerge = stack.ErrMerge
	// ErrBadData is wrapped by the error of reading bytes that are damaged, or are no filter.
	ErrBadData = dump.ErrBadData
)

// Options are a filter's parameters. The zero value works.
type Options struct {
	// ErrorRate is the most false positives, as a share of lookups of absent items:
	// from 1e-30 to below 1, and 0.01 by default. A rate above 0.25 is taken as 0.25.
	ErrorRate float64
	// Capacity is how many items fit before the filter first grows: up to 2⁴⁰, and 100 by default.
	// With a Window it is items per window.
	Capacity uint64
	// Expansion is each layer's capacity over the last one's: up to 32,768, and 2 by default.
	Expansion int
	// NonScaling makes a full filter refuse new items with [ErrFull], in place of growing.
	NonScaling bool
	// Window, from 10 ms up, makes the filter forget. An item is remembered for at least
	// Window after its latest add, and is gone by 1.5 times that. It takes about
	// 3 to 4 times the memory.
	Window time.Duration
}

// A Filter is a set of items with false positives and no false negatives.
// It is safe for concurrent use, and lookups take no lock.
//
// The zero Filter is empty, with the default options.
//
// A Filter refers to its items as a map does, so copies of it share them. A zero
// Filter has nothing to share until its first use, and must not be copied or
// marshaled during that.
type Filter struct{ handle embedded.Handle }

func (f *Filter) core() *embedded.Filter { return f.handle.Get(&stack.Defaults) }

// New returns an empty filter.
func New(options Options) (*Filter, error) {
	params := stack.Params{
		ErrorRate: cmp.Or(options.ErrorRate, stack.Defaults.ErrorRate),
		Capacity:  cmp.Or(options.Capacity, stack.Defaults.Capacity),
		Window:    options.Window,
	}
	switch {
	case options.Expansion < 0 || options.Expansion > stack.MaxExpansion:
		return nil, fmt.Errorf("scalable: expansion must be from 1 to %d", stack.MaxExpansion)
	case options.NonScaling && options.Expansion != 0:
		return nil, errors.New("scalable: a non-scaling filter cannot have an expansion")
	case !options.NonScaling:
		params.Expansion = cmp.Or(uint32(options.Expansion), stack.Defaults.Expansion)
	}
	handle, err := embedded.New(params)
	if err != nil {
		return nil, fmt.Errorf("scalable: %w", err)
	}
	return &Filter{handle}, nil
}

// Add adds item and reports whether it is new. Of several goroutines that add
// one item at once, one is told so. It fails if the filter must grow and cannot.
func (f *Filter) Add(item []byte) (bool, error) { return f.core().Add(layer.Text(item), false) }

// AddString is [Filter.Add] for a string.
func (f *Filter) AddString(item string) (bool, error) { return f.core().Add(item, false) }

// AddBatch adds items in order, several times faster than one by one in a large
// filter. Unless added is nil, it sets added[i] to whether items[i] was new.
// It returns how many items it dealt with, which is all of them unless it fails.
func (f *Filter) AddBatch(items [][]byte, added []bool) (int, error) {
	return embedded.AddBatch(f.core(), items, added, false)
}

// AddStrings is [Filter.AddBatch] for strings.
func (f *Filter) AddStrings(items []string, added []bool) (int, error) {
	return embedded.AddBatch(f.core(), items, added, false)
}

// Contains reports whether item may have been added. False is certain.
func (f *Filter) Contains(item []byte) bool { return f.handle.Contains(layer.Text(item)) }

// ContainsString is [Filter.Contains] for a string.
func (f *Filter) ContainsString(item string) bool { return f.handle.Contains(item) }

// ContainsBatch sets found[i] to whether items[i] may have been added.
// It panics if found is shorter than items.
func (f *Filter) ContainsBatch(items [][]byte, found []bool) {
	embedded.ContainsBatch(f.core(), items, found)
}

// ContainsStrings is [Filter.ContainsBatch] for strings.
func (f *Filter) ContainsStrings(items []string, found []bool) {
	embedded.ContainsBatch(f.core(), items, found)
}

// Options returns the filter's parameters, with the defaults filled in.
func (f *Filter) Options() Options {
	params := f.core().Params()
	return Options{params.ErrorRate, params.Capacity, int(params.Expansion), params.Expansion == 0, params.Window}
}

// Count returns the number of adds that were new, less those that a window has
// dropped. After a merge it is an estimate.
func (f *Filter) Count() uint64 { return f.core().Count() }

// Capacity returns how many items the filter holds before it next grows.
func (f *Filter) Capacity() uint64 { return f.core().Describe().TotalCapacity() }

// Layers returns the number of layers.
func (f *Filter) Layers() int { return len(f.core().Describe().Layers) }

// Size returns the size of the bitmaps in bytes. Those of more than 1 MiB lie
// outside the Go heap, and are freed when the filter is collected.
func (f *Filter) Size() uint64 { return f.core().Describe().Bytes() }

// Fill returns the share of bits that are set.
func (f *Filter) Fill() float64 { return f.core().Measure().Fill }

// EstimatedErrorRate returns the present chance of a false positive, from the bits.
func (f *Filter) EstimatedErrorRate() float64 { return f.core().Measure().ErrorRate }

// Merge adds all that the sources hold. They must have f's options and no window,
// and the union must keep the error rate, as it does when each was given the capacity
// of the whole. Otherwise Merge changes nothing and returns an [ErrMerge].
// Layers that would overfill each other are kept apart.
func (f *Filter) Merge(sources ...*Filter) error {
	cores := make([]*embedded.Filter, len(sources))
	for i, source := range sources {
		cores[i] = source.core()
	}
	return f.core().Merge(cores)
}

// Clear empties the filter in one step and keeps its options.
// It fails only if a new bitmap is refused memory.
func (f *Filter) Clear() error { return f.core().Clear() }

// WriteTo writes the filter in a versioned, checksummed format. Adds may go on
// meanwhile: every item added before the call is written.
func (f *Filter) WriteTo(w io.Writer) (int64, error) { return f.core().WriteTo(w) }

// ReadFrom replaces f with the next filter in r, and reads nothing past it.
// On an error f stays as it was. The error is [io.EOF] if r was at its end.
func (f *Filter) ReadFrom(r io.Reader) (int64, error) { return f.core().Read(r, nil) }

// MarshalBinary returns what [Filter.WriteTo] writes. Package gob uses it.
func (f Filter) MarshalBinary() ([]byte, error) { return f.core().MarshalBinary() }

// UnmarshalBinary replaces f with the filter that data holds.
func (f *Filter) UnmarshalBinary(data []byte) error { return f.core().Unmarshal(data, nil) }

// MarshalText returns what [Filter.WriteTo] writes, in standard base64. So a
// Filter, held by value or by pointer, is a string in JSON, XML and the like.
func (f Filter) MarshalText() ([]byte, error) { return f.core().MarshalText() }

// UnmarshalText replaces f with the filter that text holds.
func (f *Filter) UnmarshalText(text []byte) error { return f.core().UnmarshalText(text, nil) }
