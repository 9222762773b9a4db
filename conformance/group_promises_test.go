package conformance

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestGroupScanGoesOnOnAnyNodeAndAfterARestart(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, _ := groupRoles(g)
	keys := harness.Items("key:", 600)
	var lines []string
	for _, key := range keys {
		lines = append(lines, "BF.ADD "+key+" a")
	}
	// A node that replays these lists its keys in another order than one that loads a snapshot.
	for _, key := range keys[:200] {
		lines = append(lines, "DEL "+key, "BF.ADD "+key+" a")
	}
	groupPipeline(t, leader.Connect(), lines...)

	seen := map[string]bool{}
	for page, cursor := 0, "0"; page == 0 || cursor != "0"; page++ {
		if page == 2 {
			follower.Restart()
			g.Leader()
		}
		reply := groupEventually(t, g.Nodes[page%3].Connect(), "SCAN", cursor, "COUNT", "50").Elements()
		for _, key := range reply[1].Elements() {
			seen[key.Text()] = true
		}
		cursor = reply[0].Text()
	}
	if len(seen) != len(keys) {
		t.Errorf("the scan met %d of %d keys", len(seen), len(keys))
	}
}

func TestGroupFollowerOfAnIdleGroupIsHealthyAfterARestart(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, _ := groupRoles(g)
	leader.Connect().Must("BF.ADD", "f", "a")
	groupHolds(t, g.Nodes, "f", []string{"a"})
	follower.Restart()
	c := follower.Connect()
	harness.Eventually(t, func() error {
		if !strings.Contains(c.Must("CLUSTER", "INFO").Text(), "cluster_state:ok") {
			return errors.New("the follower does not claim to serve")
		}
		return nil
	})
}

func TestGroupNodeKeepsItsOwnSettingsToItself(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, append([]string{"--maxmemory", "1000000"}, longElectionTimeout...)...)
	leader, follower, other := groupRoles(g)
	want := func(node *harness.Node, maxMemory, rate string) {
		t.Helper()
		got := node.Connect().Must("CONFIG", "GET", "maxmemory", "bf-error-rate").Fields()
		if got["maxmemory"].Text() != maxMemory || got["bf-error-rate"].Text() != rate {
			t.Errorf("got %q, want %s and %s", got, maxMemory, rate)
		}
	}
	groupPipeline(t, follower.Connect(), "BF.ADD f a", "CONFIG SET maxmemory 2000000 bf-error-rate 0.02", "BF.ADD f b")
	want(follower, "2000000", "0.02")
	want(leader, "1000000", "0.02")

	groupPipeline(t, other.Connect(), "MULTI", "BF.ADD f c", "CONFIG SET bf-error-rate 0.03 maxmemory 3000000", "EXEC")
	other.Connect().Refused("bf-error-rate", "CONFIG", "SET", "maxmemory", "4000000", "bf-error-rate", "7")
	want(other, "3000000", "0.03")
	want(leader, "1000000", "0.03")
}

func TestGroupTakesBackATransactionThatDoesNotFit(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, append([]string{"--maxmemory", "1000000"}, longElectionTimeout...)...)
	leader, follower, _ := groupRoles(g)
	c := follower.Connect()
	c.Must("BF.ADD", "f", "a")
	replies := groupPipeline(t, c, "MULTI", "BF.ADD f b", "PING", "DEL f", "SELECT 1", "BF.RESERVE g 0.01 10000000", "EXEC")
	if last := replies[len(replies)-1]; !strings.HasPrefix(string(last), "-OOM") {
		t.Fatalf("EXEC answered %q", last)
	}
	c.Want(":1\r\n", "BF.ADD", "f", "b")
	leader.Kill()
	harness.Eventually(t, func() error { _, err := c.Call("BF.ADD", "after", "a"); return err })
	c.Holds("f", []string{"a", "b"})
	c.Want(":2\r\n", "BF.CARD", "f")
}

func TestGroupGivesGoRedisNoCauseToRepeatAPipelineThatWrote(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, "--election-timeout", "1s")
	leader, follower, _ := groupRoles(g)
	client := redis.NewClient(&redis.Options{Addr: follower.Addr(), ReadTimeout: harness.Patience})
	defer client.Close()
	ctx := context.Background()
	if err := client.BFAdd(ctx, "f", "old").Err(); err != nil {
		t.Fatal(err)
	}

	// The leader runs the pipeline, and its answer is lost.
	g.Block(leader, follower)
	pipeline := client.Pipeline()
	pipeline.BFExists(ctx, "f", "old")
	pipeline.BFAdd(ctx, "f", "new")
	replies, _ := pipeline.Exec(ctx)
	for _, reply := range replies {
		if err := reply.Err(); err == nil || !strings.HasPrefix(err.Error(), "UNCERTAIN") {
			t.Errorf("%v", reply)
		}
	}
}
