package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// clusterRows are about two shards.
func clusterRows() []row {
	job := func(name string, f filter, take trial) serverJob {
		return serverJob{setup: setup{name: name, shards: true, noRewrite: true}, filter: f, fsync: "always", trial: take}
	}
	check := func(name string, f filter, workload load.Workload) row {
		j := job("check", f, nil).sending(workload)
		j.referenceName, j.reference = "no other shard", withoutOtherShard(j.trial)
		return row{name: "cluster/slot-check-" + name, target: 0.95, job: j}
	}
	large := func(figure func(moveFigures) float64) serverJob {
		return job("move", gigabyte, func(s *server) (sample, error) {
			if s.lastMove == nil {
				if err := s.moveUnderLoad(); err != nil {
					return sample{}, err
				}
			}
			return sample{value: figure(*s.lastMove)}, nil
		})
	}
	many := func(slots int) serverJob { return job("many", filter{keys: 1e6, items: 1}, moveAndBack(slots)) }
	return []row{
		check("mexists-100", standard, batches(load.Lookups, 100, 1)),
		check("exists-pipeline-64", standard, pipelined(load.Lookups, 64)),
		check("madd-100", empty, batches(load.Adds, 100, 4)),
		check("many-keys", manyKeys, pipelined(load.Lookups, 64)),
		{name: "cluster/large-move", unit: seconds, target: 1, once: true, job: large(func(m moveFigures) float64 { return m.took.Seconds() })},
		{name: "cluster/large-longest-wait", unit: seconds, target: 1, once: true, job: large(func(m moveFigures) float64 { return m.longest.Seconds() })},
		{name: "cluster/large-source-memory", unit: bytesUsed, target: 1, once: true, job: large(func(m moveFigures) float64 { return m.peaks[0] })},
		{name: "cluster/large-target-memory", unit: bytesUsed, target: 1, once: true, job: large(func(m moveFigures) float64 { return m.peaks[1] })},
		{name: "cluster/many-move-hundredth", unit: seconds, target: 1, job: many(slot.Count / 100)},
		{name: "cluster/many-move-tenth", unit: seconds, target: 1, job: many(slot.Count / 10)},
		{name: "cluster/many-move-half", unit: seconds, target: 1, job: many(slot.Count / 2)},
	}
}

// configureShards gives each node the port on which the other shard reaches it.
func (s *server) configureShards() error {
	for i := 0; s.lab.setup.shards && i < len(s.nodes); i++ {
		port, err := harness.FreePort()
		if err != nil {
			return err
		}
		flags := []string{"--raft-addr", harness.Loopback(port), "--peers", harness.Loopback(port)}
		if s.isPeer() {
			flags = []string{
				"--cluster-enabled", "yes", "--cluster-port", decimal(port), "--cluster-allow-replica-migration", "no",
				// MIGRATE sends a filter of 1 GB as one argument, and blocks both nodes meanwhile.
				"--proto-max-bulk-len", "2gb", "--client-query-buffer-limit", "2gb", "--cluster-node-timeout", "120000",
			}
		}
		s.nodes[i].Flags, s.shardPorts = append(s.nodes[i].Flags, flags...), append(s.shardPorts, port)
	}
	return nil
}

func (s *server) joinShards() error {
	if !s.lab.setup.shards {
		return nil
	}
	other, port := s.nodes[1], decimal(s.shardPorts[1])
	if !s.isPeer() {
		return s.call("CLUSTER", "ADDSHARD", "127.0.0.1", port)
	}
	if err := errors.Join(s.call("CLUSTER", "ADDSLOTSRANGE", "0", "16383"), s.call("CLUSTER", "MEET", "127.0.0.1", decimal(other.Port), port)); err != nil {
		return err
	}
	return poll(func() (bool, error) {
		return !slices.ContainsFunc(s.nodes, func(node *harness.Process) bool {
			info, _ := ask(node, "CLUSTER", "INFO")
			return !strings.Contains(string(info), "cluster_state:ok")
		}), nil
	})
}

// withoutOtherShard takes a figure while the second shard is out of the cluster.
func withoutOtherShard(take trial) trial {
	return func(s *server) (sample, error) {
		id, err := ask(s.nodes[1], "CLUSTER", "MYID")
		if err = cmp.Or(err, s.call("CLUSTER", "REMOVESHARD", id.Text())); err != nil {
			return sample{}, err
		}
		result, err := take(s)
		return result, cmp.Or(err, s.joinShards())
	}
}
