package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func groupOnSmallDisks(t *testing.T, megabytes int) *harness.Group {
	g := harness.NewGroup(t, 3, longElectionTimeout...)
	for _, node := range g.Nodes {
		node.Dir = filepath.Join(harness.SmallDisk(t, megabytes), "data")
	}
	g.Start()
	return g
}

// groupAwaitStored waits until each node's journal and snapshot take at most so many bytes.
func groupAwaitStored(t *testing.T, g *harness.Group, most int) {
	t.Helper()
	for _, node := range g.Nodes {
		harness.Eventually(t, func() error {
			info, err := node.Info()
			journal, _ := strconv.Atoi(info["aof_current_size"])
			snapshot, _ := strconv.Atoi(info["snapshot_bytes"])
			if err == nil && journal+snapshot > most {
				err = fmt.Errorf("the journal has %d bytes, and the snapshot %d", journal, snapshot)
			}
			return err
		})
	}
}

func TestGroupOnSmallDisksCompactsItsLog(t *testing.T) {
	parallelUnlessShort(t)
	g := groupOnSmallDisks(t, 24)
	c := g.Leader().Connect()
	c.Must("BF.RESERVE", "f", "0.01", "3000000")
	var items []string
	for batch := range 150 { // twice the disk
		items = harness.Items(fmt.Sprint(batch, ":"), 20_000)
		c.Add("f", items)
	}
	groupHolds(t, g.Nodes, "f", items)
}

func TestGroupAtRestKeepsNoEntriesThatAllMembersHave(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	c := g.Leader().Connect()
	c.Must("BF.RESERVE", "f", "0.01", "200000")
	c.Add("f", harness.Items("i", 200_000)) // 3 MB in a few entries
	for _, node := range g.Nodes {
		harness.Eventually(t, func() error {
			_, err := node.Call("SAVE")
			info, _ := node.Info()
			if size, _ := strconv.Atoi(info["aof_current_size"]); size == 0 || size > 1<<20 {
				return fmt.Errorf("the journal has %d bytes after a snapshot (%w)", size, err)
			}
			return nil
		})
	}
}

func TestGroupDeletesAFilterThatOutgrewItsDisks(t *testing.T) {
	parallelUnlessShort(t)
	g := groupOnSmallDisks(t, 16)
	c, kept := g.Leader().Connect(), harness.Items("kept", 3000)
	c.Add("kept", kept)
	c.Must("BF.RESERVE", "f", "0.01", "30000000")
	var held []string
	for batch := 0; ; batch++ {
		items := harness.Items(fmt.Sprint(batch, ":"), 2000)
		if err := fullDiskAdd(c, items); err != nil && strings.Contains(err.Error(), "MISCONF") {
			break
		} else if err != nil || batch == 5000 {
			t.Fatalf("batch %d: %v", batch, err)
		}
		held = items
	}
	groupHolds(t, g.Nodes, "f", held)

	c.Want(":1\r\n", "DEL", "f")
	groupAwaitStored(t, g, 3<<20)
	groupEventually(t, c, "BF.ADD", "new", "a")
	for _, node := range g.Nodes {
		node.Kill()
	}
	g.Start()
	groupHolds(t, g.Nodes, "kept", kept)
	c = g.Leader().Connect()
	c.Want(":2\r\n", "DBSIZE")
}

func TestGroupMemberWithASmallerDiskComesBackAfterADeletion(t *testing.T) {
	parallelUnlessShort(t)
	for name, compact := range map[string]bool{"behind the log": false, "behind a snapshot": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := harness.NewGroup(t, 3)
			small, large := g.Nodes[0], g.Nodes[1:]
			small.Dir = filepath.Join(harness.SmallDisk(t, 16), "data")
			g.Start()
			c, kept := large[0].Connect(), harness.Items("kept", 3000)
			c.Must("CLUSTER", "FAILOVER")
			c.Must("BF.RESERVE", "kept", "0.01", "1500000")
			c.Add("kept", kept)
			c.Must("BF.RESERVE", "f", "0.01", "30000000")
			for batch := range 60 {
				c.Add("f", harness.Items(fmt.Sprint(batch, ":"), 20_000))
			}
			if compact {
				for _, node := range large {
					node.Restart()
				}
				c = g.Settle(large...).Connect()
			}
			small.AwaitOutput("cannot catch up")
			groupHolds(t, g.Nodes, "kept", kept)

			groupEventually(t, c, "DEL", "f")
			g.Leader()
			// It counts again, also after a restart.
			small.Crash()
			g.Leader()
			large[0].Kill()
			groupEventually(t, small.Connect(), "BF.ADD", "kept", "more")
			groupHolds(t, g.Without(large[0]), "kept", append(kept, "more"))
		})
	}
}

