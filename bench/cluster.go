package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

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
		r := traffic("cluster/slot-check-"+name, 0.95, job("check", f, nil), workload)
		j := r.job.(serverJob)
		j.referenceName, j.reference = "no other shard", alone(j.trial)
		r.job = j
		return r
	}
	large := func(figure func(moveFigures) float64) serverJob {
		return job("move", filter{errorRate: 0.01, capacity: 800e6, items: 2e6, noisy: true}, func(s *server) (sample, error) {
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

// configureShards gives each node its peer port, as the last word of its flags.
func (s *server) configureShards() error {
	for i := 0; s.lab.setup.shards && i < len(s.nodes); i++ {
		port, err := harness.FreePort()
		if err != nil {
			return err
		}
		flags := []string{"--raft-addr", harness.Loopback(port), "--peers", harness.Loopback(port)}
		if s.isPeer() {
			flags = []string{"--cluster-enabled", "yes", "--cluster-allow-replica-migration", "no", "--proto-max-bulk-len", "2gb", "--client-query-buffer-limit", "2gb", "--cluster-node-timeout", "120000", "--cluster-port", decimal(port)}
		}
		s.nodes[i].Flags = append(s.nodes[i].Flags, flags...)
	}
	return nil
}

func (s *server) joinShards() error {
	if !s.lab.setup.shards {
		return nil
	}
	other := s.nodes[1]
	port := strings.TrimPrefix(other.Flags[len(other.Flags)-1], "127.0.0.1:")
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

// alone takes a figure while the second shard is out of the cluster.
func alone(take trial) trial {
	return func(s *server) (sample, error) {
		id, err := ask(s.nodes[1], "CLUSTER", "MYID")
		if err = cmp.Or(err, s.call("CLUSTER", "REMOVESHARD", id.Text())); err != nil {
			return sample{}, err
		}
		result, err := take(s)
		return result, cmp.Or(err, s.joinShards())
	}
}

// move returns once the target serves the slots, and the source has dropped them.
func (s *server) move(from, to *harness.Process, first, last int) error {
	if s.isPeer() {
		return migrateKeys(from, to, first, last)
	}
	id, err := ask(to, "CLUSTER", "MYID")
	if err == nil {
		_, err = ask(from, "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", decimal(first), decimal(last), "NODE", id.Text())
	}
	if err != nil {
		return err
	}
	return poll(func() (bool, error) {
		report, err := ask(from, "CLUSTER", "REPORT")
		return strings.Count(report.Text(), `"strays":0`) == 2 && !strings.Contains(report.Text(), `"move"`), err
	})
}

// migrateKeys moves slots one by one, as redis-cli does but with more keys at a time. Valkey 9
// refuses CLUSTER MIGRATESLOTS while RedisBloom is loaded, which does not declare support for it.
func migrateKeys(from, to *harness.Process, first, last int) (err error) {
	source, sourceErr := from.Dial()
	target, targetErr := to.Dial()
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return err
	}
	defer source.Close()
	defer target.Close()
	source.Timeout, target.Timeout = slowOperation, slowOperation
	call := func(c *harness.Client, args ...string) (reply harness.Reply) {
		if err == nil {
			reply, err = c.Call(args...)
		}
		return reply
	}
	sourceID, targetID := call(source, "CLUSTER", "MYID").Text(), call(target, "CLUSTER", "MYID").Text()
	for at := first; at <= last && err == nil; at++ {
		call(target, "CLUSTER", "SETSLOT", decimal(at), "IMPORTING", sourceID)
		call(source, "CLUSTER", "SETSLOT", decimal(at), "MIGRATING", targetID)
		for keys := call(source, "CLUSTER", "GETKEYSINSLOT", decimal(at), "1000"); err == nil && keys != "*0\r\n"; {
			migrate := []string{"MIGRATE", "127.0.0.1", decimal(to.Port), "", "0", "120000", "KEYS"}
			for _, key := range keys.Elements() {
				migrate = append(migrate, key.Text())
			}
			call(source, migrate...)
			keys = call(source, "CLUSTER", "GETKEYSINSLOT", decimal(at), "1000")
		}
		call(target, "CLUSTER", "SETSLOT", decimal(at), "NODE", targetID)
		call(source, "CLUSTER", "SETSLOT", decimal(at), "NODE", targetID)
	}
	return err
}

// moveAndBack gives the seconds that the first slots take to move.
func moveAndBack(slots int) trial {
	return func(s *server) (sample, error) {
		result, err := s.timed(func() error { return s.move(s.nodes[0], s.nodes[1], 0, slots-1) })
		if err == nil {
			err = s.move(s.nodes[1], s.nodes[0], 0, slots-1)
		}
		if count, countErr := s.control.Call("DBSIZE"); err == nil && count.Int() != int64(s.filter.keys) {
			err = cmp.Or(countErr, fmt.Errorf("%d of %d keys have come back", count.Int(), s.filter.keys))
		}
		return result, err
	}
}

// moveFigures are those of one move of a large filter, which several rows report.
type moveFigures struct {
	took, longest time.Duration
	peaks         [2]float64 // resident memory of the source and of the target
}

// moveUnderLoad moves the filter while four clients add batches of 100 and one looks items up, all as fast as they can.
func (s *server) moveUnderLoad() error {
	const clients = 5
	ctx, stop := context.WithCancel(context.Background())
	var all errgroup.Group
	var longest [clients]time.Duration
	for i := range clients {
		all.Go(func() error { return s.keepAsking(ctx, i, &longest[i]) })
	}
	at, began := slot.Of(load.Key), time.Now()
	err := s.move(s.nodes[0], s.nodes[1], at, at)
	figures := &moveFigures{took: time.Since(began)}
	time.Sleep(100 * time.Millisecond)
	stop()
	err = cmp.Or(err, all.Wait())
	for i, node := range s.nodes {
		status, statusErr := inspect(node.PID(), procfs.Proc.NewStatus)
		figures.peaks[i], err = float64(status.VmHWM), cmp.Or(err, statusErr)
	}
	figures.longest, s.lastMove = slices.Max(longest[:]), figures
	return err
}

// keepAsking goes to the other node after a redirect, and fails at any other error. Client 0 only reads.
func (s *server) keepAsking(ctx context.Context, id int, longest *time.Duration) error {
	var conns [2]*harness.Client
	for i, node := range s.nodes {
		conn, err := node.Dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		conns[i], conn.Timeout = conn, slowOperation
	}
	at, args := 0, []string{"BF.EXISTS", load.Key, s.filter.data().Item(0)}
	ask := func() (reply harness.Reply, err error) {
		began := time.Now()
		for reply, err = conns[at].Do(args...); strings.HasPrefix(string(reply), "-MOVED") || strings.HasPrefix(string(reply), "-ASK"); reply, err = conns[at].Do(args...) {
			at = 1 - at
		}
		*longest = max(*longest, time.Since(began))
		if err = cmp.Or(err, reply.Err()); err == nil && args[0] != "BF.MADD" && strings.Contains(string(reply), ":0") {
			err = errors.New("an item is denied")
		}
		return reply, err
	}
	batch := func(command string, round int) []string {
		return append([]string{command, load.Key}, harness.Items(fmt.Sprint(id, ":", round, ":"), 100)...)
	}
	rounds := 0
	for ; ctx.Err() == nil; rounds++ {
		if id > 0 {
			args = batch("BF.MADD", rounds)
		}
		if _, err := ask(); err != nil {
			return err
		}
	}
	for round := 0; id > 0 && round < rounds; round += 1 + rounds/1000 {
		args = batch("BF.MEXISTS", round)
		if _, err := ask(); err != nil {
			return err
		}
	}
	return nil
}
