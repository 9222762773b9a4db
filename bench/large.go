package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// largeRows are about one filter of 1 GB.
func largeRows() []row {
	job := func(take trial, referenceName string, reference trial) serverJob {
		return serverJob{
			setup:  setup{name: "large", noRewrite: true},
			filter: gigabyte,
			trial:  take, referenceName: referenceName, reference: reference,
		}
	}
	return []row{
		{name: "large/p99.9-during-snapshot", unit: seconds, target: 2, job: job(latencyDuringSnapshot, "no snapshot", quietLatency)},
		{name: "large/save-after-one-add", unit: bytesUsed, target: 1, once: true, job: job(bytesToSaveOneAdd, "limit", fixed(1e6))},
		{name: "large/peak-memory", unit: bytesUsed, target: 1, once: true, job: job(peakMemory, "1.1× filter + 150 MB", memoryLimit)},
		{name: "large/dump", unit: seconds, target: 1, job: job(dumpAll, "", nil)},
		{name: "large/copy-to-file", unit: seconds, target: 1, job: job(copyToFile, "", nil)},
		{name: "large/load", unit: seconds, target: 1, job: job(loadAll, "", nil)},
		{name: "large/restart", unit: seconds, target: 1, job: job(restart, "", nil)},
	}
}

// duringSnapshot changes every chunk, then runs workloads from BGSAVE until the snapshot is done.
func (s *server) duringSnapshot(workloads ...load.Workload) (load.Result, error) {
	const items = 500e3 // 15 for each chunk
	// After SAVE the journal is too short to start a snapshot by itself.
	if err := cmp.Or(s.call("SAVE"), s.add(s.filter.kind, s.takeIDs(items), items), s.settle()); err != nil {
		return load.Result{}, err
	}
	generator, err := s.generator(workloads...)
	if err != nil {
		return load.Result{}, err
	}
	defer generator.Close()
	if err := s.call("BGSAVE"); err != nil {
		return load.Result{}, err
	}
	ctx, done := context.WithCancel(context.Background())
	settled := make(chan error, 1)
	go func() {
		defer done()
		settled <- s.awaitSnapshot()
	}()
	result, err := generator.Run(ctx)
	return result, errors.Join(err, <-settled)
}

// awaitSnapshot asks seldom. Each INFO holds up the lookups behind it, and a hundred a second would make their tail.
func (s *server) awaitSnapshot() error {
	return poll(func() (bool, error) {
		time.Sleep(250 * time.Millisecond)
		busy, err := s.busy()
		return !busy, err
	})
}

var timedLookups = load.Workload{Pipeline: 1, Connections: 8, Timed: true}

func latencyDuringSnapshot(s *server) (sample, error) {
	return s.metered(func() (float64, error) { return tailLatency(s.duringSnapshot(timedLookups)) })
}

func quietLatency(s *server) (sample, error) {
	generator, err := s.generator(timedLookups)
	if err != nil {
		return sample{}, err
	}
	defer generator.Close()
	return s.warmThenMeter(func(ctx context.Context) (float64, error) { return tailLatency(generator.Run(ctx)) })
}

func tailLatency(result load.Result, err error) (float64, error) {
	if err != nil || len(result.Latencies) == 0 {
		return 0, cmp.Or(err, errors.New("no lookup was timed"))
	}
	return result.Latencies[len(result.Latencies)*999/1000].Seconds(), nil
}

func bytesToSaveOneAdd(s *server) (sample, error) {
	if err := s.call("SAVE"); err != nil {
		return sample{}, err
	}
	before, beforeErr := inspect(s.nodes[0].PID(), procfs.Proc.IO)
	for added := harness.Reply(""); !added.True(); {
		var err error
		if added, err = s.control.Call("BF.ADD", load.Key, s.filter.kind.Item(s.takeIDs(1))); err != nil {
			return sample{}, err
		}
	}
	saveErr := s.call("SAVE")
	after, afterErr := inspect(s.nodes[0].PID(), procfs.Proc.IO)
	written := max(after.WChar-before.WChar, after.WriteBytes-before.WriteBytes)
	return sample{value: float64(written)}, errors.Join(beforeErr, saveErr, afterErr)
}

// peakMemory gives the most that the process has ever held, once it has been through a snapshot under load.
func peakMemory(s *server) (sample, error) {
	if _, err := s.duringSnapshot(batches(load.Lookups, 1000, 1), batches(load.Adds, 100, 4)); err != nil {
		return sample{}, err
	}
	s.extraIDs = s.filter.capacity // past any that the load has used
	_, peak, err := memoryOf(s.nodes[0])
	return sample{value: peak}, err
}

func memoryLimit(s *server) (sample, error) {
	size, err := reportedSize(s)
	return sample{value: 1.1*size.value + 150e6}, err
}

func dumpAll(s *server) (sample, error) {
	return s.timed(func() error { return s.control.Dump(load.Key, func(harness.Chunk) error { return nil }) })
}

func copyToFile(s *server) (sample, error) {
	path := filepath.Join(s.lab.dir, "copy")
	defer os.RemoveAll(path)
	return s.timed(func() error {
		_, err := output(exec.Command(s.lab.binary, "copy", "redis://"+s.nodes[0].Addr(), path))
		return err
	})
}

func loadAll(s *server) (sample, error) {
	chunks, err := s.dumpChunks()
	if err != nil {
		return sample{}, err
	}
	result, err := s.timed(func() error { return s.loadChunks("copy", chunks) })
	return result, cmp.Or(err, s.checkHeld("copy"), s.call("DEL", "copy"))
}
