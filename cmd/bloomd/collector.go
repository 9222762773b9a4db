package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go lets garbage grow to the size of the live heap, which here is mostly small
// filters that stay. The server allows a fixed amount, or a tenth of a large heap.
const (
	garbageBytes      = 32 << 20
	minGarbagePercent = 10
	maxGarbagePercent = 400
)

// paceCollector sets the garbage allowed after each collection, unless the user has set GOGC.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(garbagePercent(live[0].Value.Uint64()))
	// The next collection frees this. A smaller object might share its memory and outlive that.
	runtime.AddCleanup(new([32]byte), func(again func()) { again() }, paceCollector)
}

func garbagePercent(liveBytes uint64) int {
	return int(min(max(100*garbageBytes/max(liveBytes, 1), minGarbagePercent), maxGarbagePercent))
}
