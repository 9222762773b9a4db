package conformance

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func shardURL(g *harness.Group) string { return g.Nodes[0].URL() }

func clusterCommand(t *testing.T, args ...string) *toolRun {
	t.Helper()
	return tool(t, append([]string{"cluster"}, args...)...)
}

// operate runs "bloomd cluster", which must succeed or fail as told, and returns what it printed.
func operate(t *testing.T, succeeds bool, args ...string) string {
	t.Helper()
	return clusterCommand(t, args...).ends(succeeds, nil)
}

// askOwner follows MOVED.
func askOwner(t *testing.T, sessions map[string]*harness.Session, addr string, args ...string) harness.Reply {
	t.Helper()
	for range 10 {
		if sessions[addr] == nil {
			sessions[addr] = harness.Connect(t, addr)
		}
		reply, err := sessions[addr].Do(args...)
		if err != nil {
			t.Fatal(err)
		} else if !strings.HasPrefix(string(reply), "-MOVED ") {
			return reply
		}
		addr = strings.Fields(reply.Text())[2]
	}
	t.Fatalf("%q is redirected without end", args)
	return ""
}

func TestClusterGrowsFromOneNodeAndShrinksBack(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1)
	first, second, third := c.Shards[0], c.NewShard(1), c.NewShard(1)
	second.Start()
	third.Start()
	keys, s := harness.Items("key", 3000), first.Nodes[0].Connect()
	copyMany(t, s, len(keys))
	allHeld := func() {
		t.Helper()
		sessions := map[string]*harness.Session{}
		for _, key := range keys {
			if reply := askOwner(t, sessions, second.Nodes[0].Addr(), "BF.EXISTS", key, key); !reply.True() {
				t.Fatalf("%s: %q", key, reply)
			}
		}
	}

	wantPrinted(t, operate(t, true, "status", shardURL(first)), "16384", "3,000", first.Nodes[0].Addr()+" (leader)")
	wantPrinted(t, operate(t, false, "add-shard", shardURL(second), shardURL(first)), "holds filters")
	wantPrinted(t, operate(t, false, "add-shard", shardURL(first), harness.Start(t).URL()), "is a single node")
	wantPrinted(t, operate(t, false, "remove-shard", shardURL(first), shardURL(first)), "no other shard")
	s.Want(":2\r\n", "EXISTS", keys[0], keys[1])
	for range 2 {
		operate(t, true, "add-shard", shardURL(first), shardURL(second))
		operate(t, true, "add-shard", shardURL(second), shardURL(third))
	}
	wantPrinted(t, operate(t, true, "rebalance", "--dry-run", shardURL(third)), c.ID(first)[:8]+" to "+c.ID(second)[:8], "would move")
	s.Want(":3000\r\n", "DBSIZE")
	operate(t, true, "rebalance", shardURL(third))
	for _, r := range c.Report() {
		if slots := r.SlotSet().Len(); r.Keys < 980 || r.Keys > 1020 || slots < 5300 || slots > 5600 || r.Strays > 0 {
			t.Errorf("a shard has %d keys, %d strays and %d slots", r.Keys, r.Strays, slots)
		}
	}
	wantPrinted(t, operate(t, true, "rebalance", shardURL(first)), "moved 0 slots")
	allHeld()

	for _, shard := range []*harness.Group{second, second, third} {
		wantPrinted(t, operate(t, true, "remove-shard", shardURL(shard), shardURL(shard)), "out of the cluster")
	}
	second.Nodes[0].Crash()
	second.Leader().Connect().Refused("has been removed", "FLUSHALL")
	second.Nodes[0].Connect().Refused("has been removed", "EVAL", "return redis.pcall('FLUSHALL')", "0")
	allHeld() // the shard that was removed still says where they are
	s.Want(":2\r\n", "EXISTS", keys[0], keys[1])
	if nodes := s.Must("CLUSTER", "NODES").Text(); strings.Count(nodes, "\n") != 1 {
		t.Errorf("the group is not alone again:\n%s", nodes)
	}
	operate(t, true, "add-shard", shardURL(first), shardURL(second))
	operate(t, true, "rebalance", shardURL(first))
	allHeld()
}

func TestClusterAbandonsAMoveThatDoesNotFit(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1)
	small := c.NewShard(1, "--maxmemory", "1000000")
	small.Start()
	c.Add(small)
	s := c.Nodes()[0].Connect()
	for _, key := range []string{lowKey, highKey} {
		s.Must("BF.RESERVE", key, "0.01", "5000000")
		s.Must("BF.ADD", key, "a")
	}
	wantPrinted(t, operate(t, true, "rebalance", shardURL(small)), "with 0 keys")
	wantPrinted(t, operate(t, false, "remove-shard", shardURL(small), shardURL(c.Shards[0])), "was abandoned", "maxmemory leaves")
	wantPrinted(t, operate(t, true, "status", shardURL(small)), "abandoned its last move")
	s.Want(":1\r\n", "BF.ADD", highKey, "b")
	for _, node := range c.Nodes() {
		node.Connect().Must("CONFIG", "SET", "maxmemory", "100000000")
	}
	operate(t, true, "rebalance", shardURL(small))
	small.Nodes[0].Connect().Want(":1\r\n", "DBSIZE")
}

