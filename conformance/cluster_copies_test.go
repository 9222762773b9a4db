package conformance

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

const (
	errOldCopy  = "-ERR this shard's directory is an old copy"
	errUnvetted = "-ERR this node's directory is new or a copy"
	errBarred   = "-ERR another group runs this shard"
)

// copyDirectory restarts a shard of one node, and returns a copy of its directory.
func copyDirectory(t *testing.T, shard *harness.Group) (kept string) {
	node, kept := shard.Nodes[0], filepath.Join(t.TempDir(), "kept")
	node.Stop()
	if err := errors.Join(os.CopyFS(kept, os.DirFS(node.Dir)), os.RemoveAll(filepath.Join(node.Dir, "STAMP"))); err != nil {
		t.Fatal(err)
	}
	shard.Start()
	awaitStamp(t, node)
	return kept
}

// startOn kills a node, and starts it on a copy of a directory.
func startOn(t *testing.T, node *harness.Node, dir string) {
	node.Kill()
	if err := errors.Join(os.RemoveAll(node.Dir), os.CopyFS(filepath.Clean(node.Dir), os.DirFS(dir))); err != nil {
		t.Fatal(err)
	}
	node.Start()
}

// foundFrom starts a group of one from a directory that has been detached, at a new address.
func foundFrom(t *testing.T, c *harness.Cluster, dir string) *harness.Group {
	group := c.NewShard(1)
	startOn(t, group.Nodes[0], dir)
	group.Start()
	return group
}

func acceptLoss(t *testing.T, shard *harness.Group, printed ...string) {
	t.Helper()
	wantPrinted(t, operate(t, false, "reclaim", shardURL(shard)), printed...)
	operate(t, true, "reclaim", shardURL(shard), "--accept-data-loss")
}

func TestClusterShardThatIsAnOldCopyDeniesNothingUntilThatIsAccepted(t *testing.T) {
	// Each changes the cluster after the first shard has been copied, and leaves highKey with the second.
	for name, since := range map[string]func(c *harness.Cluster){
		"slots have left": func(c *harness.Cluster) {
			for at := 5000; at < 5006; at++ { // more serials than its attempts would catch up with
				c.Move(at, at, c.Shards[1])
			}
		},
		"slots have left and come back": func(c *harness.Cluster) {
			c.Move(0, 4999, c.Shards[1])
			c.Move(0, 4999, c.Shards[0])
		},
		"only items have come": func(*harness.Cluster) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.StartCluster(t, 2, 1, longElectionTimeout...)
			node, other := c.Nodes()[0], c.Nodes()[1]
			node.Connect().Must("BF.ADD", lowKey, "old")
			kept := copyDirectory(t, c.Shards[0])
			since(c)
			node.Connect().Must("BF.ADD", lowKey, "a")
			for range 2 { // which makes it poll
				other.Connect().Must("CLUSTER", "SLOTS")
			}
			startOn(t, node, kept)
			neverDenies(t, node, lowKey, errOldCopy)
			neverDenies(t, node, highKey, string(movedTo(highKey, other)))
			node.Restart()
			neverDenies(t, node, lowKey, errOldCopy)
			wantPrinted(t, operate(t, false, "status", shardURL(c.Shards[1])), "is an old copy")
			acceptLoss(t, c.Shards[1], "is an old copy")
			awaitReply(t, node.Connect(), ":1\r\n", "BF.EXISTS", lowKey, "old")
			c.Move(6000, 7000, c.Shards[1])
		})
	}
}

// awaitStamp returns once a node whose directory had no STAMP has been vetted.
func awaitStamp(t *testing.T, node *harness.Node) {
	harness.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(node.Dir, "STAMP"))
		return err
	})
}

