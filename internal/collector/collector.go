// Package collector keeps Go's garbage within what the process can spare.
// It changes none of the collector's settings until a program calls [Limit] or [Pace].
package collector

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// Go lets garbage grow to the size of the live heap, which here is mostly small
// filters that stay. The server allows a fixed amount, or a tenth of a large heap.
const (
	maxGarbageBytes   = 32 << 20
	minGarbagePercent = 10
	maxGarbagePercent = 400

	// programBytes is resident without Go counting it: the program's code and constants.
	programBytes = 32 << 20
	// largeAllocation is the least that is worth a look at the heap.
	largeAllocation = 1 << 20
)

var (
	processLimit atomic.Int64 // 0 until Limit, or if it is not known
	paced        atomic.Bool
	mapped       atomic.Int64
	unchecked    atomic.Int64 // bytes mapped since the last look at the heap

	started   sync.Once
	adjusting sync.Mutex
)

// Limit makes the collector work harder as the process nears so many bytes, unless GOMEMLIMIT is set.
// 0 is no limit.
func Limit(bytes int64) {
	processLimit.Store(bytes)
	started.Do(adjustAfterEachCollection)
	adjust()
}

// Pace bounds the garbage far from the limit too, unless GOGC is set.
func Pace() {
	paced.Store(os.Getenv("GOGC") == "")
	started.Do(adjustAfterEachCollection)
	adjust()
}

func adjustAfterEachCollection() {
	adjust()
	// The next collection frees this object and runs its cleanup. Go packs smaller ones together, which could keep one alive.
	runtime.AddCleanup(new([32]byte), func(again func()) { again() }, adjustAfterEachCollection)
}

func adjust() {
	adjusting.Lock()
	defer adjusting.Unlock()
	limit, now := processLimit.Load(), readHeap()
	if paced.Load() {
		debug.SetGCPercent(garbagePercent(limit, now.live))
	}
	if soft := softLimit(limit, mapped.Load(), now.live+now.overhead); limit > 0 && soft != now.limit && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(soft)
	}
}

// garbageBytes returns the garbage that a process with that limit allows itself.
func garbageBytes(limit int64) int64 {
	if limit == 0 {
		return maxGarbageBytes
	}
	return min(limit/32, maxGarbageBytes)
}

func garbagePercent(limit, live int64) int {
	return int(min(max(100*garbageBytes(limit)/max(live, 1), minGarbagePercent), maxGarbagePercent))
}

// leftForGo returns what the rest of the process leaves of its limit.
func leftForGo(limit, mapped int64) int64 {
	kernel := limit / 64 // page tables, and sockets
	return limit - programBytes - kernel - mapped
}

// softLimit stays above what Go needs, or the collector would never rest:
// bitmaps count in full, although only the pages that have been written to are resident.
func softLimit(limit, mapped, needed int64) int64 {
	return max(leftForGo(limit, mapped), needed+max(garbageBytes(limit)/2, needed/32))
}

// Mapped notes that memory is about to be used outside the Go heap or, if bytes is negative, that it no longer is.
func Mapped(bytes int64) {
	mapped.Add(bytes)
	limit := processLimit.Load()
	if limit == 0 || unchecked.Add(max(bytes, -bytes)) < garbageBytes(limit)/2 {
		return
	}
	unchecked.Store(0)
	adjust()
	// Go returns memory beyond its limit only when it allocates, and filling a mapped bitmap allocates nothing.
	if now, left := readHeap(), leftForGo(limit, mapped.Load()); bytes > 0 && left > 0 && now.used+now.free > left {
		debug.FreeOSMemory()
		adjust()
	}
}

// MakeRoom is called before a large allocation, and collects garbage if the allocation
// would pass the soft limit. Go itself would allocate first, and collect afterwards.
func MakeRoom(bytes int64) {
	if bytes >= largeAllocation {
		if now := readHeap(); now.used+bytes > now.limit {
			runtime.GC()
		}
	}
}

// Release returns all garbage to the system, in a process that has a limit.
func Release() {
	if processLimit.Load() > 0 {
		debug.FreeOSMemory()
	}
}

// A heap describes the memory that Go manages, in bytes.
type heap struct {
	limit    int64 // the soft one
	live     int64 // at the last collection
	used     int64 // objects, dead or alive, and overhead
	overhead int64 // stacks, gaps and the runtime's own
	free     int64 // and still resident
}

func readHeap() heap {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	used := value(2) - value(3) - value(4)
	return heap{limit: value(0), live: value(1), used: used, overhead: used - value(5), free: value(4)}
}
