package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestGroupGivesTheRecordedReplies(t *testing.T) {
	t.Parallel()
	leader, follower, _ := groupRoles(harness.StartGroup(t, 3, longElectionTimeout...))
	t.Run("follower", func(t *testing.T) { harness.Replay(t, follower.Addr(), "CLUSTER", "READONLY") })
	t.Run("leader", func(t *testing.T) { harness.Replay(t, leader.Addr(), "CLUSTER", "READONLY") })
}

func TestGroupAnswersAsASingleNodeDoes(t *testing.T) {
	t.Parallel()
	script := []string{
		"FLUSHALL", "BF.ADD f a", "BF.EXISTS f a", "PING", "BF.EXISTS f b", "BF.ADD f b", "BF.ADD f", "NONSENSE", "BF.CARD f",
		"SELECT 3", "BF.EXISTS f a", "BF.MADD f x y", "DBSIZE", "SELECT 0",
		"MULTI", "BF.ADD f c", "CLIENT SETNAME inside", "BF.INFO f", "SELECT 3", "BF.MEXISTS f x c", "ECHO e", "TTL none", "GET none", "EXEC",
		"CLIENT GETNAME", "BF.EXISTS f x", "SELECT 0",
		"MULTI", "BF.EXISTS f c", "PING", "EXEC", "MULTI", "EXEC", "MULTI", "BF.ADD f", "BF.ADD f d", "EXEC", "BF.EXISTS f d",
		"WATCH f", "BF.EXISTS f a", "MULTI", "WATCH f", "BF.ADD f e", "EXEC",
		"WATCH f", "BF.ADD f g", "MULTI", "BF.ADD f h", "EXEC", "BF.EXISTS f h",
		"WATCH f", "BF.ADD f i", "UNWATCH", "WATCH other", "MULTI", "BF.CARD f", "EXEC",
		"WATCH f", "BF.ADD f j", "MULTI", "DISCARD", "MULTI", "BF.ADD f k", "EXEC", "WATCH f", "MULTI", "PING", "EXEC",
		"BF.CLEAR f", "BF.EXISTS f a", "RENAME f g", "KEYS *", "CONFIG GET bf-initial-size", "RESET",
	}
	single := harness.Start(t)
	leader, follower, _ := groupRoles(harness.StartGroup(t, 3, longElectionTimeout...))
	for _, protocol := range []string{"2", "3"} {
		run := func(s *harness.Server, pipelined bool) (replies []harness.Reply) {
			c := s.Connect()
			c.Must("HELLO", protocol)
			if pipelined {
				return groupPipeline(t, c, script...)
			}
			for _, line := range script {
				replies = append(replies, groupPipeline(t, c, line)...)
			}
			return replies
		}
		want := run(single, true)
		for _, got := range [][]harness.Reply{run(leader.Server, true), run(follower.Server, true), run(follower.Server, false)} {
			for i := range want {
				if got[i] != want[i] {
					t.Errorf("RESP%s, request %d, %s: got %q, want %q", protocol, i, script[i], got[i], want[i])
				}
			}
		}
	}
}

func TestGroupWatchSeesOtherNodesAndChangesOfLeader(t *testing.T) {
	t.Parallel()
	leader, follower, other := groupRoles(harness.StartGroup(t, 3, longElectionTimeout...))
	aborts := func(c *harness.Session) bool {
		return groupPipeline(t, c, "MULTI", "BF.ADD guarded x", "EXEC")[2] == "*-1\r\n"
	}
	watchers := []*harness.Session{leader.Connect(), follower.Connect()}
	for i, change := range []func(){func() {}, func() { follower.Connect().Must("CLUSTER", "FAILOVER") }} {
		for _, c := range watchers {
			c.Must("WATCH", "f")
		}
		change()
		other.Connect().Must("BF.ADD", "f", strconv.Itoa(i))
		if !aborts(watchers[0]) || !aborts(watchers[1]) {
			t.Fatal("EXEC ran although a watched key had changed")
		}
	}
	other.Connect().Want(":0\r\n", "EXISTS", "guarded")
}

