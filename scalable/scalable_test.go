package scalable_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/scalable"
)

func mustNew(t rapid.TB, options scalable.Options) *scalable.Filter {
	t.Helper()
	f, err := scalable.New(options)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func ids(from, to int) []string {
	items := make([]string, to-from)
	for i := range items {
		items[i] = strconv.Itoa(from + i)
	}
	return items
}

func mustAdd(t rapid.TB, f *scalable.Filter, items []string) {
	t.Helper()
	if _, err := f.AddStrings(items, nil); err != nil {
		t.Fatal(err)
	}
}

// present counts the items that f admits.
func present(f *scalable.Filter, items []string) (n int) {
	found := make([]bool, len(items))
	f.ContainsStrings(items, found)
	for _, yes := range found {
		if yes {
			n++
		}
	}
	return n
}

func encoded(t rapid.TB, f *scalable.Filter) []byte {
	t.Helper()
	data, err := f.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, options := range []scalable.Options{
		{ErrorRate: 1}, {Expansion: -1}, {Expansion: 32769}, {Expansion: 2, NonScaling: true}, {Window: -time.Second}, {Window: time.Microsecond},
	} {
		if _, err := scalable.New(options); err == nil {
			t.Errorf("%+v was accepted", options)
		}
	}
}

func TestBatchesDoWhatSingleCallsDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		options := scalable.Options{
			ErrorRate: rapid.SampledFrom([]float64{0.25, 0.01, 1e-9}).Draw(t, "rate"),
			Capacity:  rapid.Uint64Range(1, 200).Draw(t, "capacity"),
			Expansion: rapid.IntRange(0, 3).Draw(t, "expansion"),
		}
		options.NonScaling = options.Expansion == 0
		batched, single := mustNew(t, options), mustNew(t, options)
		for range 4 {
			items := rapid.SliceOfN(rapid.SampledFrom(ids(0, 500)), rapid.IntRange(0, 200).Draw(t, "least"), 200).Draw(t, "items")
			added, found := make([]bool, len(items)), make([]bool, len(items))
			n, batchErr := batched.AddStrings(items, added)
			for i, item := range items[:min(n+1, len(items))] {
				isNew, err := single.AddString(item)
				if i < n && (err != nil || isNew != added[i]) || i == n && (!errors.Is(err, scalable.ErrFull) || !errors.Is(batchErr, err)) {
					t.Fatalf("item %d of %d: %v, %v alone, and %v, %v in a batch", i, n, isNew, err, added[i], batchErr)
				}
			}
			batched.ContainsStrings(items, found)
			for i, item := range items {
				if found[i] != single.ContainsString(item) || i < n && !found[i] {
					t.Fatalf("item %d of %d: found %v", i, n, found[i])
				}
			}
		}
		if !bytes.Equal(encoded(t, batched), encoded(t, single)) {
			t.Fatal("the filters differ")
		}
	})
}

func TestGrowthBesideLookupsDeniesNothing(t *testing.T) {
	f := mustNew(t, scalable.Options{ErrorRate: 1e-9, Capacity: 1})
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for batch := range slices.Chunk(ids(0, 20_000), 50) {
				if _, err := f.AddStrings(batch, nil); err != nil || present(f, batch) != len(batch) {
					t.Errorf("a batch is denied after its add: %v", err)
				}
			}
		})
	}
	clients.Wait()
	if f.Count() != 20_000 || f.Layers() != 15 || f.Capacity() != 1<<15-1 {
		t.Errorf("%d items in %d layers for %d", f.Count(), f.Layers(), f.Capacity())
	}
}