func TestClusterShardFromBeforeAMoveToItRegainsTheSlotsWhenTold(t *testing.T) {
	t.Parallel()
	c, metrics := harness.StartCluster(t, 2, 1), harness.Loopback(harness.Port(t))
	node := c.Nodes()[1]
	node.Flags = append(node.Flags, "--metrics-addr", metrics)
	node.Connect().Must("BF.ADD", highKey, "a")
	kept := copyDirectory(t, c.Shards[1])
	c.Move(0, 4999, c.Shards[1])
	node.Connect().Must("BF.ADD", lowKey, "a")
	startOn(t, node, kept)
	unserved := func(want float64) {
		t.Helper()
		if got, found := scrapeMetrics(t, metrics)["bloomd_cluster_slots_unserved"]; !found || got != want {
			t.Errorf("%v slots are unserved, want %v", got, want)
		}
	}
	neverDenies(t, node, lowKey, errNoOwner)
	neverDenies(t, node, highKey, errOldCopy)
	unserved(5000 + 8192)
	awaitHealth(t, metrics, http.StatusServiceUnavailable, "an old copy")
	acceptLoss(t, c.Shards[0], "5,000 slots without filters", "0-4999")
	awaitReply(t, node.Connect(), ":1\r\n", "BF.ADD", lowKey, "a")
	node.Connect().Want(":1\r\n", "BF.EXISTS", highKey, "a")
	awaitHealth(t, metrics, http.StatusOK, "ok")
	unserved(0)
	operate(t, true, "status", shardURL(c.Shards[0]))
}

func TestClusterFirstShardFromBeforeTheClusterIsThatShardAgain(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1, longElectionTimeout...)
	node := c.Nodes()[0]
	node.Connect().Must("BF.ADD", lowKey, "a")
	kept, second := copyDirectory(t, c.Shards[0]), c.NewShard(1)
	second.Start()
	c.Add(second)
	c.Move(8192, 16383, second)
	second.Nodes[0].Connect().Must("BF.ADD", highKey, "a")
	startOn(t, node, kept)
	neverDenies(t, node, highKey, string(movedTo(highKey, second.Nodes[0])))
	acceptLoss(t, second, "is an old copy")
	neverDenies(t, node, lowKey, ":1")
}

func TestClusterShardOutOfReachServesFromItsOwnDirectoryAndNotFromACopy(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	node, other := c.Nodes()[0], c.Nodes()[1]
	stays := harness.KeyIn("stays", 5000, 8000)
	node.Connect().Must("BF.ADD", stays, "a")
	awaitStamp(t, node)
	kept := copyDirectory(t, c.Shards[0])
	c.Move(0, 4999, c.Shards[1])
	other.Connect().Must("BF.ADD", lowKey, "a")
	c.Isolate(node)
	node.Crash()
	neverDenies(t, node, stays, ":1")
	startOn(t, node, kept)
	neverDenies(t, node, lowKey, errUnvetted)
	node.Restart()
	neverDenies(t, node, lowKey, errUnvetted)
	c.Heal()
	neverDenies(t, node, lowKey, string(movedTo(lowKey, other)))
}

func TestClusterShardOnAMovedDirectoryServesOnceALostShardIsGivenUp(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	node, lost := c.Nodes()[0], c.ID(c.Shards[1])
	node.Connect().Must("BF.ADD", lowKey, "a")
	c.Nodes()[1].Kill()
	node.Stop()
	moved := filepath.Join(t.TempDir(), "moved")
	if err := os.CopyFS(moved, os.DirFS(node.Dir)); err != nil {
		t.Fatal(err)
	}
	startOn(t, node, moved)
	neverDenies(t, node, lowKey, errUnvetted)
	operate(t, true, "reclaim", shardURL(c.Shards[0]), "--lost", lost, "--accept-data-loss")
	neverDenies(t, node, lowKey, ":1")
}

func TestClusterShardTakesANewNodeWhileAnotherShardIsDown(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	c.Nodes()[0].Connect().Must("BF.ADD", lowKey, "a")
	c.Nodes()[1].Kill()
	node := c.Shards[0].NewNode()
	c.Shards[0].Start()
	neverDenies(t, node, lowKey, ":1")
}

func TestClusterBarsACopyOfAShardThatIsRunning(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	original, other := c.Nodes()[0], c.Nodes()[1]
	kept := copyDirectory(t, c.Shards[0])
	original.Connect().Must("BF.ADD", lowKey, "a")
	tool(t, "detach", kept).succeeds()
	clone := foundFrom(t, c, kept).Nodes[0]
	neverDenies(t, clone, lowKey, errBarred)
	original.Stop()
	clone.Restart()
	awaitReply(t, other.Connect(), errShardDown, "BF.EXISTS", lowKey, "a")
	neverDenies(t, clone, lowKey, errBarred)
	original.Start()
	awaitReply(t, other.Connect(), movedTo(lowKey, original), "BF.EXISTS", lowKey, "a")
	neverDenies(t, original, lowKey, ":1")
}

