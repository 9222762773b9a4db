// Package bloom is a Bloom filter of fixed size: a set that never denies an item
// that was added, and wrongly admits others at a rate that you choose.
//
// The filter is blocked (Putze, Sanders and Singler, "Cache-, Hash- and
// Space-Efficient Bloom Filters"): a lookup reads one cache line, or a few at
// strict error rates, where a classic filter reads one per hash function. That
// costs 5 to 11% more memory:
//
//	error rate     1e-2  1e-3  1e-4  1e-6  1e-9
//	bits per item  10.3  15.9  20.4  30.5  45.6
//	cache lines    1     2     2     3     4
//
// Items are hashed with murmur3 under a fixed seed, so filters built apart can
// be merged. The hash is not keyed: someone who knows it can search for false positives.
//
// For a filter that grows or forgets, see package scalable.
package bloom

import (
	"errors"
	"fmt"
	"io"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/embedded"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

var (
	// ErrMerge is wrapped by the error of a merge that is refused.
	ErrMerge = stack.ErrMerge
	// ErrBadData is wrapped by the error of reading bytes that are damaged, or are no filter.
	ErrBadData = dump.ErrBadData
)

// A Filter is a set of items with false positives and no false negatives.
// It is safe for concurrent use, and lookups take no lock.
//
// Make one with [New], or read one into a zero Filter. The zero Filter is that of
// New(100, 0.01): empty, and too small for most uses.
//
// A Filter refers to its items as a map does, so copies of it share them. A zero
// Filter has nothing to share until its first use, and must not be copied or
// marshaled during that.
type Filter struct{ handle embedded.Handle }

// defaults are the parameters of the zero Filter, which like any other never grows.
var defaults = stack.Params{Capacity: 100, ErrorRate: 0.01}

func (f *Filter) core() *embedded.Filter { return f.handle.Get(&defaults) }

// New returns a filter that keeps errorRate while it holds up to capacity items.
// The capacity is from 1 to 2⁴⁰, and the error rate from 1e-30 to below 1.
// A rate above 0.25 gets the filter for 0.25.
func New(capacity uint64, errorRate float64) (*Filter, error) {
	handle, err := embedded.New(stack.Params{Capacity: capacity, ErrorRate: errorRate})
	if err != nil {
		return nil, fmt.Errorf("bloom: %w", err)
	}
	return &Filter{handle}, nil
}

// An overfilled filter allocates nothing and refuses nothing, so its adds cannot fail.
const overfill = true

// Add adds item and reports whether it is new. Of several goroutines that add
// one item at once, one is told so. Past its capacity the filter still takes
// items, and its error rate rises.
func (f *Filter) Add(item []byte) bool {
	added, _ := f.core().Add(layer.Text(item), overfill)
	return added
}

// AddString is [Filter.Add] for a string.
func (f *Filter) AddString(item string) bool {
	added, _ := f.core().Add(item, overfill)
	return added
}

// AddBatch adds items in order, several times faster than one by one in a large
// filter. Unless added is nil, it sets added[i] to whether items[i] was new.
func (f *Filter) AddBatch(items [][]byte, added []bool) {
	_, _ = embedded.AddBatch(f.core(), items, added, overfill)
}

// AddStrings is [Filter.AddBatch] for strings.
func (f *Filter) AddStrings(items []string, added []bool) {
	_, _ = embedded.AddBatch(f.core(), items, added, overfill)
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

// Count returns the number of adds that were new. After a merge it is an estimate.
func (f *Filter) Count() uint64 { return f.core().Count() }

// Capacity returns the number of items up to which the error rate holds.
func (f *Filter) Capacity() uint64 { return f.core().Params().Capacity }

// ErrorRate returns the error rate that the filter was sized for.
func (f *Filter) ErrorRate() float64 { return f.core().Params().ErrorRate }

// Size returns the size of the bitmap in bytes. One of more than 1 MiB lies
// outside the Go heap, and is freed when the filter is collected.
func (f *Filter) Size() uint64 { return f.core().Describe().Bytes() }

// Fill returns the share of bits that are set. It is about a half at capacity.
func (f *Filter) Fill() float64 { return f.core().Measure().Fill }

// EstimatedErrorRate returns the present chance of a false positive, from the bits.
func (f *Filter) EstimatedErrorRate() float64 { return f.core().Measure().ErrorRate }

// Merge adds all that the sources hold. They must have been made with f's
// capacity and error rate, and the union must keep that rate; otherwise Merge
// changes nothing and returns an [ErrMerge].
func (f *Filter) Merge(sources ...*Filter) error {
	cores := make([]*embedded.Filter, len(sources))
	for i, source := range sources {
		cores[i] = source.core()
	}
	return f.core().Merge(cores)
}

// Clear empties the filter in one step. It fails only if a new bitmap is refused memory.
func (f *Filter) Clear() error { return f.core().Clear() }

// WriteTo writes the filter in a versioned, checksummed format, which package
// scalable and "bloomd copy" read too. Adds may go on meanwhile: every item
// added before the call is written.
func (f *Filter) WriteTo(w io.Writer) (int64, error) { return f.core().WriteTo(w) }

// ReadFrom replaces f with the next filter in r, and reads nothing past it.
// On an error f stays as it was. The error is [io.EOF] if r was at its end.
func (f *Filter) ReadFrom(r io.Reader) (int64, error) { return f.core().Read(r, fixedSize) }

// MarshalBinary returns what [Filter.WriteTo] writes. Package gob uses it.
func (f Filter) MarshalBinary() ([]byte, error) { return f.core().MarshalBinary() }

// UnmarshalBinary replaces f with the filter that data holds.
func (f *Filter) UnmarshalBinary(data []byte) error { return f.core().Unmarshal(data, fixedSize) }

// MarshalText returns what [Filter.WriteTo] writes, in standard base64. So a
// Filter, held by value or by pointer, is a string in JSON, XML and the like.
func (f Filter) MarshalText() ([]byte, error) { return f.core().MarshalText() }

// UnmarshalText replaces f with the filter that text holds.
func (f *Filter) UnmarshalText(text []byte) error { return f.core().UnmarshalText(text, fixedSize) }

func fixedSize(params stack.Params) error {
	if params.Expansion > 0 || params.Window > 0 {
		return errors.New("bloom: this filter grows or has a window: read it with package scalable")
	}
	return nil
}
