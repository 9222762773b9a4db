package conformance

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// In a cluster of two shards these keys belong to the first and to the second.
var lowKey, highKey = harness.KeyIn("low", 100, 4000), harness.KeyIn("high", 9000, 16000)

func movedTo(key string, node *harness.Node) harness.Reply {
	return harness.Reply(fmt.Sprintf("-MOVED %d %s\r\n", slot.Of(key), node.Addr()))
}

// awaitReply is for what a node learns from other shards in its own time.
func awaitReply(t *testing.T, c *harness.Session, want harness.Reply, args ...string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if reply, err := c.Do(args...); err != nil || reply != want {
			return fmt.Errorf("%q: got %q, want %q: %w", args, reply, want, err)
		}
		return nil
	})
}

func TestClusterRedirectsOnEveryNodeAndEveryWay(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 3, longElectionTimeout...)
	moved := movedTo(highKey, c.Shards[1].Leader())
	for _, node := range c.Shards[0].Nodes {
		s := node.Connect()
		awaitReply(t, s, moved, "BF.EXISTS", highKey, "a")
		for _, line := range []string{"BF.ADD % a", "BF.MEXISTS % a b", "BF.CARD %", "EXISTS %", "DEL %", "WATCH %", "BF.SCANDUMP % 0", "MEMORY USAGE %", "BF.MERGE % {%}b"} {
			s.Want(moved, strings.Fields(strings.ReplaceAll(line, "%", highKey))...)
		}
		s.Must("UNWATCH")
		s.Refused("CROSSSLOT", "DEL", lowKey, highKey)
		s.Refused("CROSSSLOT", "BF.MERGE", lowKey, harness.KeyIn("other", 0, 99))
		s.Must("BF.ADD", lowKey, "a")
		s.Must("BF.MERGE", "{"+lowKey+"}copy", lowKey)

		// Runs of one command are joined, and each has its own slot.
		if err := s.Send([]string{"BF.EXISTS", lowKey, "a"}, []string{"BF.EXISTS", highKey, "a"}, []string{"BF.EXISTS", highKey, "b"}, []string{"BF.ADD", highKey, "a"}, []string{"BF.ADD", lowKey, "a"}); err != nil {
			t.Fatal(err)
		}
		for i, want := range []harness.Reply{":1\r\n", moved, moved, moved, ":0\r\n"} {
			if reply, err := s.Receive(); reply != want {
				t.Fatalf("reply %d is %q, %v; want %q", i, reply, err, want)
			}
		}

		s.Must("MULTI")
		s.Want(moved, "BF.ADD", highKey, "a")
		s.Want(moved, "BF.ADD", highKey, "b")
		s.Refused("EXECABORT", "EXEC")
		s.Must("MULTI")
		s.Must("BF.ADD", lowKey, "never")
		s.Must("BF.ADD", harness.KeyIn("other", 0, 99), "never")
		s.Refused("CROSSSLOT", "EXEC")
		s.Must("MULTI")
		s.Must("BF.EXISTS", lowKey, "never")
		s.Must("BF.ADD", "{"+lowKey+"}copy", "a")
		s.Want("*2\r\n:0\r\n:0\r\n", "EXEC")

		const lookUp = "return redis.pcall('BF.EXISTS', ARGV[1], 'a')"
		s.Want(":1\r\n", "EVAL", lookUp, "1", lowKey, lowKey)
		s.Want(moved, "EVAL", lookUp, "1", highKey, highKey)
		s.Want(moved, "EVAL_RO", lookUp, "0", highKey)
		s.Refused("CROSSSLOT", "EVAL", lookUp, "2", lowKey, highKey, lowKey)
		s.Refused("CROSSSLOT", "EVAL", "redis.call('BF.ADD', KEYS[1], 'never') "+lookUp, "1", lowKey, highKey)
		s.Want(":0\r\n", "BF.EXISTS", lowKey, "never")
	}
}

