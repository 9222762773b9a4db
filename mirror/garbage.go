package mirror

import (
	"runtime"
	"runtime/metrics"
	"sync/atomic"
)

// minGarbage is the least that is worth a collection.
const minGarbage = 8 << 20

// garbage is the bytes of the bitmaps that mirrors have dropped since they last started a collection.
var garbage atomic.Int64

// collect counts a bitmap that was dropped. Lookups may still be reading it, so only the collector can free it, but
// that does not see its memory. So collect runs a collection once that frees enough for its work.
func collect(bytes int64) {
	if bytes == 0 || garbage.Add(bytes) < minGarbage {
		return
	}
	work := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}}
	if metrics.Read(work); garbage.Load() >= int64(work[0].Value.Uint64()/4) && garbage.Swap(0) > 0 {
		runtime.GC()
	}
}
