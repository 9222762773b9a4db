package conformance

import (
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestGroupEmptyNodeCatchesUpWithAGigabyteUnderWrites(t *testing.T) {
	testenv.Long(t)
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, replaced := groupRoles(g)
	c, first := leader.Connect(), harness.Items("first", 1_000_000) // enough to touch every chunk
	c.Timeout = 5 * time.Minute
	c.Must("BF.RESERVE", "f", "0.01", "820000000")
	c.Add("f", first)
	c.Must("SAVE")
	size := c.Must("MEMORY", "USAGE", "f").Int()

	replaced.Wipe()
	stop, began := groupWrites(t, follower, "f", 1000, 0), time.Now()
	replaced.Start()
	groupAwaitInfo(t, replaced, "master_link_status", "up")
	groupAwaitInfo(t, replaced, "raft_voter", "1")
	took, added := time.Since(began), stop()
	t.Logf("a filter of %d MB: the node voted after %v, with %d adds meanwhile", size/1e6, took.Round(time.Millisecond), len(added))

	groupHolds(t, []*harness.Node{replaced}, "f", append(added, first...))
	for name, node := range map[string]*harness.Node{"leader": leader, "new node": replaced} {
		peak := node.PeakMemory()
		t.Logf("the %s's memory peaked at %d MB", name, peak/1e6)
		if size < 1e9 || peak > size+size/10+150e6 {
			t.Errorf("that is too much for a filter of %d MB", size/1e6)
		}
	}
	groupAgrees(t, g.Nodes, "f")
}
