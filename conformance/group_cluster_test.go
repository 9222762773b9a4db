package conformance

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestGroupDescribesItselfAsOneShard(t *testing.T) {
	t.Parallel()
	g := harness.NewGroup(t, 3, longElectionTimeout...)
	behindNAT := g.Nodes[0]
	behindNAT.Flags = append(behindNAT.Flags, "--advertise-addr", "node.invalid:7000") // shown, and never dialed
	g.Start()
	leader, follower := g.Nodes[1], g.Nodes[2]
	leader.Connect().Must("CLUSTER", "FAILOVER")
	g.Leader()
	leaderID := leader.Connect().Must("CLUSTER", "MYID").Text()

	for _, protocol := range []int{2, 3} {
		client := redis.NewClient(&redis.Options{Addr: follower.Addr(), Protocol: protocol})
		defer client.Close()
		slots, err := client.ClusterSlots(t.Context()).Result() //nolint:staticcheck // cluster clients still send it
		if err != nil || len(slots) != 1 || slots[0].Start != 0 || slots[0].End != 16383 || len(slots[0].Nodes) != 3 {
			t.Fatalf("CLUSTER SLOTS: %+v, %v", slots, err)
		}
		if first := slots[0].Nodes[0]; first.Addr != leader.Addr() || first.ID != leaderID || !strings.Contains(fmt.Sprint(slots), "node.invalid:7000") {
			t.Fatalf("CLUSTER SLOTS: %+v", slots)
		}
		shards, err := client.ClusterShards(t.Context()).Result()
		if err != nil || len(shards) != 1 || len(shards[0].Nodes) != 3 || shards[0].Slots[0] != (redis.SlotRange{End: 16383}) {
			t.Fatalf("CLUSTER SHARDS: %+v, %v", shards, err)
		}
		if first := shards[0].Nodes[0]; first.Role != "master" || first.Port != int64(leader.Port) || shards[0].Nodes[1].Role != "replica" {
			t.Fatalf("CLUSTER SHARDS: %+v", shards)
		}
	}

	c := follower.Connect()
	wantPrinted(t, c.Must("CLUSTER", "INFO").Text(), "cluster_state:ok", "cluster_known_nodes:3", "cluster_slots_ok:16384")
	wantPrinted(t, c.Must("CLUSTER", "NODES").Text(), leaderID+" "+leader.Addr()+"@", " connected 0-16383\n", "myself,slave "+leaderID, "node.invalid:7000@")
	wantPrinted(t, c.Must("INFO").Text(), "redis_mode:cluster", "cluster_enabled:1", "role:slave", "master_port:"+strconv.Itoa(leader.Port))
	wantPrinted(t, string(c.Must("ROLE")), "slave", ":"+strconv.Itoa(leader.Port), "connected")
	wantPrinted(t, string(leader.Connect().Must("ROLE")), "master", strconv.Itoa(follower.Port), "node.invalid")
	c.Want("+OK\r\n", "READONLY")

	behindNAT.Kill()
	groupAwaitInfo(t, leader, "connected_slaves", "1")
	c = leader.Connect()
	wantPrinted(t, c.Must("CLUSTER", "NODES").Text(), "slave,fail", "disconnected")
	if slots := c.Must("CLUSTER", "SLOTS"); strings.Contains(string(slots), "node.invalid") {
		t.Fatalf("a dead follower is offered to clients: %q", slots)
	}
}

// addThroughAFailover has a client add items before and after the leader's death. The client may report errors meanwhile, but is told of nothing.
func addThroughAFailover(t *testing.T, connect func(seed *harness.Node) (add func(item string) error)) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	leader := g.Leader()
	// A client learns only of the nodes that are online when it connects.
	harness.Eventually(t, func() error {
		if shards := leader.Connect().Must("CLUSTER", "SHARDS"); strings.Count(string(shards), "online") < len(g.Nodes) {
			return fmt.Errorf("the leader lists %q", shards)
		}
		return nil
	})
	add, items, failures := connect(leader), harness.Items("i", 20), 0
	var killed time.Time
	for i, item := range items {
		if i == len(items)/2 {
			leader, killed = g.Leader(), time.Now()
			leader.Kill()
		}
		harness.Eventually(t, func() error {
			err := add(item)
			if err != nil {
				failures++
			}
			return err
		})
	}
	t.Logf("the client was through %v after the kill, with %d errors", time.Since(killed), failures)
	groupHolds(t, g.Without(leader), "f", items)
}

func TestGroupCarriesGoRedisThroughAFailover(t *testing.T) {
	addThroughAFailover(t, func(seed *harness.Node) func(string) error {
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{seed.Addr()}})
		t.Cleanup(func() { client.Close() })
		return func(item string) error { return client.BFAdd(t.Context(), "f", item).Err() }
	})
}

func TestGroupCarriesRueidisThroughAFailover(t *testing.T) {
	addThroughAFailover(t, func(seed *harness.Node) func(string) error {
		client := connectRueidis(t, seed.Addr())
		if client.Mode() != rueidis.ClientModeCluster {
			t.Fatalf("rueidis took the group for %q", client.Mode())
		}
		return func(item string) error {
			return client.Do(t.Context(), client.B().BfAdd().Key("f").Item(item).Build()).Error()
		}
	})
}

func TestGroupCarriesRedisPyThroughAFailover(t *testing.T) {
	addThroughAFailover(t, func(seed *harness.Node) func(string) error {
		use := stockRedisPy(t, seed)
		return func(item string) error {
			err := use("f", item)
			if errors.Is(err, errDenied) {
				t.Fatalf("%s is denied after its add", item)
			}
			return err
		}
	})
}
