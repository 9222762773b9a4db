package main

import "github.com/bloomd-io/bloomd/bench/internal/load"

// scriptRows send EVALSHA: of one BF call, or of a loop that makes one for each of its items.
func scriptRows() []row {
	scripted := func(op load.Op, items, depth int) load.Workload {
		workload := batches(op, items, depth)
		workload.Scripted = true
		return workload
	}
	return []row{
		traffic("scripts/exists-pipeline-64", 1.5, on(standard), scripted(load.Lookups, 0, 64)),
		traffic("scripts/exists-loop-100", 1.5, on(standard), scripted(load.Lookups, 100, 1)),
		traffic("scripts/add-pipeline-64", 1.5, on(empty), scripted(load.Adds, 0, 64)),
		traffic("scripts/add-loop-100", 1.5, on(empty), scripted(load.Adds, 100, 1)),
	}
}
