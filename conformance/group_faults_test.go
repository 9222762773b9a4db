package conformance

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func groupWantErrors(t *testing.T, replies []harness.Reply, codes ...string) {
	t.Helper()
	for i, reply := range replies {
		if code, _, _ := strings.Cut(reply.Text(), " "); code != codes[i] {
			t.Errorf("reply %d is %q, want %s", i, reply, codes[i])
		}
	}
}

func TestGroupWithoutAMajorityAnswersWithErrors(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	leader, follower, other := groupRoles(g)
	c := follower.Connect()
	groupEventually(t, c, "BF.ADD", "f", "a")
	leader.Kill()
	other.Kill()
	harness.Eventually(t, func() error {
		if !strings.Contains(c.Must("CLUSTER", "INFO").Text(), "cluster_state:fail") {
			return errors.New("the node still claims to serve")
		}
		return nil
	})
	groupWantErrors(t, groupPipeline(t, c, "BF.EXISTS f a", "PING", "BF.ADD f b", "MULTI", "DEL f", "EXEC", "DBSIZE", "CLUSTER SLOTS"),
		"CLUSTERDOWN", "PONG", "CLUSTERDOWN", "OK", "QUEUED", "CLUSTERDOWN", "CLUSTERDOWN", "CLUSTERDOWN")

	other.Start()
	if reply := groupEventually(t, c, "BF.MEXISTS", "f", "a", "b"); reply != "*2\r\n:1\r\n:0\r\n" {
		t.Fatalf("got %q: CLUSTERDOWN must mean that nothing changed", reply)
	}
}

func TestGroupOfFiveSurvivesTwoLosses(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 5)
	leader, follower, other := groupRoles(g)
	groupEventually(t, other.Connect(), "BF.ADD", "f", "a")
	leader.Kill()
	follower.Pause()
	survivors := g.Without(leader, follower)
	groupEventually(t, survivors[0].Connect(), "BF.ADD", "f", "b")
	groupHolds(t, survivors, "f", []string{"a", "b"})
	follower.Resume()
	leader.Start()
	groupHolds(t, g.Nodes, "f", []string{"a", "b"})
}

func TestGroupUndoesWhatACutOffLeaderCouldNotCommit(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, "--election-timeout", "1s")
	leader, follower, other := groupRoles(g)
	c, kept := leader.Connect(), harness.Items("kept", 500)
	c.Add("f", kept[:300])
	c.Must("SAVE")
	c.Add("f", kept[300:])
	tracker := groupTracker(t, leader, "untouched")

	// The others hear nothing more of it, and it takes a while to notice.
	g.Isolate(leader)
	groupWantErrors(t, groupPipeline(t, c, "DEL f", "PING", "BF.EXISTS f kept1", "BF.ADD f lost"), "UNCERTAIN", "PONG", "UNCERTAIN", "UNCERTAIN")
	groupWantInvalidation(t, tracker)
	g.Settle(follower, other)
	groupEventually(t, follower.Connect(), "BF.ADD", "f", "later")

	g.Heal()
	groupHolds(t, g.Nodes, "f", append(kept, "later"))
	groupAgrees(t, g.Nodes, "f")
}

func TestGroupDoesNotRepeatAWriteWhoseReplyWasLost(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, "--election-timeout", "1s")
	leader, follower, other := groupRoles(g)
	c := follower.Connect()
	c.Must("BF.ADD", "f", "first")
	g.Block(leader, follower)
	c.Refused("UNCERTAIN", "BF.ADD", "f", "a") // a silent retry would answer "seen"
	groupHolds(t, []*harness.Node{other}, "f", []string{"a"})
}

// The lookups wait in the node's sockets while it is frozen, beside acknowledgements from before.
func TestGroupNodeThatWasFrozenDeniesNothing(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	for round, role := range []string{"leader", "follower", "leader"} {
		frozen, follower, _ := groupRoles(g)
		if role == "follower" {
			frozen = follower
		}
		item, c := fmt.Sprint(round), frozen.Connect()
		groupEventually(t, c, "BF.EXISTS", "f", item)
		frozen.Pause()
		groupEventually(t, g.Settle(g.Without(frozen)...).Connect(), "BF.ADD", "f", item)
		if round == 2 {
			g.Isolate(frozen)
		}
		if err := c.Send([]string{"BF.EXISTS", "f", item}); err != nil {
			t.Fatal(err)
		}
		frozen.Resume()
		if reply, err := c.Receive(); err != nil || !reply.True() && !strings.HasPrefix(reply.Text(), "CLUSTERDOWN") {
			t.Fatalf("a %s that was frozen answered %q (%v)", role, reply, err)
		}
	}
}

func TestGroupFollowerThatIsCutOffInvalidatesAndRefuses(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	_, follower, other := groupRoles(g)
	tracker, c := groupTracker(t, follower, "f"), follower.Connect()
	g.Isolate(follower)
	groupEventually(t, other.Connect(), "BF.ADD", "f", "a")
	c.Refused("CLUSTERDOWN", "BF.EXISTS", "f", "a")
	groupWantInvalidation(t, tracker)
}

func TestGroupKeepsEverythingThroughTheDeathOfAllNodes(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3, "--election-timeout", "1s")
	items := harness.Items("i", 2000)
	g.Nodes[0].Connect().Add("f", items[:1000])
	g.Nodes[1].Connect().Must("SAVE")
	g.Nodes[2].Connect().Add("f", items[1000:])
	for _, node := range g.Nodes {
		node.Kill()
	}
	for _, node := range g.Nodes {
		node.Start()
	}
	groupHolds(t, g.Nodes, "f", items)
	groupAgrees(t, g.Nodes, "f")
}

func TestGroupOutlastsFullDisks(t *testing.T) {
	t.Parallel()
	g := harness.NewGroup(t, 3, "--election-timeout", "1s")
	disks := map[*harness.Node]string{}
	for _, node := range g.Nodes {
		disks[node] = harness.SmallDisk(t, 64)
		node.Dir = filepath.Join(disks[node], "data")
	}
	g.Start()
	leader, follower, _ := groupRoles(g)
	c, held := follower.Connect(), harness.Items("first", 5000)
	c.Add("f", held)
	addMore := func() error {
		items := harness.Items(fmt.Sprint(len(held), "-"), 2000)
		err := fullDiskAdd(c, items)
		if err == nil {
			held = append(held, items...)
		}
		return err
	}

	freeLeader := harness.FillDisk(t, disks[leader])
	harness.Eventually(t, func() error {
		if info, err := leader.Info(); addMore() != nil || err != nil || info["role"] == "master" {
			return errors.New("the node with the full disk still leads")
		}
		return nil
	})
	for range 20 {
		harness.Eventually(t, addMore)
	}
	groupHolds(t, g.Nodes, "f", held)

	freeFollower := harness.FillDisk(t, disks[follower])
	harness.Eventually(t, func() error {
		if err := addMore(); err == nil || !strings.Contains(err.Error(), "MISCONF") {
			return fmt.Errorf("a write with two full disks: got %w", err)
		}
		return nil
	})
	groupHolds(t, g.Nodes, "f", held)

	freeLeader()
	freeFollower()
	harness.Eventually(t, addMore)
	groupHolds(t, g.Nodes, "f", held)
	groupAgrees(t, g.Nodes, "f")
	if strings.Count(leader.Output(), "receiving a snapshot") > 1 {
		t.Fatal("a full disk was taken for a log that differs")
	}
}
