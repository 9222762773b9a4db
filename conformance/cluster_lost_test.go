package conformance

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

const errNoOwner = "-ERR the slot has no owner: its shard is lost, or has lost its data\r\n"

// keepCopy copies the directory of a shard of one node. putBack stops the node, and launches it on the copy.
func keepCopy(t *testing.T, shard *harness.Group) (putBack func()) {
	node, kept := shard.Nodes[0], filepath.Join(t.TempDir(), "kept")
	node.Stop()
	if err := os.CopyFS(kept, os.DirFS(node.Dir)); err != nil {
		t.Fatal(err)
	}
	shard.Start()
	return func() {
		node.Kill()
		if err := errors.Join(os.RemoveAll(node.Dir), os.Rename(kept, node.Dir)); err != nil {
			t.Fatal(err)
		}
		node.Start()
	}
}

func wipe(t *testing.T, shard *harness.Group) {
	for _, node := range shard.Nodes {
		node.Kill()
		if err := os.RemoveAll(node.Dir); err != nil {
			t.Fatal(err)
		}
	}
}

// neverDenies asks from the first moment on, until the reply begins as wanted.
func neverDenies(t *testing.T, node *harness.Node, key, want string) {
	t.Helper()
	s := node.Connect()
	harness.Eventually(t, func() error {
		reply, err := s.Do("BF.EXISTS", key, "a")
		if reply.False() {
			t.Fatal("an acknowledged item is denied")
		} else if !strings.HasPrefix(string(reply), want) {
			return fmt.Errorf("got %q, want %q: %w", reply, want, err)
		}
		return nil
	})
}

func TestClusterShardThatLostItsDirectoriesDeniesNothingAndCanBeReplaced(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			c := harness.StartCluster(t, 2, size)
			first, lost, id := c.Shards[0], c.Shards[1], c.ID(c.Shards[1])[:8]
			first.Leader().Connect().Must("BF.ADD", lowKey, "a")
			lost.Leader().Connect().Must("BF.ADD", highKey, "a")
			wantPrinted(t, operate(t, false, "reclaim", shardURL(first), "--lost", id, "--accept-data-loss"), "is not lost")
			wipe(t, lost)
			for _, node := range lost.Nodes {
				node.Start()
			}
			for _, node := range lost.Nodes {
				neverDenies(t, node, lowKey, "-MOVED ")
				neverDenies(t, node, highKey, errNoOwner)
			}

			wantPrinted(t, operate(t, false, "reclaim", shardURL(first)), "name it with --lost")
			wantPrinted(t, operate(t, false, "reclaim", shardURL(first), "--lost", id), "8,192 slots would lose their filters", "nothing was changed")
			awaitReply(t, first.Leader().Connect(), errNoOwner, "BF.EXISTS", highKey, "a")
			for range 2 {
				wantPrinted(t, operate(t, true, "reclaim", shardURL(first), "--lost", id, "--accept-data-loss"), "every slot has an owner")
			}
			first.Leader().Connect().Want(":1\r\n", "BF.ADD", highKey, "a")
			neverDenies(t, lost.Nodes[0], highKey, "-MOVED ")
			operate(t, true, "add-shard", shardURL(first), shardURL(lost))
			operate(t, true, "rebalance", shardURL(first))
			for _, key := range []string{lowKey, highKey} {
				c.Owner(key).Leader().Connect().Want(":1\r\n", "BF.EXISTS", key, "a")
			}
		})
	}
}

func TestClusterLeavesAnotherGroupAtAShardsAddressItsFilters(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	first, node := c.Nodes()[0], c.Nodes()[1]
	first.Stop()
	wipe(t, c.Shards[1])
	c.Shards[1].Start()
	s := node.Connect()
	s.Must("BF.ADD", "own", "a")
	first.Start()
	neverDenies(t, node, "own", "-ERR a cluster has a shard at this node's address")
	s.Refused("a cluster has a shard", "CLUSTER", "SLOTS")
	first.Stop()
	node.Restart()
	neverDenies(t, node, "own", ":1")
}

