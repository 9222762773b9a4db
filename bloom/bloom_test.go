package bloom_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bloomd-io/bloomd/bloom"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
	"github.com/bloomd-io/bloomd/scalable"
)

func mustNew(t testing.TB, capacity uint64, errorRate float64) *bloom.Filter {
	t.Helper()
	f, err := bloom.New(capacity, errorRate)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func ids(from, to int) (items []string) {
	for i := from; i < to; i++ {
		items = append(items, strconv.Itoa(i))
	}
	return items
}

func TestBadParametersAreRefused(t *testing.T) {
	for _, c := range []struct {
		capacity  uint64
		errorRate float64
	}{{0, 0.01}, {1<<40 + 1, 0.01}, {10, 0}, {10, 1}, {10, -1}, {10, math.NaN()}, {10, 1e-31}} {
		if _, err := bloom.New(c.capacity, c.errorRate); err == nil {
			t.Errorf("New(%d, %g) succeeded", c.capacity, c.errorRate)
		}
	}
}

func TestPastCapacityItemsAreKeptAndTheEstimateRises(t *testing.T) {
	f, items := mustNew(t, 1000, 0.01), ids(0, 3000)
	f.AddStrings(items[:1000], nil)
	if fill, rate := f.Fill(), f.EstimatedErrorRate(); fill < 0.4 || fill > 0.6 || rate < 0.004 || rate > 0.01 {
		t.Errorf("at capacity: fill %g, rate %g", fill, rate)
	}
	f.AddStrings(items[1000:], nil)
	found := make([]bool, len(items))
	f.ContainsStrings(items, found)
	if slices.Contains(found, false) || f.EstimatedErrorRate() < 0.2 || f.Capacity() != 1000 || f.Count() < 2500 {
		t.Errorf("overfilled: rate %g, count %d, all found: %v", f.EstimatedErrorRate(), f.Count(), !slices.Contains(found, false))
	}
}

func TestOneOfManyAddersIsToldNew(t *testing.T) {
	f, items := mustNew(t, 5000, 1e-9), ids(0, 5000)
	var told atomic.Uint64
	var adders sync.WaitGroup
	for range 4 {
		adders.Go(func() {
			for _, item := range items {
				if f.AddString(item) {
					told.Add(1)
				}
				if !f.Contains([]byte(item)) {
					t.Errorf("%s is denied after its add", item)
				}
			}
		})
	}
	adders.Wait()
	if told.Load() != 5000 || f.Count() != 5000 {
		t.Errorf("%d adds were new, and the count is %d", told.Load(), f.Count())
	}
}

func TestAddsAndLookupsDoNotAllocate(t *testing.T) {
	f, texts := mustNew(t, 1e6, 1e-4), ids(0, 100)
	items, results := bytes.Fields([]byte("a b c")), make([]bool, 100)
	if allocations := testing.AllocsPerRun(10, func() {
		var local [40]byte // must not be moved to the heap
		f.Add(local[:])
		f.Contains(local[:])
		f.ContainsBatch([][]byte{local[:3], local[:]}, results)
		f.Add(items[0])
		f.AddString(texts[0])
		f.AddBatch(items, results)
		f.AddStrings(texts, nil)
		f.Contains(items[0])
		f.ContainsString(texts[0])
		f.ContainsBatch(items, results)
		f.ContainsStrings(texts, results)
	}); allocations != 0 {
		t.Errorf("%g allocations", allocations)
	}
}

func TestFilesAreSharedWithScalable(t *testing.T) {
	f := mustNew(t, 100, 1e-6)
	f.AddString("a")
	data, err := f.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	var other scalable.Filter
	if err := other.UnmarshalBinary(data); err != nil || !other.ContainsString("a") || !other.Options().NonScaling {
		t.Errorf("scalable read %+v, %v", other.Options(), err)
	}
	growing, _ := new(scalable.Filter).MarshalBinary()
	if err := f.UnmarshalBinary(growing); err == nil || !f.ContainsString("a") {
		t.Errorf("a growing filter replaced a fixed one: %v", err)
	}
}

func TestMergeAndClear(t *testing.T) {
	a, b := mustNew(t, 100, 1e-6), mustNew(t, 100, 1e-6)
	b.AddString("b")
	if err := a.Merge(b, mustNew(t, 101, 1e-6)); !errors.Is(err, bloom.ErrMerge) || a.ContainsString("b") {
		t.Errorf("merging another capacity: %v", err)
	}
	if err := a.Merge(b); err != nil || !a.ContainsString("b") {
		t.Errorf("merging: %v", err)
	}
	if err := a.Clear(); err != nil || a.ContainsString("b") || a.Count() != 0 || a.ErrorRate() != 1e-6 {
		t.Errorf("clearing: %v", err)
	}
}

// counters calls do with batches of the eight-byte numbers in a range.
func counters(from, to uint64, do func(items [][]byte)) {
	items := slices.Collect(slices.Chunk(make([]byte, 8*1000), 8))
	for ; from < to; from += uint64(len(items)) {
		for i, item := range items {
			binary.LittleEndian.PutUint64(item, from+uint64(i))
		}
		do(items)
	}
}

func TestMoreThanTwoToThe33Bits(t *testing.T) {
	testenv.Long(t)
	const capacity, strangers = 900_000_000, 20_000_000
	f, found := mustNew(t, capacity, 0.01), make([]bool, 1000)
	counters(0, capacity, func(items [][]byte) { f.AddBatch(items, nil) })
	count := func(from, to uint64) (present float64) {
		counters(from, to, func(items [][]byte) {
			f.ContainsBatch(items, found)
			for _, yes := range found {
				if yes {
					present++
				}
			}
		})
		return present
	}
	held, rate := count(0, capacity), count(capacity, capacity+strangers)/strangers
	t.Logf("%d bits deliver %g", f.Size()*8, rate)
	if f.Size()*8 <= 1<<33 || held != capacity || rate > 0.01 {
		t.Errorf("%d bits hold %g items at a rate of %g", f.Size()*8, held, rate)
	}
}
