package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// move returns once the target serves the slots, and the source has dropped them.
func (s *server) move(from, to *harness.Process, first, last int) error {
	if s.isPeer() {
		return importSlots(from, to, first, last)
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

// importSlots uses the atomic migration of Redis 8.4 and later, if the peer has it.
func importSlots(from, to *harness.Process, first, last int) error {
	id, err := ask(to, "CLUSTER", "MIGRATION", "IMPORT", decimal(first), decimal(last))
	if strings.HasPrefix(string(id), "-ERR unknown subcommand") {
		return migrateKeys(from, to, first, last)
	} else if err != nil {
		return err
	}
	return poll(func() (bool, error) {
		tasks, err := ask(to, "CLUSTER", "MIGRATION", "STATUS", "ID", id.Text())
		if err != nil {
			return false, err
		}
		task := tasks.Elements()[0].Fields()
		if failure := task["last_error"].Text(); failure != "" {
			return false, fmt.Errorf("the peer's migration failed: %s", failure)
		} else if task["state"].Text() != "completed" {
			return false, nil
		}
		info, err := ask(from, "CLUSTER", "INFO")
		return strings.Contains(info.Text(), "migration_active_tasks:0") && strings.Contains(info.Text(), "migration_active_trim_running:0"), err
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
	var clients [5]redirectedClient
	for i := range clients {
		for j, node := range s.nodes {
			conn, err := node.Dial()
			if err != nil {
				return err
			}
			defer conn.Close()
			clients[i].conns[j], conn.Timeout = conn, slowOperation
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	var all errgroup.Group
	all.Go(func() error { return clients[0].keepLookingUp(ctx, s.filter.kind.Item(0)) })
	for i := 1; i < len(clients); i++ {
		all.Go(func() error { return clients[i].keepAdding(ctx, i) })
	}
	at, began := slot.Of(load.Key), time.Now()
	err := s.move(s.nodes[0], s.nodes[1], at, at)
	figures := &moveFigures{took: time.Since(began)}
	time.Sleep(100 * time.Millisecond)
	stop()
	err = cmp.Or(err, all.Wait())
	for i, node := range s.nodes {
		_, peak, peakErr := memoryOf(node)
		figures.peaks[i], err = peak, cmp.Or(err, peakErr)
	}
	for _, c := range clients {
		figures.longest = max(figures.longest, c.longest)
	}
	s.lastMove = figures
	return err
}

// A redirectedClient goes to the other node after a redirect, and notes its longest wait.
type redirectedClient struct {
	conns   [2]*harness.Client
	at      int
	longest time.Duration
}

func (c *redirectedClient) call(args ...string) (harness.Reply, error) {
	for began := time.Now(); ; c.at = 1 - c.at {
		reply, err := c.conns[c.at].Call(args...)
		if !strings.HasPrefix(string(reply), "-MOVED") && !strings.HasPrefix(string(reply), "-ASK") {
			c.longest = max(c.longest, time.Since(began))
			return reply, err
		}
	}
}

func (c *redirectedClient) lookUp(args ...string) error {
	reply, err := c.call(args...)
	if err == nil && strings.Contains(string(reply), ":0") {
		return errDenied
	}
	return err
}

// keepAdding adds until ctx ends, and then looks up about a thousand of its batches.
func (c *redirectedClient) keepAdding(ctx context.Context, id int) (err error) {
	batch := func(command string, n int) []string {
		return append([]string{command, load.Key}, harness.Items(fmt.Sprint(id, ":", n, ":"), 100)...)
	}
	added := 0
	for ; err == nil && ctx.Err() == nil; added++ {
		_, err = c.call(batch("BF.MADD", added)...)
	}
	for n := 0; err == nil && n < added; n += 1 + added/1000 {
		err = c.lookUp(batch("BF.MEXISTS", n)...)
	}
	return err
}

func (c *redirectedClient) keepLookingUp(ctx context.Context, item string) (err error) {
	for err == nil && ctx.Err() == nil {
		err = c.lookUp("BF.EXISTS", load.Key, item)
	}
	return err
}
