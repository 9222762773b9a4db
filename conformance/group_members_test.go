package conformance

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestGroupLeaderHandsOverBeforeItStops(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, "--election-timeout", "1m") // so only a hand-over brings a new leader
	leader, follower, other := groupRoles(g)
	first, second := groupWrites(t, follower, "f", 5, 0), groupWrites(t, other, "f", 5, 0)
	leader.Stop()
	heir := g.Settle(follower, other)
	heir.Connect().Must("BF.ADD", "f", "after")
	leader.Start()
	g.Leader()
	leader.Connect().Must("CLUSTER", "FAILOVER")
	groupHolds(t, g.Nodes, "f", slices.Concat(first(), second()))
}

func TestGroupGrowsAndShrinksInService(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, other := groupRoles(g)
	stop := groupWrites(t, follower, "f", 5, time.Millisecond)
	c := follower.Connect()
	g.NewNode()
	g.NewNode()
	g.Start()
	groupAwaitInfo(t, follower, "raft_voters", "5")

	c.Refused("no such member", "CLUSTER", "FORGET", "nobody")
	c.Must("CLUSTER", "FORGET", other.RaftAddr)
	c.Must("CLUSTER", "FORGET", leader.Connect().Must("CLUSTER", "MYID").Text())
	groupAwaitInfo(t, follower, "raft_members", "3")
	groupAwaitInfo(t, other, "master_link_status", "down")

	host, port, _ := net.SplitHostPort(other.RaftAddr)
	c.Refused("HOST:PORT", "CLUSTER", "MEET", "a\r\nb", port)
	c.Must("CLUSTER", "MEET", host, port)
	g.Settle(g.Without(leader)...)
	groupHolds(t, g.Without(leader), "f", stop())
	groupAgrees(t, g.Without(leader), "f")
}

func TestGroupRefusesARemovalThatWouldStopIt(t *testing.T) {
	t.Parallel()
	leader, follower, other := groupRoles(harness.StartGroup(t, 3, longElectionTimeout...))
	other.Kill()
	groupAwaitInfo(t, leader, "connected_slaves", "1")
	c := leader.Connect()
	c.Refused("without a majority", "CLUSTER", "FORGET", follower.RaftAddr)
	c.Must("CLUSTER", "FORGET", other.RaftAddr)
}

func TestGroupRemovalWithoutAnAnswerIsUncertain(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3, "--election-timeout", "2s")
	leader, follower, other := groupRoles(g)
	c := follower.Connect()
	g.Block(leader, follower)
	if err := c.Send([]string{"CLUSTER", "FORGET", other.RaftAddr}, []string{"BF.EXISTS", "f", "a"}); err != nil {
		t.Fatal(err)
	}
	for range 2 { // CLUSTERDOWN would say that the pipeline changed nothing
		if reply, err := c.Receive(); !strings.HasPrefix(string(reply), "-UNCERTAIN ") {
			t.Errorf("got %q (%v), want UNCERTAIN", reply, err)
		}
	}
	g.Heal()
	groupAwaitInfo(t, follower, "raft_members", "2")
}

func TestGroupReplacesANodeThatLostItsDirectory(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	var items []string
	for i, node := range g.Nodes { // the founder among them
		items = append(items, fmt.Sprint(i))
		groupEventually(t, node.Connect(), "BF.ADD", "f", items[i])
		node.Wipe()
		g.Start()
		groupAwaitInfo(t, node, "raft_members", "3")
	}
	groupHolds(t, g.Nodes, "f", items)
}

func TestGroupNodeThatLostItsDirectoryHasNoVote(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	leader, follower, behind := groupRoles(g)
	behind.Kill()
	groupEventually(t, leader.Connect(), "BF.ADD", "f", "a")
	leader.Kill()
	follower.Wipe()

	// These two are a majority of the addresses, and neither has the item.
	follower.Start()
	behind.Start()
	follower.AwaitOutput("has no leader")
	behind.Connect().Refused("CLUSTERDOWN", "BF.EXISTS", "f", "a")
	leader.Start()
	groupHolds(t, g.Nodes, "f", []string{"a"})
}

func TestGroupIsNeverFoundedTwiceAndASurvivorCanStartAnother(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	survivor, one, two := groupRoles(g)
	groupEventually(t, survivor.Connect(), "BF.ADD", "f", "a")
	survivor.Kill()
	one.Wipe()
	two.Wipe()
	one.Start()
	two.Start()
	one.AwaitOutput("no answer from " + survivor.RaftAddr)
	two.Connect().Refused("CLUSTERDOWN", "BF.EXISTS", "f", "a")

	single := singleNodeOn(t, survivor.Dir)
	wantPrinted(t, single.StartFails(), "group")
	tool(t, "detach", survivor.Dir).succeeds("single node")
	single.Start()
	single.Connect().Holds("f", []string{"a"})
	single.Stop()
	g.Start()
	groupHolds(t, g.Nodes, "f", []string{"a"})
}