func TestClusterMoveCarriesEveryKindOfFilter(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	from, to := c.Shards[0].Nodes[0], c.Shards[1].Nodes[0]
	s, key := from.Connect(), func(name string) string { return "{" + lowKey + "}" + name }
	items := harness.Items("i", 5000)
	s.Add(key("grown"), items)
	s.Must("BF.RESERVE", key("large"), "0.001", "5000000")
	s.Add(key("large"), items)
	s.Must("BF.RESERVE", key("window"), "0.001", "10000", "WINDOW", "3600")
	s.Add(key("window"), items)
	s.Must("BF.RESERVE", key("brief window"), "0.001", "100", "WINDOW", "2")
	s.Must("BF.ADD", key("expiring"), "a")
	s.Must("EXPIRE", key("expiring"), "1000")
	s.Must("BF.ADD", key("brief"), "a")
	chunks := dumpChunks(t, s, key("grown"))
	loadChunks(t, s, key("half"), chunks[:len(chunks)-1])
	s.Must("SELECT", "7")
	s.Add(key("elsewhere"), items)
	s.Must("SELECT", "0")
	dumps, expiry := map[string]harness.Reply{}, s.Must("PEXPIRETIME", key("expiring"))
	for _, name := range []string{"grown", "large", "expiring"} {
		dumps[name] = s.Must("DUMP", key(name))
	}
	s.Must("PEXPIRE", key("brief"), "2000")
	added := time.Now()
	s.Must("BF.ADD", key("brief window"), "a")

	c.Move(0, 5000, c.Shards[1])
	s.Want(movedTo(lowKey, to), "BF.EXISTS", key("grown"), "i0")
	s.Want(":0\r\n", "DBSIZE")
	if info, _ := from.Info(); info["db7"] != "" {
		t.Errorf("the source still has %s", info["db7"])
	}
	for range 3 { // as it arrived, from the log, and from a snapshot
		s = to.Connect()
		if found := s.Found(key("brief window"), []string{"a"}); found == 0 && time.Since(added) < 2*time.Second {
			t.Error("a window forgot early")
		}
		for name, dump := range dumps {
			if s.Must("DUMP", key(name)) != dump {
				t.Errorf("%s differs", name)
			}
		}
		s.Want(expiry, "PEXPIRETIME", key("expiring"))
		s.Holds(key("window"), items)
		s.Refused("half loaded", "BF.EXISTS", key("half"), "i0")
		s.Want(movedTo(harness.KeyIn("k", 5001, 8000), from), "EXISTS", harness.KeyIn("k", 5001, 8000))
		s.Must("SELECT", "7")
		s.Holds(key("elsewhere"), items)
		to.Crash()
		c.Shards[1].Leader().Connect().Must("SAVE")
	}
	s = to.Connect()
	loadChunks(t, s, key("half"), chunks[len(chunks)-1:])
	s.Holds(key("half"), items)
	awaitReply(t, s, ":0\r\n", "BF.CARD", key("brief window"))
	awaitReply(t, s, ":6\r\n", "CLUSTER", "COUNTKEYSINSLOT", strconv.Itoa(slot.Of(lowKey)))
}

