package keyspace

import (
	"testing"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// BenchmarkSmallFilters reports what each of many default filters costs to create and to restore.
func BenchmarkSmallFilters(b *testing.B) {
	b.Run("create", func(b *testing.B) {
		k := New(Options{Stored: true})
		k.Start(nil)
		defer k.Close()
		s, keys := k.NewSession(), items("key:%d", 0, b.N)
		b.ReportAllocs()
		b.ResetTimer()
		for i, key := range keys {
			_, err := s.Add(key, keys[i:i+1], nil, WithDefaults)
			must(b, err)
			must(b, s.Commit())
		}
	})
	b.Run("restore", func(b *testing.B) {
		s, _ := start(b, Options{})
		must(b, s.Reserve([]byte("f"), stack.Defaults))
		e, k := s.find([]byte("f")), New(Options{Stored: true})
		var states [][]byte
		for _, key := range items("key:%d", 0, b.N) {
			e.key = string(key)
			states = append(states, e.appendState(nil))
		}
		chunk := make([]byte, e.stack.Describe().Bytes())
		b.ReportAllocs()
		b.ResetTimer()
		restorer, err := k.Restore([]byte{1})
		must(b, err)
		for id, state := range states {
			must(b, restorer.Filter(uint64(id), state))
		}
		restorer.EndFilters()
		loader := restorer.NewChunkLoader()
		for id := range states {
			must(b, loader.Chunk(uint64(id), 0, 0, chunk))
		}
	})
}