func TestGroupDecidesOnceWhateverANodeIsSetTo(t *testing.T) {
	t.Parallel()
	g := harness.NewGroup(t, 3, longElectionTimeout...)
	g.Nodes[0].Flags = append(g.Nodes[0].Flags, "--maxmemory", "8mb", "--bf-initial-size", "700")
	g.Nodes[1].Flags = append(g.Nodes[1].Flags, "--maxmemory", "1mb", "--bf-initial-size", "5")
	g.Start()
	g.Nodes[0].Connect().Must("CLUSTER", "FAILOVER")
	small, unlimited := g.Nodes[1].Connect(), g.Nodes[2].Connect()

	items := harness.Items("i", 3000)
	small.Add("grown", items)
	small.Must("BF.RESERVE", "large", "0.01", "3000000")
	small.Add("large", items)
	unlimited.Refused("OOM", "BF.RESERVE", "huge", "0.01", "30000000")
	small.Must("BF.INSERT", "window", "WINDOW", "3600", "ITEMS", "a", "b")
	small.Must("CONFIG", "SET", "bf-initial-size", "1234")
	small.Refused("syncs every write", "CONFIG", "SET", "appendfsync", "everysec")
	if layers := unlimited.Must("BF.DEBUG", "grown").Elements(); !strings.Contains(layers[1].Text(), "capacity:700 ") {
		t.Fatalf("the leader's default did not count: %q", layers)
	}
	groupAgrees(t, g.Nodes, "grown", "large", "window")

	small.Must("BF.ADD", "later", "a") // under another leader by now
	small.Want("*1\r\n:1234\r\n", "BF.INFO", "later", "CAPACITY")
}

func TestGroupForgetsOnAllNodesTogether(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, other := groupRoles(g)
	c, observers := follower.Connect(), []*harness.Session{leader.Connect(), other.Connect()}
	c.Must("BF.INSERT", "window", "WINDOW", "1", "ITEMS", "a")
	c.Must("BF.ADD", "expiring", "a")
	c.Must("PEXPIRE", "expiring", "300")
	for _, key := range []string{"expiring", "window"} {
		harness.Await(t, key+" to forget", func() bool { return c.Must("BF.EXISTS", key, "a").False() })
		for _, observer := range observers {
			observer.Want(":0\r\n", "BF.EXISTS", key, "a")
		}
	}
}

func TestGroupImportsAndMerges(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	_, follower, other := groupRoles(g)
	c, observer := follower.Connect(), other.Connect()
	keys := []string{"union", "copy"}
	for i, recorded := range recordedDumps(t) {
		key := fmt.Sprint("imported", i)
		loadChunks(t, c, key, recorded.chunks(t))
		recorded.checkLoaded(t, observer, key)
		keys = append(keys, key)
	}

	// Each of these changes is several entries of the log.
	left, right := harness.Items("l", 60_000), harness.Items("r", 60_000)
	for key, items := range map[string][]string{"left": left, "right": right} {
		c.Must("BF.RESERVE", key, "0.001", "1500000")
		c.Must(append([]string{"BF.MADD", key}, items...)...)
	}
	c.Must("BF.MERGE", "union", "left", "right")
	loadChunks(t, c, "copy", dumpChunks(t, observer, "union"))
	groupHolds(t, g.Nodes, "copy", slices.Concat(left[:5000], right[55_000:]))
	groupAgrees(t, g.Nodes, keys...)
}

func TestGroupInvalidatesCachesOnEveryNode(t *testing.T) {
	t.Parallel()
	leader, follower, other := groupRoles(harness.StartGroup(t, 3, longElectionTimeout...))
	trackers := []*harness.Session{groupTracker(t, leader, "f"), groupTracker(t, follower, "f")}
	// These lookups run on the leader, with the writes beside them.
	mixed, transacted := groupTracker(t, follower, "unused"), groupTracker(t, follower, "unused")
	groupPipeline(t, mixed, "BF.ADD g a", "BF.EXISTS f a")
	groupPipeline(t, transacted, "MULTI", "BF.ADD g b", "BF.EXISTS f a", "EXEC")

	other.Connect().Must("BF.ADD", "f", "a")
	for _, c := range append(trackers, mixed, transacted) {
		groupWantInvalidation(t, c)
	}
}

func TestGroupServesRueidisItsCache(t *testing.T) {
	t.Parallel()
	_, follower, other := groupRoles(harness.StartGroup(t, 3, longElectionTimeout...))
	client := connectRueidis(t, follower.Addr())
	awaitCachedAnswer(t, client, "a", false)
	other.Connect().Must("BF.ADD", "f", "a")
	awaitCachedAnswer(t, client, "a", true)
}