func TestClusterGroupThatIsMeantAsAShardServesNothingAlone(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1, "--shard")
	c.Nodes()[1].Connect().Want(":1\r\n", "BF.ADD", highKey, "a")
	c.Nodes()[0].Stop() // so that nobody can tell the other
	wipe(t, c.Shards[1])
	c.Shards[1].Start()
	s := c.Nodes()[1].Connect()
	for _, line := range []string{"BF.EXISTS k a", "BF.ADD k a", "SCAN 0", "CLUSTER SLOTS"} {
		s.Refused("started with --shard", strings.Fields(line)...)
	}
	other := c.NewShard(1)
	other.Start()
	operate(t, true, "add-shard", shardURL(c.Shards[1]), shardURL(other))
	s.Want(":1\r\n", "BF.ADD", "k", "a")
}

func TestClusterShardFromBeforeAMoveAwayDeniesNothingAndMovesAgain(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1, groupCalm...)
	from, to := c.Nodes()[0], c.Nodes()[1]
	putBack := keepCopy(t, c.Shards[0])
	for at := range 6 { // more serials than its attempts would catch up with
		c.Move(at, at, c.Shards[1])
	}
	c.Move(6, 5000, c.Shards[1])
	to.Connect().Must("BF.ADD", lowKey, "a")
	putBack()
	from.Connect().Want(movedTo(lowKey, to), "BF.EXISTS", lowKey, "a")
	c.Move(5001, 6000, c.Shards[1])
}

func TestClusterShardFromBeforeAMoveToItRegainsTheSlotsWhenTold(t *testing.T) {
	t.Parallel()
	c, metrics := harness.StartCluster(t, 2, 1), harness.Loopback(harness.Port(t))
	node := c.Nodes()[1]
	node.Flags = append(node.Flags, "--metrics-addr", metrics)
	node.Connect().Must("BF.ADD", highKey, "a")
	putBack := keepCopy(t, c.Shards[1])
	c.Move(0, 4999, c.Shards[1])
	node.Connect().Must("BF.ADD", lowKey, "a")
	putBack()
	unserved := func(want float64) {
		t.Helper()
		if got, found := scrapeMetrics(t, metrics)["bloomd_cluster_slots_unserved"]; !found || got != want {
			t.Errorf("%v slots are unserved, want %v", got, want)
		}
	}
	neverDenies(t, node, lowKey, errNoOwner)
	unserved(5000)
	wantPrinted(t, operate(t, false, "status", shardURL(c.Shards[0])), "no owner: 0-4999")
	wantPrinted(t, operate(t, true, "reclaim", shardURL(c.Shards[0]), "--accept-data-loss"), "5,000 slots")
	node.Connect().Want(":1\r\n", "BF.ADD", lowKey, "a")
	node.Connect().Want(":1\r\n", "BF.EXISTS", highKey, "a")
	unserved(0)
	operate(t, true, "status", shardURL(c.Shards[0]))
}

func TestClusterShardThatWasGivenUpStaysOut(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3, 1)
	lost, id := c.Shards[2], c.ID(c.Shards[2])
	key := harness.KeyIn("k", 12000, slot.Count-1)
	lost.Nodes[0].Kill()
	operate(t, true, "reclaim", shardURL(c.Shards[1]), "--lost", id, "--accept-data-loss")
	heir := c.Owner(key).Nodes[0]
	heir.Connect().Want(":1\r\n", "BF.ADD", key, "a")
	lost.Nodes[0].Start()
	neverDenies(t, lost.Nodes[0], key, string(movedTo(key, heir)))
	wantPrinted(t, operate(t, false, "add-shard", shardURL(c.Shards[0]), shardURL(lost)), "given up as lost")
	operate(t, true, "rebalance", shardURL(c.Shards[0]))
	c.Owner(key).Nodes[0].Connect().Want(":1\r\n", "BF.EXISTS", key, "a")
}

func TestClusterOfGroupsThatAddEachOtherAtOnceHasAllSlots(t *testing.T) {
	t.Parallel()
	for range 3 {
		c := harness.StartCluster(t, 1, 1)
		c.NewShard(1).Start()
		var both sync.WaitGroup
		for i, node := range c.Nodes() {
			s := node.Connect()
			host, port, _ := net.SplitHostPort(c.Nodes()[1-i].RaftAddr)
			both.Go(func() { _, _ = s.Do("CLUSTER", "ADDSHARD", host, port) }) // either or both may be refused
		}
		both.Wait()
		c.Add(c.Shards[1])
		if reports := c.Rest(); len(reports) != 2 || reports[0].SlotSet().Len()+reports[1].SlotSet().Len() != slot.Count {
			t.Fatalf("the cluster is %+v", reports)
		}
	}
}