func TestClusterCommandsTellTheTruth(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3, 1)
	c.Move(100, 100, c.Shards[2])
	want := []string{"0-99 101-5460", "5461-10921", "100 10922-16383"}
	key := harness.KeyIn("k", 100, 100)
	owner := c.Shards[2].Nodes[0].Connect()
	owner.Must("BF.ADD", key, "a")
	owner.Must("BF.ADD", "{"+key+"}2", "a")
	for _, node := range c.Nodes() {
		s := node.Connect()
		lines := s.Must("CLUSTER", "NODES").Text()
		for i, shard := range c.Shards {
			if !slices.ContainsFunc(strings.Split(lines, "\n"), func(line string) bool {
				return strings.Contains(line, shard.Nodes[0].Addr()+"@") && strings.HasSuffix(line, " connected "+want[i]) && strings.Contains(line, "myself") == (shard.Nodes[0] == node)
			}) {
				t.Errorf("shard %d should have %s:\n%s", i, want[i], lines)
			}
		}
		var ranges []string
		for _, r := range s.Must("CLUSTER", "SLOTS").Elements() {
			fields := r.Elements()
			ranges = append(ranges, fmt.Sprint(fields[0].Int(), fields[1].Int(), fields[2].Elements()[1].Int()))
		}
		ports := []int{c.Nodes()[0].Port, c.Nodes()[1].Port, c.Nodes()[2].Port}
		if got, want := strings.Join(ranges, ","), fmt.Sprintf("0 99 %d,100 100 %[3]d,101 5460 %[1]d,5461 10921 %d,10922 16383 %d", ports[0], ports[1], ports[2]); got != want {
			t.Errorf("CLUSTER SLOTS has %s, want %s", got, want)
		}
		if shards := s.Must("CLUSTER", "SHARDS").Elements(); len(shards) != 3 {
			t.Errorf("CLUSTER SHARDS has %q", shards)
		}
		wantPrinted(t, s.Must("CLUSTER", "INFO").Text(), "cluster_state:ok", "cluster_known_nodes:3", "cluster_size:3", "cluster_slots_ok:16384")
		s.Want(":100\r\n", "CLUSTER", "KEYSLOT", key)
		s.Refused("Invalid or out of range slot", "CLUSTER", "COUNTKEYSINSLOT", "16384")
	}
	owner.Want(":2\r\n", "CLUSTER", "COUNTKEYSINSLOT", "100")
	c.Nodes()[0].Connect().Want(":0\r\n", "CLUSTER", "COUNTKEYSINSLOT", "100")
	if keys := owner.Must("CLUSTER", "GETKEYSINSLOT", "100", "10"); len(keys.Elements()) != 2 || !strings.Contains(string(keys), "{"+key+"}2") {
		t.Errorf("GETKEYSINSLOT gives %q", keys)
	}
	if keys := owner.Must("CLUSTER", "GETKEYSINSLOT", "100", "1"); len(keys.Elements()) != 1 {
		t.Errorf("GETKEYSINSLOT gives %q", keys)
	}
	owner.Want("*2\r\n*3\r\n:100\r\n:100\r\n:4\r\n*3\r\n:10922\r\n:16383\r\n:3\r\n", "CLUSTER", "MYSLOTS")

	for reason, line := range map[string]string{
		"do not all belong":  "MIGRATESLOTS SLOTSRANGE 0 200 NODE " + c.ID(c.Shards[1]),
		"not another shard":  "MIGRATESLOTS SLOTSRANGE 0 0 NODE " + c.ID(c.Shards[0]),
		"no such shard":      "MIGRATESLOTS SLOTSRANGE 0 0 NODE nobody",
		"ends before":        "MIGRATESLOTS SLOTSRANGE 1 0 NODE nobody",
		"still has slots":    "REMOVESHARD " + c.ID(c.Shards[1]),
		"of this very group": "ADDSHARD " + strings.Join(hostAndPort(c.Nodes()[2].RaftAddr), " "),
	} {
		owner.Refused(reason, strings.Fields("CLUSTER "+line)...)
	}
}

func hostAndPort(address string) []string {
	host, port, _ := net.SplitHostPort(address)
	return []string{host, port}
}

func TestClusterEndsWatchesAndCachesOfSlotsThatLeave(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 3, longElectionTimeout...)
	stays := harness.KeyIn("stays", 5001, 8000)
	var caches, watchers []*harness.Session
	for _, node := range c.Shards[0].Nodes {
		cache, watcher := node.Connect(), node.Connect()
		cache.Must("HELLO", "3")
		cache.Must("CLIENT", "TRACKING", "ON")
		cache.Want("#f\r\n", "BF.EXISTS", lowKey, "a") // the key is missing, so no deletion would tell of it
		watcher.Must("WATCH", lowKey)
		watcher.Must("MULTI")
		watcher.Must("BF.ADD", stays, "a")
		caches, watchers = append(caches, cache), append(watchers, watcher)
	}
	queued := c.Shards[0].Nodes[1].Connect()
	queued.Must("MULTI")
	queued.Must("BF.ADD", lowKey, "a")
	c.Move(0, 5000, c.Shards[1])
	for i, cache := range caches {
		if push, err := cache.Receive(); !strings.Contains(string(push), "invalidate") || !strings.Contains(string(push), lowKey) {
			t.Errorf("the cache got %q, %v", push, err)
		}
		watchers[i].Want("*-1\r\n", "EXEC")
	}
	queued.Refused("MOVED", "EXEC")
	queued.Want(":1\r\n", "BF.ADD", stays, "a")
}

