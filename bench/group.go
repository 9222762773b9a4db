package main

import (
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func groupRows() []row {
	group := func(f filter) serverJob { return serverJob{setup: setup{group: true}, filter: f, fsync: "always"} }
	kill := group(partlyFull)
	kill.trial, kill.referenceName, kill.reference = failover, "limit", fixed(1.5)
	return []row{
		traffic("group/mexists-1000", 2, group(standard), batches(load.Lookups, 1000, 1)),
		traffic("group/mexists-100", 1.2, group(standard), batches(load.Lookups, 100, 1)),
		traffic("group/madd-100", 1.5, group(empty), batches(load.Adds, 100, 4)),
		traffic("group/madd-1000", 1, group(empty), batches(load.Adds, 1000, 1)),
		{name: "group/failover", unit: seconds, target: 1, job: kill},
	}
}

func (s *server) configureGroup() error {
	if !s.isGroup() {
		return nil
	}
	var peers []string
	for range s.nodes {
		port, err := harness.FreePort()
		if err != nil {
			return err
		}
		peers = append(peers, harness.Loopback(port))
	}
	for i, node := range s.nodes {
		node.Flags = append(node.Flags, "--raft-addr", peers[i], "--peers", strings.Join(peers, ","))
	}
	return nil
}

// findLeader waits for a node that leads and takes a write, and moves it to the front.
func (s *server) findLeader() error {
	return poll(func() (bool, error) {
		leader := slices.IndexFunc(s.nodes, func(node *harness.Process) bool {
			role, err := ask(node, "ROLE")
			return err == nil && strings.Contains(string(role), "\r\nmaster\r\n") && writes(node)
		})
		if leader >= 0 {
			s.nodes[0], s.nodes[leader] = s.nodes[leader], s.nodes[0]
		}
		return leader >= 0, nil
	})
}

func writes(node *harness.Process) bool {
	_, err := ask(node, "BF.ADD", "probe", time.Now().String())
	return err == nil
}

// failover gives the seconds from the leader's kill to a survivor's next acknowledged write.
func failover(s *server) (sample, error) {
	start := time.Now()
	s.nodes[0].Kill()
	if err := poll(func() (bool, error) { return writes(s.nodes[1]), nil }); err != nil {
		return sample{}, err
	}
	result := sample{value: time.Since(start).Seconds()}
	if err := s.nodes[0].Launch(); err != nil {
		return sample{}, err
	}
	if err := s.connect(); err != nil {
		return sample{}, err
	}
	// The next kill needs the returned node as part of the majority.
	return result, poll(func() (bool, error) {
		return !slices.ContainsFunc(s.nodes, func(node *harness.Process) bool { return !writes(node) }), nil
	})
}