func TestGroupMemberKeepsItsDirectoryIfSpaceIsFreedAsTheLeaderFails(t *testing.T) {
	parallelUnlessShort(t)
	g, disk := harness.NewGroup(t, 3), harness.SmallDisk(t, 32)
	small, large := g.Nodes[0], g.Nodes[1:]
	small.Dir = filepath.Join(disk, "data")
	g.Start()
	c, kept := large[0].Connect(), harness.Items("kept", 200_000)
	c.Must("CLUSTER", "FAILOVER")
	c.Must("BF.RESERVE", "f", "0.01", "3000000")
	awaitReply(t, small.Connect(), ":1\r\n", "EXISTS", "f")
	small.Stop()
	c.Add("f", kept)
	for _, node := range large {
		node.Restart() // so that only a snapshot brings the small one up to date
	}
	leader := g.Settle(large...)
	free := harness.FillDisk(t, disk)
	small.Start()
	small.AwaitOutput("cannot catch up")

	leader.Pause()
	free()
	groupEventually(t, small.Connect(), "BF.ADD", "f", "more") // which takes its vote
	groupHolds(t, g.Without(leader), "f", append(kept[:1000], "more"))
	leader.Resume()
}

func TestGroupRefusesAWriteThatOnlyItsLeaderHasRoomFor(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.NewGroup(t, 3, longElectionTimeout...)
	for _, node := range g.Nodes[1:] {
		node.Dir = filepath.Join(harness.SmallDisk(t, 8), "data")
	}
	g.Start()
	c := g.Nodes[0].Connect()
	c.Must("CLUSTER", "FAILOVER")
	c.Must("BF.RESERVE", "f", "0.01", "1000000")
	c.Refused("MISCONF", append([]string{"BF.MADD", "f"}, harness.Items("", 600_000)...)...)
	c.Add("f", []string{"a"})
	c.Want(":1\r\n", "DEL", "f")
}

func TestGroupFollowerCatchesUpBehindASlowLink(t *testing.T) {
	parallelUnlessShort(t)
	for name, compact := range map[string]bool{"from the log": false, "from a snapshot": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := harness.StartGroup(t, 3)
			leader, follower, behind := groupRoles(g)
			c := leader.Connect()
			c.Must("BF.RESERVE", "f", "0.01", "7500000")
			awaitReply(t, behind.Connect(), ":1\r\n", "EXISTS", "f")
			behind.Kill()
			for batch := range 32 { // 10 MB
				c.Add("f", harness.Items(fmt.Sprint(batch, ":"), 20_000))
			}
			if compact {
				leader.Restart()
				follower.Restart()
			}
			leader = g.Settle(leader, follower)
			groupEventually(t, leader.Connect(), "BF.ADD", "f", "last")
			info, err := leader.Info()
			if err != nil {
				t.Fatal(err)
			}
			g.Throttle(behind, 5_000_000)
			behind.Start()
			harness.Eventually(t, func() error {
				own, err := behind.Info()
				reached, _ := strconv.Atoi(own["slave_repl_offset"])
				goal, _ := strconv.Atoi(info["master_repl_offset"])
				if reached < goal/2 && own["master_link_status"] == "up" {
					t.Fatalf("it counts as healthy at entry %d of %d, so a rolling restart would stop the next node", reached, goal)
				}
				if err == nil && reached < goal {
					err = fmt.Errorf("it is at entry %d of %d", reached, goal)
				}
				return err
			})
			if received := strings.Contains(behind.Output(), "receiving a snapshot"); received != compact {
				t.Errorf("it received a snapshot: %v", received)
			}
		})
	}
}