func TestClusterBarsAShardsFormerGroupThatComesBack(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1, longElectionTimeout...)
	former, other := c.Nodes()[0], c.Nodes()[1]
	kept := copyDirectory(t, c.Shards[0])
	former.Stop()
	tool(t, "detach", kept).succeeds()
	successor := foundFrom(t, c, kept).Nodes[0]
	awaitReply(t, successor.Connect(), ":1\r\n", "BF.ADD", lowKey, "a")
	former.Start()
	neverDenies(t, former, lowKey, errBarred)
	other.Connect().Want(movedTo(lowKey, successor), "BF.EXISTS", lowKey, "a")
}

func TestClusterIsRebuiltAtNewAddressesFromAllItsDirectories(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	old, keys := c.Nodes(), []string{lowKey, highKey}
	for i, node := range old {
		node.Connect().Must("BF.ADD", keys[i], "a")
	}
	var rebuilt []*harness.Group
	for _, node := range old {
		node.Stop()
		tool(t, "detach", node.Dir).succeeds()
	}
	for _, node := range old {
		rebuilt = append(rebuilt, foundFrom(t, c, node.Dir))
	}
	operate(t, true, "add-shard", shardURL(rebuilt[0]), shardURL(rebuilt[1]))
	for i, shard := range rebuilt {
		neverDenies(t, shard.Nodes[0], keys[i], ":1")
		neverDenies(t, shard.Nodes[0], keys[1-i], string(movedTo(keys[1-i], rebuilt[1-i].Nodes[0])))
	}
}

func TestClusterShardsThatSwapDirectoriesKeepTheirFilters(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	a, b := c.Nodes()[0], c.Nodes()[1]
	a.Connect().Must("BF.ADD", lowKey, "a")
	b.Connect().Must("BF.ADD", highKey, "a")
	awaitStamp(t, a)
	awaitStamp(t, b)
	a.Stop()
	b.Stop()
	a.Dir, b.Dir = b.Dir, a.Dir
	a.Start()
	b.Start()
	neverDenies(t, a, highKey, ":1")
	neverDenies(t, b, lowKey, ":1")
	operate(t, true, "add-shard", shardURL(c.Shards[0]), shardURL(c.Shards[1]))
	neverDenies(t, a, lowKey, string(movedTo(lowKey, b)))
	neverDenies(t, b, highKey, string(movedTo(highKey, a)))
}

func TestClusterShardLedFromACopyServesOnceANodeOnItsOwnDirectoryLeads(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, []int{3, 1})
	shard := c.Shards[0]
	shard.Start()
	c.Shards[1].Start()
	c.Add(c.Shards[1])
	shard.Leader().Connect().Must("BF.ADD", lowKey, "a")
	original, copies := shard.Nodes[0], shard.Nodes[1:]
	for _, node := range shard.Nodes {
		awaitStamp(t, node)
	}
	for _, node := range c.Nodes() {
		node.Kill()
	}
	for _, node := range copies {
		if err := os.Remove(filepath.Join(node.Dir, "STAMP")); err != nil {
			t.Fatal(err)
		}
		node.Launch()
	}
	for _, node := range copies {
		node.WaitReady()
		neverDenies(t, node, lowKey, errUnvetted)
	}
	shard.Start()
	harness.Eventually(t, func() error { _, err := original.Call("CLUSTER", "FAILOVER"); return err })
	for _, node := range shard.Nodes {
		neverDenies(t, node, lowKey, ":1")
	}
}

func TestClusterShardThatWasDetachedCanStillLeaveItsCluster(t *testing.T) {
	t.Parallel()
	node := harness.StartCluster(t, 2, 1).Nodes()[1]
	node.Connect().Must("BF.ADD", highKey, "a")
	node.Kill()
	tool(t, "detach", node.Dir).succeeds("holds a shard")
	tool(t, "detach", "--leave-cluster", node.Dir).succeeds("single node")
	single := singleNodeOn(t, node.Dir)
	single.Start()
	single.Connect().Holds(highKey, []string{"a"})
}
