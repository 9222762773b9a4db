package bloom_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
)

// BenchmarkFilter reports the time per 16-byte item. Half of the lookups are hits.
func BenchmarkFilter(b *testing.B) {
	items, results := slices.Collect(slices.Chunk(make([]byte, 16*1000), 16)), make([]bool, 1000)
	for _, capacity := range []uint64{2e6, 100e6} {
		f := mustNew(b, capacity, 0.01)
		var next uint64
		batch := func() [][]byte {
			for _, item := range items {
				binary.LittleEndian.PutUint64(item, next%capacity+next%2*capacity)
				next++
			}
			return items
		}
		for next < capacity {
			f.AddBatch(batch()[:len(items)], nil)
		}
		run := func(name string, do func([][]byte)) {
			b.Run(fmt.Sprint(name, "/", capacity), func(b *testing.B) {
				for n := 0; n < b.N; n += len(items) {
					do(batch())
				}
			})
		}
		run("Contains", func(items [][]byte) {
			for i, item := range items {
				results[i] = f.Contains(item)
			}
		})
		run("ContainsBatch", func(items [][]byte) { f.ContainsBatch(items, results) })
		run("Add", func(items [][]byte) {
			for i, item := range items {
				results[i] = f.Add(item)
			}
		})
		run("AddBatch", func(items [][]byte) { f.AddBatch(items, results) })
	}
}
