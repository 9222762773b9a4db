package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// addBallast makes a filter of some megabytes, all of which have bits.
func addBallast(s *harness.Session, key string, megabytes int) {
	s.Must("BF.RESERVE", key, "0.01", strconv.Itoa(megabytes*800_000))
	s.Add(key, harness.Items("ballast", megabytes*300))
}

func awaitShard(t *testing.T, c *harness.Cluster, what string, is func(report.Shard) bool) {
	t.Helper()
	harness.Eventually(t, func() error {
		if !slices.ContainsFunc(c.Report(), is) {
			return errors.New("no shard " + what)
		}
		return nil
	})
}

// startSlowMove returns while a move of the low slots is under way, which the slow link to its target makes last for seconds.
func startSlowMove(t *testing.T) (c *harness.Cluster, from, to *harness.Session) {
	c = harness.StartCluster(t, 2, 1, longElectionTimeout...)
	from, to = c.Nodes()[0].Connect(), c.Nodes()[1].Connect()
	from.Must("BF.ADD", lowKey, "a")
	addBallast(from, harness.KeyIn("ballast", 4001, 5000), 40)
	to.Must("BF.ADD", highKey, "a")
	c.Shards[1].Throttle(c.Nodes()[1], 30e6)
	c.BeginMove(0, 5000, c.Shards[1])
	awaitShard(t, c, "has keys on their way", func(r report.Shard) bool { return r.Strays > 1 })
	return c, from, to
}

func unthrottle(c *harness.Cluster) { c.Shards[1].Throttle(c.Nodes()[1], 1e11) }

func TestClusterHidesKeysOnTheirWayAndAFlushSparesThem(t *testing.T) {
	t.Parallel()
	c, from, to := startSlowMove(t)
	only := harness.Reply(fmt.Sprintf("*1\r\n$%d\r\n%s\r\n", len(highKey), highKey))
	to.Want(":1\r\n", "DBSIZE")
	to.Want(only, "KEYS", "*")
	to.Want("*2\r\n$1\r\n0\r\n"+only, "SCAN", "0")
	to.Want(":0\r\n", "CLUSTER", "COUNTKEYSINSLOT", strconv.Itoa(slot.Of(lowKey)))
	to.Want(movedTo(lowKey, c.Nodes()[0]), "BF.EXISTS", lowKey, "a")
	from.Want(":2\r\n", "DBSIZE")
	to.Must("FLUSHALL")
	from.Must("BF.ADD", lowKey, "b")
	unthrottle(c)
	c.Rest()
	to.Holds(lowKey, []string{"a", "b"})
	to.Want(":2\r\n", "DBSIZE")
}

func TestClusterFlushOfTheSourceReachesTheTarget(t *testing.T) {
	t.Parallel()
	c, from, to := startSlowMove(t)
	from.Must("FLUSHALL")
	from.Must("BF.ADD", "{"+lowKey+"}new", "a")
	unthrottle(c)
	c.Rest()
	to.Want(":0\r\n", "EXISTS", lowKey)
	to.Want(":2\r\n", "DBSIZE")
}

func TestClusterMoveCanBeCancelled(t *testing.T) {
	t.Parallel()
	for _, side := range []string{"source", "target"} {
		t.Run(side, func(t *testing.T) { cancelMove(t, side) })
	}
}

func cancelMove(t *testing.T, side string) {
	t.Parallel()
	c, from, to := startSlowMove(t)
	wantPrinted(t, operate(t, true, "status", shardURL(c.Shards[0])), "is moving 5,001 slots", "is taking")
	wantPrinted(t, operate(t, false, "rebalance", "--dry-run", shardURL(c.Shards[0])), "a move is under way")
	map[string]*harness.Session{"source": from, "target": to}[side].Must("CLUSTER", "CANCELSLOTMIGRATIONS")
	unthrottle(c)
	for _, r := range c.Rest() {
		if r.SlotSet().Len() != slot.Count/2 || r.ID == c.ID(c.Shards[1]) && r.Memory > 1e6 {
			t.Errorf("a shard is left with %+v", r)
		}
	}
	from.Holds(lowKey, []string{"a"})
	to.Want(":1\r\n", "DBSIZE")
}