func TestMergeOfShardsIsTheWhole(t *testing.T) {
	for _, capacity := range []int{1000, 200_000} {
		options := scalable.Options{Capacity: uint64(capacity)}
		union, a, b := mustNew(t, options), mustNew(t, options), mustNew(t, options)
		mustAdd(t, a, ids(0, capacity*7/10))
		mustAdd(t, b, ids(capacity*4/10, capacity))
		if err := union.Merge(a, b, a, union); err != nil {
			t.Fatal(err)
		}
		if n := present(union, ids(0, capacity)); n != capacity || math.Abs(float64(union.Count())/float64(capacity)-1) > 0.03 {
			t.Errorf("the union holds %d of %d, and counts %d", n, capacity, union.Count())
		}
	}
}

func TestMergeTakesOverGrownLayers(t *testing.T) {
	small, grown := mustNew(t, scalable.Options{}), mustNew(t, scalable.Options{})
	mustAdd(t, small, ids(0, 10))
	mustAdd(t, grown, ids(0, 1000))
	if err := small.Merge(grown); err != nil || present(small, ids(0, 1000)) != 1000 || small.Layers() != grown.Layers() {
		t.Errorf("%d layers, %v", small.Layers(), err)
	}
}

func TestRefusedMergeChangesNothing(t *testing.T) {
	full := mustNew(t, scalable.Options{Capacity: 1000})
	mustAdd(t, full, ids(1000, 4000))
	f := mustNew(t, scalable.Options{Capacity: 1000})
	mustAdd(t, f, ids(0, 1000))
	before := encoded(t, f)
	for reason, source := range map[string]*scalable.Filter{
		"error rate would be broken": full,
		"error rates differ":         mustNew(t, scalable.Options{Capacity: 1000, ErrorRate: 0.02}),
		"expansions differ":          mustNew(t, scalable.Options{Capacity: 1000, NonScaling: true}),
		"window":                     mustNew(t, scalable.Options{Capacity: 1000, Window: time.Hour}),
	} {
		err := f.Merge(source)
		if !errors.Is(err, scalable.ErrMerge) || !bytes.Contains([]byte(err.Error()), []byte(reason)) || !bytes.Equal(encoded(t, f), before) {
			t.Errorf("want a refusal for %q, got %v", reason, err)
		}
	}
}

func TestWindowRemembersForOneWindowAndForgetsByOneAndAHalf(t *testing.T) {
	const window = time.Minute
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			f := mustNew(t, scalable.Options{ErrorRate: 1e-12, Capacity: 4, Window: window})
			lastAdd := map[string]time.Time{}
			for range 100 {
				time.Sleep(time.Duration(rapid.Int64Range(0, int64(window)).Draw(t, "pause")))
				item := rapid.SampledFrom(ids(0, 20)).Draw(t, "item")
				held := f.ContainsString(item)
				if isNew, err := f.AddString(item); err != nil || isNew == held {
					t.Fatalf("%s was held: %v; new: %v, %v", item, held, isNew, err)
				}
				lastAdd[item] = time.Now()
				time.Sleep(time.Duration(rapid.Int64Range(0, int64(2*window)).Draw(t, "wait")))
				for item, at := range lastAdd {
					if age, held := time.Since(at), f.ContainsString(item); age <= window && !held || age >= window*3/2 && held {
						t.Fatalf("%s is held after %v: %v", item, age, held)
					}
				}
				if n := present(f, ids(0, 20)); uint64(n) != f.Count() {
					t.Fatalf("%d items are held, and the count is %d", n, f.Count())
				}
			}
		})
	})
}

func TestWindowKeepsItsRateAndSizeUnderAnEndlessStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 2000
		f := mustNew(t, scalable.Options{Capacity: capacity, Window: time.Minute})
		limit, strangers := 3*f.Size(), ids(-50_000, 0)
		// A whole window's items in every half window: the fullest that generations get without growing.
		for burst := range 30 {
			mustAdd(t, f, ids(burst*capacity, (burst+1)*capacity))
			if wrong := present(f, strangers); f.Size() > limit || wrong > len(strangers)/100 {
				t.Fatalf("burst %d: %d bytes, %d false positives", burst, f.Size(), wrong)
			}
			time.Sleep(30 * time.Second)
		}
	})
}
