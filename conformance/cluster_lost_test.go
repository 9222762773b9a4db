package conformance

import (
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

const (
	errNoOwner   = "-ERR the slot has no owner: its shard is lost, or has lost its data\r\n"
	errShardDown = "-ERR the slot's shard is not running\r\n"
)

func wipe(shard *harness.Group) {
	for _, node := range shard.Nodes {
		node.Wipe()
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
			wantPrinted(t, operate(t, false, "reclaim", shardURL(first), "--lost", "nonesuch"), "has no shard")
			wantPrinted(t, operate(t, true, "reclaim", shardURL(first)), "every slot has an owner")
			wipe(lost)
			for _, node := range lost.Nodes {
				node.Start()
			}
			for _, node := range lost.Nodes {
				neverDenies(t, node, lowKey, "-MOVED ")
				neverDenies(t, node, highKey, errShardDown)
			}

			wantPrinted(t, operate(t, false, "reclaim", shardURL(first)), "name it with --lost")
			wantPrinted(t, operate(t, false, "reclaim", shardURL(first), "--lost", id), "8,192 slots without filters", "nothing was changed")
			awaitReply(t, first.Leader().Connect(), errShardDown, "BF.EXISTS", highKey, "a")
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
	wipe(c.Shards[1])
	c.Shards[1].Start()
	s := node.Connect()
	s.Must("BF.ADD", "own", "a")
	tracker := groupTracker(t, node, highKey)
	first.Start()
	neverDenies(t, node, "own", "-ERR a cluster has had a shard at this node's address")
	s.Refused("a cluster has had a shard", "CLUSTER", "SLOTS")
	groupWantInvalidation(t, tracker) // or it would go on denying the shard's items
	// It may be that shard, emptied, and so goes on refusing when nobody calls.
	first.Stop()
	node.Restart()
	neverDenies(t, node, highKey, "-ERR a cluster has had a shard")
	node.Stop()
	if err := os.Remove(filepath.Join(node.Dir, "STAMP")); err != nil {
		t.Fatal(err)
	}
	node.Start()
	neverDenies(t, node, "own", ":1")
}

// The other shard is still waiting for this one's answer when the hold of a new group ends.
func TestClusterThatRestartsWithOneShardEmptiedDeniesNothing(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1, longElectionTimeout...)
	first, emptied := c.Nodes()[0], c.Nodes()[1]
	emptied.Connect().Must("BF.ADD", highKey, "a")
	first.Stop()
	wipe(c.Shards[1])
	first.Start()
	emptied.Start()
	neverDenies(t, emptied, highKey, errShardDown)
}

func TestClusterSendsNoClientToASingleNodeInAShardsPlace(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	s, gone := c.Nodes()[0].Connect(), c.Nodes()[1]
	gone.Kill()
	awaitReply(t, s, errShardDown, "BF.EXISTS", highKey, "a")
	if slots := s.Must("CLUSTER", "SLOTS"); strings.Contains(string(slots), fmt.Sprintf(":%d\r\n", gone.Port)) {
		t.Errorf("CLUSTER SLOTS names it: %q", slots)
	}
	wantPrinted(t, operate(t, false, "status", shardURL(c.Shards[0])), gone.Addr()+" (down)")
	wantPrinted(t, operate(t, false, "rebalance", "--dry-run", shardURL(c.Shards[0])), "reclaim --lost")
	gone.Start()
	awaitReply(t, s, movedTo(highKey, gone), "BF.EXISTS", highKey, "a")
}

func TestClusterGroupThatIsMeantAsAShardServesNothingAlone(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1, "--shard")
	c.Nodes()[1].Connect().Want(":1\r\n", "BF.ADD", highKey, "a")
	c.Nodes()[0].Stop() // so that nobody can tell the other
	wipe(c.Shards[1])
	c.Shards[1].Start()
	s := c.Nodes()[1].Connect()
	for _, line := range []string{"BF.EXISTS k a", "BF.ADD k a", "SCAN 0", "CLUSTER SLOTS"} {
		s.Refused("started with --shard", strings.Fields(line)...)
	}
	wantPrinted(t, operate(t, false, "status", shardURL(c.Shards[1])), "serves nothing")
	full, other := harness.StartGroup(t, 1), c.NewShard(1)
	full.Nodes[0].Connect().Must("BF.ADD", "k", "a")
	wantPrinted(t, operate(t, false, "add-shard", shardURL(c.Shards[1]), shardURL(full)), "name the one that has the filters first")
	s.Refused("started with --shard", "BF.EXISTS", "k", "a")
	other.Start()
	operate(t, true, "add-shard", shardURL(c.Shards[1]), shardURL(other))
	s.Want(":1\r\n", "BF.ADD", "k", "a")
}

func TestClusterShardThatWasGivenUpStaysOutAndKeepsItsFilters(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3, 1)
	lost, id := c.Shards[2], c.ID(c.Shards[2])
	key := harness.KeyIn("k", 12000, slot.Count-1)
	lost.Nodes[0].Connect().Must("BF.ADD", key, "before")
	lost.Nodes[0].Kill()
	operate(t, true, "reclaim", shardURL(c.Shards[1]), "--lost", id, "--accept-data-loss")
	heir := c.Owner(key).Nodes[0]
	heir.Connect().Want(":1\r\n", "BF.ADD", key, "a")
	lost.Nodes[0].Start()
	neverDenies(t, lost.Nodes[0], key, string(movedTo(key, heir)))
	wantPrinted(t, operate(t, false, "add-shard", shardURL(c.Shards[0]), shardURL(lost)), "given up as lost")
	operate(t, true, "rebalance", shardURL(c.Shards[0]))

	lost.Nodes[0].Stop()
	tool(t, "detach", "--leave-cluster", lost.Nodes[0].Dir).succeeds()
	single := singleNodeOn(t, lost.Nodes[0].Dir)
	single.Start()
	tool(t, "copy", "--merge", single.URL(), shardURL(c.Shards[0])).succeeds()
	c.Owner(key).Nodes[0].Connect().Holds(key, []string{"a", "before"})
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