func TestClusterRunsATransactionWithoutKeysOnAnyShard(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	fresh, used := c.Nodes()[1].Connect(), c.Nodes()[0].Connect()
	used.Must("BF.ADD", lowKey, "a")
	c.Move(1, 5000, c.Shards[1])
	for _, s := range []*harness.Session{fresh, used} {
		s.Must("MULTI")
		s.Must("PING")
		s.Want("*1\r\n+PONG\r\n", "EXEC")
	}
}

// redis-py, ioredis and redis-cli take all before the last colon for the host.
func TestClusterRedirectsToIPv6WithoutBrackets(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1)
	shard := c.NewShard(1)
	node := shard.Nodes[0]
	node.Kill()
	node.Flags = append(node.Flags, "--advertise-addr", fmt.Sprintf("[::1]:%d", node.Port))
	shard.Start()
	c.Add(shard)
	c.Move(slot.Of(highKey), slot.Of(highKey), shard)
	c.Nodes()[0].Connect().Want(harness.Reply(fmt.Sprintf("-MOVED %d ::1:%d\r\n", slot.Of(highKey), node.Port)), "EXISTS", highKey)
}

// A shard that has lost its directory comes back as another group.
func TestClusterSendsNoClientToAnotherGroupAtAShardsAddress(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	s, lost := c.Nodes()[0].Connect(), c.Nodes()[1]
	lost.Connect().Must("BF.ADD", highKey, "a")
	lost.Stop()
	kept := filepath.Join(t.TempDir(), "kept")
	if err := os.Rename(lost.Dir, kept); err != nil {
		t.Fatal(err)
	}
	c.Shards[1].Start()
	awaitReply(t, s, errShardDown, "BF.EXISTS", highKey, "a")
	if slots := s.Must("CLUSTER", "SLOTS"); strings.Contains(string(slots), fmt.Sprintf(":%d\r\n", lost.Port)) {
		t.Errorf("CLUSTER SLOTS names it: %q", slots)
	}
	s.Want(":1\r\n", "BF.ADD", lowKey, "a")

	lost.Stop()
	if err := errors.Join(os.RemoveAll(lost.Dir), os.Rename(kept, lost.Dir)); err != nil {
		t.Fatal(err)
	}
	c.Shards[1].Start()
	awaitReply(t, s, movedTo(highKey, lost), "BF.EXISTS", highKey, "a")
}

func TestACopyStaysInItsSlotAndMovesWithIt(t *testing.T) {
	t.Parallel()
	cluster, copied := harness.StartCluster(t, 2, 1, longElectionTimeout...), "{"+lowKey+"}copy"
	c := cluster.Shards[0].Leader().Connect()
	groupEventually(t, c, "BF.INSERT", lowKey, "CAPACITY", "2000000", "ITEMS", "a")
	c.Refused("CROSSSLOT", "COPY", lowKey, highKey)
	c.Want(":1\r\n", "COPY", lowKey, copied, "DB", "5")
	cluster.Move(0, 4095, cluster.Shards[1])
	c.Refused("MOVED", "COPY", lowKey, copied)
	if info, err := c.Info(); info["errorstat_CROSSSLOT"] != "count=1" || info["errorstat_MOVED"] == "" {
		t.Errorf("INFO has %q (%v)", info, err)
	}
	c = cluster.Shards[1].Leader().Connect()
	c.Must("SELECT", "5")
	if !groupEventually(t, c, "BF.EXISTS", copied, "a").True() {
		t.Error("the copy denies its item")
	}
}