// groupSeed leaves a single node's data, some of it only in the journal, in a node's directory.
func groupSeed(t *testing.T, node *harness.Node, items []string) {
	single := singleNodeOn(t, node.Dir)
	single.Start()
	c := single.Connect()
	c.Add("f", items[:len(items)/2])
	c.Must("SAVE")
	c.Add("f", items[len(items)/2:])
	single.Kill()
}

func TestGroupStartsFromASingleNodesData(t *testing.T) {
	t.Parallel()
	g, items := harness.NewGroup(t, 3, longElectionTimeout...), harness.Items("i", 3000)
	last := slices.MaxFunc(g.Nodes, func(a, b *harness.Node) int { return strings.Compare(a.RaftAddr, b.RaftAddr) })
	groupSeed(t, last, items)
	g.Start()
	groupHolds(t, g.Nodes, "f", items)
	groupAgrees(t, g.Nodes, "f")

	late := g.NewNode()
	groupSeed(t, late, []string{"x", "y"})
	wantPrinted(t, late.StartFails(), "would erase that data")
	tool(t, "detach", late.Dir).succeeds()
	single := singleNodeOn(t, late.Dir)
	single.Start()
	single.Connect().Holds("f", []string{"x", "y"})
}

func TestGroupIsNotFoundedOnTwoNodesData(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.NewGroup(t, 3, "--election-timeout", "200ms")
	groupSeed(t, g.Nodes[0], []string{"a", "b"})
	groupSeed(t, g.Nodes[1], []string{"c", "d"})
	for _, node := range g.Nodes {
		node.Start()
	}
	g.Nodes[2].AwaitOutput("a group starts from one")
	g.Nodes[0].Connect().Refused("CLUSTERDOWN", "BF.EXISTS", "f", "c")
}

func TestGroupFollowsAMemberToANewAddress(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, old, _ := groupRoles(g)
	old.Stop()
	leader.Connect().Must("BF.ADD", "f", "a")
	moved := g.NewNode()
	moved.Dir, g.Nodes = old.Dir, g.Without(old)
	g.Start()
	groupHolds(t, g.Nodes, "f", []string{"a"})
	groupAwaitInfo(t, leader, "raft_members", "3")
}

func TestGroupFormsAgainWhenAllMembersHaveMoved(t *testing.T) {
	t.Parallel()
	old := harness.StartGroup(t, 3, longElectionTimeout...)
	old.Leader().Connect().Must("BF.ADD", "f", "a")
	g := harness.NewGroup(t, 3)
	for i, node := range old.Nodes {
		node.Kill()
		g.Nodes[i].Dir = node.Dir
	}
	g.Start()
	groupHolds(t, g.Nodes, "f", []string{"a"})
	groupAwaitInfo(t, g.Leader(), "raft_members", "3")
}

func TestGroupNodeWithDamagedFilesDoesNotStart(t *testing.T) {
	t.Parallel()
	_, follower, other := groupRoles(harness.StartGroup(t, 3, longElectionTimeout...))
	for node, name := range map[*harness.Node]string{follower: "journal", other: filepath.Join("snapshot", "MANIFEST")} {
		node.Kill()
		if err := os.RemoveAll(filepath.Join(node.Dir, name)); err != nil {
			t.Fatal(err)
		}
		wantPrinted(t, node.StartFails(), filepath.Join(node.Dir, name), "fetches everything from the group")
	}
}

func TestGroupCompactsItsLogAndSendsASnapshotToWhoNeedsOne(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, behind := groupRoles(g)
	behind.Kill()
	c, items := leader.Connect(), harness.Items("i", 300)
	for _, item := range items {
		c.Must("BF.ADD", "f", item)
	}
	c.Must("SAVE")
	c.Must("BF.ADD", "f", "last")
	groupHolds(t, g.Without(behind), "f", []string{"last"})
	// A running node keeps what a member lacks for a while.
	leader.Restart()
	follower.Restart()
	behind.Start()
	behind.AwaitOutput("receiving a snapshot")
	groupHolds(t, g.Nodes, "f", append(items, "last"))
	groupAgrees(t, g.Nodes, "f")
}

func TestGroupLogStaysBoundedUnderEndlessWrites(t *testing.T) {
	testenv.Long(t)
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	c := g.Leader().Connect()
	c.Must("BF.RESERVE", "source", "0.01", "4000000")
	c.Add("source", harness.Items("i", 200_000))
	chunks := dumpChunks(t, c, "source")
	for range 120 { // 650 MB of log
		c.Must("DEL", "copy")
		loadChunks(t, c, "copy", chunks)
	}
	for _, node := range g.Nodes {
		info, err := node.Info()
		if size, _ := strconv.Atoi(info["aof_current_size"]); err != nil || size == 0 || size > 350<<20 {
			t.Fatalf("the log has %d bytes: %v", size, err)
		}
	}
}