func TestClusterGivesANewShardItsParametersForNewFilters(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1)
	first, second := c.Shards[0], c.NewShard(1)
	second.Start()
	first.Nodes[0].Connect().Must("CONFIG", "SET", "bf-error-rate", "0.0001")
	wantPrinted(t, operate(t, true, "add-shard", shardURL(first), shardURL(second)), "bf-error-rate 0.0001")
	s := second.Nodes[0].Connect()
	wantPrinted(t, string(s.Must("CONFIG", "GET", "bf-error-rate")), "0.0001")
	s.Must("CONFIG", "SET", "bf-error-rate", "0.25")
	wantPrinted(t, operate(t, true, "status", shardURL(first)), "different parameters", "error rate 0.25")
}

func TestClusterShardsProveThemselves(t *testing.T) {
	t.Parallel()
	const secret = "a secret of sixteen letters"
	c := harness.StartCluster(t, 2, 1, "--peer-secret", secret, "--requirepass", "password")
	stranger := harness.StartGroup(t, 1, "--peer-secret", "another secret altogether", "--election-timeout", "100ms")
	wantPrinted(t, operate(t, false, "status", shardURL(c.Shards[0])), "NOAUTH", "the variable")
	printed := operate(t, false, "add-shard", "redis://:password@"+c.Nodes()[0].Addr(), shardURL(stranger))
	if wantPrinted(t, printed, "different peer secret"); strings.Contains(printed, "password") {
		t.Errorf("the password is printed: %s", printed)
	}
	wantPrinted(t, operate(t, true, "status", "--password", "password", shardURL(c.Shards[1])), "8192")
}

func TestClusterCommandReturnsToItsNodeIfNoOtherKnowsItsUser(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1, "--peer-secret", groupSecret)
	own, other := c.Shards[0].Nodes[0], c.Shards[1].Nodes[0]
	own.Flags = append(own.Flags, usersFile(t, "user operator on >pw +cluster")...)
	own.Restart()
	c.Rest()

	other.Pause()
	var output testenv.Output
	rebalance := clusterCommand(t, "rebalance", "redis://operator:pw@"+own.Addr())
	rebalance.Stdout, rebalance.Stderr = &output, &output
	if err := rebalance.Start(); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, func() error {
		if !strings.Contains(output.String(), "waiting for") {
			return fmt.Errorf("it has printed %q", output.String())
		}
		return nil
	})
	own.Kill()
	other.Resume()
	harness.Eventually(t, func() error {
		if !strings.Contains(other.Output(), "a login failed") {
			return errors.New("the command has not tried the other node")
		}
		return nil
	})
	own.Start()
	if err := rebalance.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, output.String())
	}
}

// Its copy has the slots at their old shard, which would send the client straight back.
func TestClusterNodeThatStartsBehindItsGroupSendsNoClientAwayFromItsSlots(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1)
	source, target := c.Nodes()[0], c.NewShard(3)
	target.Start()
	c.Add(target)
	c.Move(8192, 16383, target)
	_, behind, _ := groupRoles(target)
	// A node stores how far its log is committed only with a later entry.
	groupEventually(t, behind.Connect(), "BF.ADD", highKey, "a")
	groupHolds(t, target.Nodes, highKey, []string{"a"})
	behind.Stop()
	source.Connect().Must("BF.ADD", lowKey, "a")
	c.Move(0, 5000, target)
	for _, node := range target.Without(behind) {
		node.Kill()
	}
	staysHere := func() {
		t.Helper()
		s := behind.Connect()
		s.Refused("CLUSTERDOWN", "BF.EXISTS", lowKey, "a")
		wantReplies(t, s, "MULTI => +OK", "BF.EXISTS "+lowKey+" a => +QUEUED", "EXEC => -CLUSTERDOWN")
	}

	c.Isolate(behind)
	behind.Launch()
	behind.AwaitOutput("ready to accept connections")
	staysHere()
	c.Heal()
	kept := harness.KeyIn("kept", 5001, 8000)
	awaitReply(t, behind.Connect(), movedTo(kept, source), "BF.EXISTS", kept, "a")
	staysHere()

	for _, node := range target.Without(behind) {
		node.Launch()
	}
	neverDenies(t, behind, lowKey, ":1")
}

func TestClusterShardThatIsDownCostsOnlyItsSlots(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 3)
	survivor, healthy := c.Shards[0].Nodes[0], c.Shards[1].Leader()
	survivor.Connect().Must("BF.ADD", lowKey, "a")
	for _, node := range c.Shards[0].Without(survivor) {
		node.Kill()
	}
	s := survivor.Connect()
	s.Refused("CLUSTERDOWN", "BF.EXISTS", lowKey, "a")
	awaitReply(t, s, movedTo(highKey, healthy), "BF.EXISTS", highKey, "a")
	wantPrinted(t, string(s.Must("CLUSTER", "SLOTS")), fmt.Sprint(healthy.Port))
	healthy.Connect().Want(":1\r\n", "BF.ADD", highKey, "a")
	status := operate(t, false, "status", healthy.URL())
	if wantPrinted(t, status, "does not answer", "cluster-recovery.md"); strings.Contains(status, survivor.Addr()+" (leader)") {
		t.Errorf("a shard without a majority has a leader:\n%s", status)
	}

	// The way out when a majority is lost for good keeps the shard's slots, even at a new address.
	survivor.Stop()
	tool(t, "detach", survivor.Dir).succeeds("holds a shard")
	single := singleNodeOn(t, survivor.Dir)
	wantPrinted(t, single.StartFails(), "one shard of a cluster")
	rebuilt := foundFrom(t, c, survivor.Dir)
	neverDenies(t, rebuilt.Nodes[0], lowKey, ":1")
	awaitReply(t, healthy.Connect(), movedTo(lowKey, rebuilt.Nodes[0]), "BF.EXISTS", lowKey, "a")
}
