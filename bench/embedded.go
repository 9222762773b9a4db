package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	classic "github.com/bits-and-blooms/bloom/v3"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/bloom"
)

// embeddedRows compare package bloom with bits-and-blooms, which has no batch calls, in this process.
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

	// Filling the reference with 100 million items takes half a minute: it gets noise, as a noisy filter does.
	held := min(j.capacity, 4e6)
	if words := theirs.BitSet().Words(); held < j.capacity {
		for i := range words {
			words[i] = rand.Uint64()
		}
	}
	addRange(batched, j.capacity, slowOperation)
	addRange(reference, held, slowOperation)
	return []side{
		{"bloom", func() (sample, error) { return timeLookups(measured, j.capacity, duration) }},
		{"bits-and-blooms", func() (sample, error) { return timeLookups(reference, held, duration) }},
	}, nil
}

const runLength = 1000

func newRun() [][]byte {
	buffer := bytes.Repeat([]byte("-"), 16*runLength)
	items := make([][]byte, runLength)
	for i := range items {
		items[i] = buffer[16*i:][:16]
	}
	return items
}

// addRange adds the ids below count, or as many as fit in limit. Only the library's own time counts.
func addRange(filter library, count uint32, limit time.Duration) (added uint32, spent time.Duration) {
	for items := newRun(); added < count && spent < limit; added += runLength {
		for i, item := range items {
			binary.LittleEndian.PutUint32(item, added+uint32(i))
		}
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
	items, found := newRun(), make([]bool, runLength)
	var spent time.Duration
	var count, hits int
	for ; spent < duration; count += runLength {
		for _, item := range items {
			binary.LittleEndian.PutUint32(item, rand.Uint32N(held)|rand.Uint32()&load.FirstAbsent)
		}
		start := time.Now()
		filter.lookup(items, found)
		spent += time.Since(start)
		for i, item := range items {
			if found[i] {
				hits++
			} else if binary.LittleEndian.Uint32(item) < held {
				return sample{}, errors.New("the filter denied an item that it was given")
			}
		}
	}
	if hits > count*6/10 {
		return sample{}, fmt.Errorf("the filter found %d of %d items, of which half were added", hits, count)
	}
	return sample{value: float64(count) / spent.Seconds()}, nil
}
