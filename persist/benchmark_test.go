package persist

import (
	"fmt"
	"testing"
)

// benchmarkSaveAndOpen times a snapshot after each call of dirty, and then a start.
func benchmarkSaveAndOpen(b *testing.B, dirty func(n node, round int)) {
	options := standard(nil)
	options.Dir = b.TempDir()
	n := open(b, options)
	n.stopScheduling()
	round := 0
	b.Run("save", func(b *testing.B) {
		for ; b.Loop(); round++ {
			b.StopTimer()
			dirty(n, round)
			b.StartTimer()
			must(b, n.saveAndCompact())
		}
		b.SetBytes(n.snapshots.Bytes())
		b.ReportMetric(float64(n.snapshots.Bytes())/1e6, "MB-stored")
	})
	n.closeOnce.Do(func() { must(b, n.release()) })
	b.Run("open", func(b *testing.B) {
		for b.Loop() {
			n, err := tryOpen(options)
			must(b, err)
			b.SetBytes(n.snapshots.Bytes())
			must(b, n.CloseWithoutSave())
		}
	})
}

func BenchmarkGigabyteFilter(b *testing.B) {
	benchmarkSaveAndOpen(b, func(n node, round int) {
		if round == 0 {
			n.do(b, reserve("f", 800e6))
		}
		for batch := 500 * round; batch < 500*(round+1); batch++ { // 15 items for each chunk
			n.do(b, add("f", 1000*batch, 1000*batch+1000))
		}
	})
}

func BenchmarkMillionFilters(b *testing.B) {
	benchmarkSaveAndOpen(b, func(n node, round int) {
		for i := range 1_000_000 {
			must(b, add(fmt.Sprint("filter:", i), round, round+1)(n.session))
		}
		must(b, n.session.Commit())
	})
}