// Writers of every kind, on every node, meet many freezes. None gets an error but MOVED, and none runs twice.
func TestClusterWritersGetOnlyMovedWhileSlotsGoBackAndForth(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 3, append([]string{"--bf-error-rate", "1e-12"}, longElectionTimeout...)...)
	ways := []func(item string) [][]string{
		func(item string) [][]string { return [][]string{{"BF.ADD", lowKey, item}} },
		func(item string) [][]string { return [][]string{{"MULTI"}, {"BF.ADD", lowKey, item}, {"EXEC"}} },
		func(item string) [][]string {
			return [][]string{{"EVAL", "return redis.call('BF.ADD', KEYS[1], ARGV[1])", "1", lowKey, item}}
		},
	}
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	added := make([][]string, len(ways)*len(c.Nodes()))
	for id := range added {
		s := c.Nodes()[id/len(ways)].Connect()
		writers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				item := fmt.Sprint(id, ":", i)
				commands := ways[id%len(ways)](item)
				var reply harness.Reply
				err, moved := s.Send(commands...), false
				for j := 0; j < len(commands) && err == nil; j++ {
					reply, err = s.Receive()
					moved = moved || strings.HasPrefix(string(reply), "-MOVED ")
				}
				if reply.True() || reply == "*1\r\n:1\r\n" {
					added[id] = append(added[id], item)
				} else if time.Sleep(2 * time.Millisecond); !moved {
					t.Errorf("%q: got %q, %v", commands, reply, err)
					return
				}
			}
		})
	}
	for i := range 10 {
		c.Move(0, 5000, c.Shards[1-i%2])
	}
	stop()
	writers.Wait()
	all := slices.Concat(added...)
	groupHolds(t, c.Shards[0].Nodes, lowKey, all)
	c.Nodes()[0].Connect().Want(harness.Reply(fmt.Sprintf(":%d\r\n", len(all))), "BF.CARD", lowKey)
}

// clusterHistory has remove-shard carry all slots back and forth under load, and strikes during each move.
func clusterHistory(t *testing.T, rounds int) {
	parallelUnlessShort(t)
	c := harness.StartCluster(t, 2, 3, "--bf-error-rate", "1e-9")
	c.Move(slot.Count/2, slot.Count-1, c.Shards[0])
	s := c.Nodes()[0].Connect()
	groupEventually(t, s, "BF.ADD", "ledger", "first")
	addBallast(s, "ballast", 8)
	h := &history{t: t, began: time.Now(), ledger: []string{"first"}}
	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer c.Heal()
	defer stop()
	reads := []string{"BF.EXISTS", "BF.EXISTS", "BF.CARD", "ledger lookup"}
	mixed := []string{"BF.ADD", "BF.ADD", "BF.ADD", "BF.ADD", "DEL", "BF.EXISTS", "ledger add", "ledger add"}
	for id := range 2 * len(c.Nodes()) {
		addr, random := c.Nodes()[id/2].Addr(), rand.New(rand.NewPCG(1, uint64(id)))
		clients.Go(func() { h.client(ctx, id, addr, random, [][]string{mixed, reads}[id%2]) })
	}

	faults := []string{"kill the source", "kill the target", "kill the command", "isolate the source", "isolate the target"}
	for round := range rounds {
		from, to, fault := c.Shards[round%2], c.Shards[1-round%2], faults[round%len(faults)]
		source, target := from.Leader(), to.Leader()
		operate(t, true, "add-shard", shardURL(from), shardURL(to))
		h.epoch.Add(1)
		to.Throttle(target, 100e6)
		args := []string{"remove-shard", source.URL(), shardURL(from)}
		command := clusterCommand(t, args...).start()
		awaitShard(t, c, "is moving", func(r report.Shard) bool { return r.Move != nil && r.Move.Sent > 0 })
		time.Sleep(time.Duration(round/len(faults)%8) * 100 * time.Millisecond)
		switch fault {
		case "kill the source":
			source.Crash()
		case "kill the target":
			target.Crash()
		case "kill the command":
			_ = command.Process.Kill()
		case "isolate the source":
			c.Isolate(source)
			from.Settle(from.Without(source)...)
		case "isolate the target":
			c.Isolate(target)
			to.Settle(to.Without(target)...)
		}
		to.Throttle(target, 1e11)
		c.Heal()
		if err := command.Wait(); err != nil && fault != "kill the command" {
			t.Errorf("%s: the command ended with %v:\n%s", fault, err, &command.output)
		}
		operate(t, true, args...)
		groupEventually(t, to.Leader().Connect(), "BF.ADD", "probe", fault)
	}
	stop()
	clients.Wait()
	owner := c.Shards[rounds%2]
	groupHolds(t, owner.Nodes, "ledger", h.ledger)
	groupAgrees(t, owner.Nodes, "ledger")
	h.check(1)
}

func TestClusterHistoryIsLinearizable(t *testing.T) { clusterHistory(t, 5) }

func TestClusterHistoryOfFortyMoves(t *testing.T) {
	testenv.Long(t)
	clusterHistory(t, 40)
}