func TestGroupNodeOnAnOldCopyOfItsDirectorySaysWhatToDo(t *testing.T) {
	parallelUnlessShort(t)
	const sameLeader, newLeader, noLeader = "under the same leader", "under one that never led it", "before any election"
	for name, timeout := range map[string]string{sameLeader: "500ms", newLeader: "500ms", noLeader: "1m"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := harness.StartGroup(t, 3, "--election-timeout", timeout)
			leader, follower, node := groupRoles(g)
			node.Stop()
			old := filepath.Join(t.TempDir(), "copy")
			if err := os.CopyFS(old, os.DirFS(node.Dir)); err != nil {
				t.Fatal(err)
			}
			g.Start()
			groupEventually(t, leader.Connect(), "BF.ADD", "f", "a")
			// Once the follower shows how far the node has come, it can tell.
			harness.Eventually(t, func() error {
				ownID := node.Connect().Must("CLUSTER", "MYID").Text()
				reached := leader.Connect().Must("ROLE").Elements()[1]
				for _, member := range follower.Connect().Must("CLUSTER", "SHARDS").Elements()[0].Fields()["nodes"].Elements() {
					if fields := member.Fields(); fields["id"].Text() == ownID && fields["replication-offset"] == reached {
						return nil
					}
				}
				return fmt.Errorf("the follower has not seen the node at %q", reached)
			})
			node.Kill()
			if name == newLeader {
				follower.Connect().Must("CLUSTER", "FAILOVER")
			}
			if name != sameLeader {
				leader.Kill()
			}

			node.Dir = old
			wantPrinted(t, node.StartFails(), "old copy", "empty the directory")
			for _, other := range g.Without(node) {
				other.Kill()
			}
			wantPrinted(t, node.StartFails(), "old copy") // with nobody left to tell it
			if name == noLeader {
				return // the rest would wait for an election
			}
			node.Wipe()
			g.Start()
			groupHolds(t, g.Nodes, "f", []string{"a"})
		})
	}
}

func TestGroupNodeKeepsAddsThatAnOldCopyHasVotedAway(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3)
	complete, behind, copied := groupRoles(g)
	behind.Stop()
	copied.Stop()
	old := filepath.Join(t.TempDir(), "copy")
	if err := os.CopyFS(old, os.DirFS(copied.Dir)); err != nil {
		t.Fatal(err)
	}
	copied.Start()
	c, items := complete.Connect(), harness.Items("i", 50)
	for _, item := range items {
		groupEventually(t, c, "BF.ADD", "f", item)
	}
	c.Must("SAVE") // so that it knows at its next start how much was committed
	complete.Kill()
	copied.Kill()

	copied.Dir = old
	copied.Start()
	behind.Start()
	groupEventually(t, g.Settle(copied, behind).Connect(), "BF.ADD", "f", "later")
	wantPrinted(t, complete.StartFails(), "lacks writes that were acknowledged", "bloomd copy --merge")
	behind.Pause()
	copied.Pause()
	wantPrinted(t, complete.StartFails(), "Keep the directory") // with nobody left to tell it
	behind.Resume()
	copied.Resume()

	tool(t, "detach", complete.Dir).succeeds()
	single := singleNodeOn(t, complete.Dir)
	single.Start()
	tool(t, "copy", single.URL(), g.Settle(copied, behind).URL(), "--merge").succeeds()
	groupHolds(t, g.Without(complete), "f", append(items, "later"))
}

func TestGroupOfOneGrowsAndIsNotFoundedAgain(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 1)
	first, items := g.Nodes[0], harness.Items("i", 2000)
	first.Connect().Add("f", items[:1000])
	first.Crash()
	groupHolds(t, g.Nodes, "f", items[:1000])
	for range 2 {
		g.NewNode()
		g.Start()
	}
	g.Nodes[2].Connect().Add("f", items[1000:])

	// Its flags still name no other node.
	first.AwaitOutput("the group has grown")
	first.Wipe()
	g.Start()
	groupHolds(t, g.Nodes, "f", items)
	groupAgrees(t, g.Nodes, "f")
}
