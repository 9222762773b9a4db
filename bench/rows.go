package main

import (
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/bench/internal/load"
)

var (
	standard   = full(20e6, 0.01)
	empty      = filter{errorRate: 0.01, capacity: 20e6}
	partlyFull = filter{errorRate: 0.01, capacity: 20e6, items: 1e6}
	grown      = filter{items: 5e6} // from the defaults, to 16 layers
	manyKeys   = filter{keys: 100e3, capacity: 100, items: 10}
	gigabyte   = filter{errorRate: 0.01, capacity: 800e6, items: 2e6, noisy: true}
)

// batches is BF.MEXISTS or BF.MADD over 8 connections.
func batches(op load.Op, items, depth int) load.Workload {
	return load.Workload{Op: op, Batch: items, Pipeline: depth, Connections: 8}
}

// pipelined is BF.EXISTS or BF.ADD over 8 connections.
func pipelined(op load.Op, depth int) load.Workload { return batches(op, 0, depth) }

func unpipelined(op load.Op, connections int) load.Workload {
	return load.Workload{Op: op, Pipeline: 1, Connections: connections}
}

func on(f filter) serverJob { return serverJob{filter: f} }

// allRows lists the rows in an order that lets neighbours share servers and filters.
func allRows() []row {
	return slices.Concat(coreRows(), itemRows(), userRows(), scriptRows(), wideRows(), clientRows(), mirrorRows(), memoryRows(), manyRows(), sparseRows(), largeRows(), groupRows(), clusterRows(), embeddedRows())
}

func coreRows() []row {
	always := serverJob{filter: empty, fsync: "always"}
	return []row{
		traffic("core/mexists-1000", 10, on(standard), batches(load.Lookups, 1000, 1)),
		traffic("core/mexists-100", 3, on(standard), batches(load.Lookups, 100, 1)),
		traffic("core/exists-pipeline-64", 5.5, on(standard), pipelined(load.Lookups, 64)),
		traffic("core/exists-pipeline-16", 2, on(standard), pipelined(load.Lookups, 16)),
		traffic("core/exists-50-connections", 1, on(standard), unpipelined(load.Lookups, 50)),
		traffic("core/madd-100-everysec", 5, on(empty), batches(load.Adds, 100, 4)),
		traffic("core/add-pipeline-64-everysec", 4, on(empty), pipelined(load.Adds, 64)),
		traffic("core/add-50-connections-everysec", 1, on(empty), unpipelined(load.Adds, 50)),
		traffic("core/madd-100-always", 4, always, batches(load.Adds, 100, 4)),
		traffic("core/add-pipeline-64-always", 3, always, pipelined(load.Adds, 64)),
		traffic("core/add-50-connections-always", 1, always, unpipelined(load.Adds, 50)),
	}
}

// itemRows look up the kinds of text that people store, in a filter that holds half of its list.
func itemRows() []row {
	list := func(name string, kind load.Kind) row {
		return traffic("items/"+name, 3, on(fullOf(kind, kind.Held())), batches(load.Lookups, 1000, 1))
	}
	return []row{list("ids", load.IDs), list("emails", load.Emails), list("uuids", load.UUIDs), list("urls", load.URLs), list("words", load.Words)}
}

// wideRows change one thing each. Batched work on one native filter with items
// of up to 100 bytes must reach 3×, and everything else 1×.
func wideRows() []row {
	lookups, adds := batches(load.Lookups, 1000, 1), batches(load.Adds, 100, 4)
	resp3 := load.Workload{Pipeline: 64, Connections: 8, RESP3: true}
	manyConnections := load.Workload{Pipeline: 64, Connections: 1000}
	transactions := load.Workload{Op: load.Mixed, Pipeline: 64, Connections: 8, Transaction: true}
	writers := load.Workload{Op: load.Adds, Batch: 1000, Pipeline: 1, Connections: 4, Background: true}
	huge := filter{errorRate: 0.01, capacity: 500e6, items: 2e6, noisy: true}
	thousandLayers := filter{errorRate: 0.01, capacity: 100, expansion: 1, items: 100e3}
	window := func(f *filter) { f.windowed = true }
	imported := func(f *filter) { f.imported = true }
	againstTenth := serverJob{filter: standard, referenceName: "100,000 items", reference: throughput(load.Workload{Batch: 100e3, Pipeline: 1, Connections: 2})}
	encrypted := serverJob{setup: setup{tls: true}, filter: standard}
	bothCores := serverJob{setup: setup{bothCores: true}, filter: standard}

	rows := []row{
		traffic("wide/resp3-pipeline-64", 3, on(standard), resp3),
		traffic("wide/1000-connections", 1, on(standard), unpipelined(load.Lookups, 1000)),
		traffic("wide/1000-connections-pipeline-64", 3, on(standard), manyConnections),
		traffic("wide/mexists-1000000", 0.7, againstTenth, load.Workload{Batch: 1e6, Pipeline: 1, Connections: 2}),
		traffic("wide/imported-lookups", 1, on(standard.with(imported)), lookups),
		traffic("wide/windowed-lookups", 1, on(standard.with(window)), lookups),
		traffic("wide/imported-adds", 1, on(partlyFull.with(imported)), adds),
		traffic("wide/windowed-adds", 1, on(empty.with(window)), adds),
		traffic("wide/mixed-pipeline-64", 3, on(partlyFull), pipelined(load.Mixed, 64)),
		traffic("wide/multi-exec-64", 3.5, on(partlyFull), transactions),
		traffic("wide/lookups-beside-writers", 3, on(partlyFull), lookups, writers),
		traffic("wide/100000-keys-lookups", 1, on(manyKeys), pipelined(load.Lookups, 64)),
		traffic("wide/100000-keys-adds", 1, on(manyKeys), pipelined(load.Adds, 64)),
		traffic("wide/16-layers-misses", 4, on(grown), batches(load.Misses, 1000, 1)),
		traffic("wide/1000-layers", 3, on(thousandLayers), batches(load.Lookups, 100, 1)),
		traffic("wide/size-1k", 3, on(full(1e3, 0.01)), lookups),
		traffic("wide/size-1m", 5.5, on(full(1e6, 0.01)), lookups),
	}
	for _, rate := range []float64{0.1, 1e-4, 1e-6, 1e-9} {
		rows = append(rows, traffic(fmt.Sprintf("wide/rate-%.0e", rate), 3, on(full(2e6, rate)), lookups))
	}
	return append(rows,
		traffic("wide/rate-1e-09-adds", 3, on(filter{errorRate: 1e-9, capacity: 20e6}), adds),
		traffic("wide/item-4-bytes", 3, on(fullOf(load.Bytes4, 1e6)), lookups),
		traffic("wide/item-16-bytes", 3, on(fullOf(load.Bytes16, 1e6)), lookups),
		traffic("wide/item-100-bytes", 3, on(fullOf(load.Bytes100, 1e6)), lookups),
		traffic("wide/item-1000-bytes", 1, on(fullOf(load.Bytes1000, 1e5)), batches(load.Lookups, 100, 1)),
		traffic("wide/size-500m", 3, serverJob{setup: setup{noRewrite: true}, filter: huge}, lookups),
		traffic("wide/tls-mexists-1000", 3, encrypted, lookups),
		traffic("wide/tls-pipeline-64", 3, encrypted, pipelined(load.Lookups, 64)),
		traffic("wide/both-cores-lookups", 3, bothCores, lookups),
		traffic("wide/both-cores-adds", 3, serverJob{setup: bothCores.setup, filter: empty}, adds),
	)
}
