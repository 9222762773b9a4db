package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	classic "github.com/bits-and-blooms/bloom/v3"
	"github.com/cespare/xxhash/v2"
	"github.com/greatroar/blobloom"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/bloom"
)

// embeddedRows compare package bloom with bits-and-blooms and blobloom, which have no batch calls, in this process.
func embeddedRows() []row {
	var rows []row
	for _, size := range []struct {
		items       uint32
		batchTarget float64
	}{{2e6, 3.5}, {100e6, 10}} {
		add := func(name string, target float64, job embeddedJob) {
			job.capacity = size.items
			rows = append(rows, row{name: fmt.Sprintf("embedded/%s-%dm", name, size.items/1e6), target: target, job: job})
		}
		add("lookup", 2.5, embeddedJob{})
		add("lookup-blobloom", 1.5, embeddedJob{blobloom: true})
		add("lookup-batch", size.batchTarget, embeddedJob{batch: true})
		add("add", 2, embeddedJob{adds: true})
		add("add-batch", size.batchTarget, embeddedJob{adds: true, batch: true})
	}
	return rows
}

// A library is a filter behind calls that take a run of items, so that the indirection costs nothing.
type library struct {
	add    func(items [][]byte)
	lookup func(items [][]byte, found []bool)
}

type embeddedJob struct {
	capacity    uint32
	adds, batch bool
	blobloom    bool // is the reference for lookups
}

func (j embeddedJob) sides(l *lab) ([]side, error) {
	l.stopServers()
	ours, err := bloom.New(uint64(j.capacity), 0.01)
	if err != nil {
		return nil, err
	}
	theirs := classic.NewWithEstimates(uint(j.capacity), 0.01)
	single := library{
		add: func(items [][]byte) {
			for _, item := range items {
				ours.Add(item)
			}
		},
		lookup: func(items [][]byte, found []bool) {
			for i, item := range items {
				found[i] = ours.Contains(item)
			}
		},
	}
	batched := library{func(items [][]byte) { ours.AddBatch(items, nil) }, ours.ContainsBatch}
	reference := library{
		add: func(items [][]byte) {
			for _, item := range items {
				theirs.Add(item)
			}
		},
		lookup: func(items [][]byte, found []bool) {
			for i, item := range items {
				found[i] = theirs.Test(item)
			}
		},
	}
	measured := single
	if j.batch {
		measured = batched
	}
	duration := l.options.Duration
	if j.adds {
		clearTheirs := func() error { theirs.ClearAll(); return nil }
		return []side{
			{"bloom", func() (sample, error) { return timeAdds(measured, ours.Clear, j.capacity, duration) }},
			{"bits-and-blooms", func() (sample, error) { return timeAdds(reference, clearTheirs, j.capacity, duration) }},
		}, nil
	}

	addRange(batched, j.capacity, slowOperation)
	lookups := side{"bloom", func() (sample, error) { return timeLookups(measured, j.capacity, duration) }}
	if j.blobloom {
		reference = newBlobloom(j.capacity)
		addRange(reference, j.capacity, slowOperation)
		return []side{lookups, {"blobloom", func() (sample, error) { return timeLookups(reference, j.capacity, duration) }}}, nil
	}

	// Filling the reference with 100 million items takes half a minute: it gets noise, as a noisy filter does.
	held := min(j.capacity, 4e6)
	if words := theirs.BitSet().Words(); held < j.capacity {
		for i := range words {
			words[i] = rand.Uint64()
		}
	}
	addRange(reference, held, slowOperation)
	return []side{lookups, {"bits-and-blooms", func() (sample, error) { return timeLookups(reference, held, duration) }}}, nil
}

// newBlobloom hashes with xxhash, since blobloom leaves that to its user.
func newBlobloom(capacity uint32) library {
	filter := blobloom.NewOptimized(blobloom.Config{Capacity: uint64(capacity), FPRate: 0.01})
	return library{
		add: func(items [][]byte) {
			for _, item := range items {
				filter.Add(xxhash.Sum64(item))
			}
		},
		lookup: func(items [][]byte, found []bool) {
			for i, item := range items {
				found[i] = filter.Has(xxhash.Sum64(item))
			}
		},
	}
}

const runLength = 1000

// A run is items that lie side by side in memory.
type run struct {
	ids   [runLength]uint32
	items [runLength][]byte
	text  []byte
}

func (r *run) fill(id func(place uint32) uint32) [][]byte {
	r.text = r.text[:0]
	for i := range r.items {
		start := len(r.text)
		r.ids[i] = id(uint32(i))
		r.text = load.Varied.AppendItem(r.text, r.ids[i])
		r.items[i] = r.text[start:]
	}
	return r.items[:]
}

// addRange adds the ids below count, or as many as fit in limit. Only the library's own time counts.
func addRange(filter library, count uint32, limit time.Duration) (added uint32, spent time.Duration) {
	for r := new(run); added < count && spent < limit; added += runLength {
		items := r.fill(func(place uint32) uint32 { return added + place })
		start := time.Now()
		filter.add(items)
		spent += time.Since(start)
	}
	return added, spent
}

// timeAdds fills the filter from empty, as often as the duration allows.
func timeAdds(filter library, empty func() error, capacity uint32, duration time.Duration) (sample, error) {
	var items float64
	var spent time.Duration
	for spent < duration {
		if err := empty(); err != nil {
			return sample{}, err
		}
		added, took := addRange(filter, capacity, duration-spent)
		if _, err := timeLookups(filter, added, time.Millisecond); err != nil {
			return sample{}, err
		}
		items, spent = items+float64(added), spent+took
	}
	return sample{value: items / spent.Seconds()}, nil
}

// timeLookups mixes hits among the ids below held with misses, at random.
func timeLookups(filter library, held uint32, duration time.Duration) (sample, error) {
	r, found := new(run), make([]bool, runLength)
	var spent time.Duration
	var count, hits int
	for ; spent < duration; count += runLength {
		first := rand.Uint32N(held)
		items := r.fill(func(place uint32) uint32 { return (first+place)%held | rand.Uint32()&load.FirstAbsent })
		start := time.Now()
		filter.lookup(items, found)
		spent += time.Since(start)
		for i, id := range r.ids {
			if found[i] {
				hits++
			} else if id < held {
				return sample{}, errDenied
			}
		}
	}
	if hits > count*6/10 {
		return sample{}, fmt.Errorf("the filter found %d of %d items, of which half were added", hits, count)
	}
	return sample{value: float64(count) / spent.Seconds()}, nil
}
