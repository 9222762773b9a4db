package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// seededServer returns a single server with so many small filters, and a large one under lowKey.
func seededServer(t *testing.T, filters int) (string, *harness.Session) {
	t.Helper()
	url, c := toolServer(t)
	copyMany(t, c, filters)
	copyLarge(c, lowKey, copyItems)
	return url, c
}

// wantCopyOf copies all that is behind a URL to a new server, and compares that with an original.
func wantCopyOf(t *testing.T, original *harness.Session, url string, texts ...string) {
	t.Helper()
	copyURL, c := toolServer(t)
	if output := tool(t, "copy", url, copyURL).succeeds(texts...); strings.Contains(output, "half loaded") {
		t.Fatalf("partial keys are left: %s", output)
	}
	copyMatches(t, original, c)
}

func TestClusterToolsRestoreAndBackUpEveryDatabaseAndKindOfKey(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3, 1, "--peer-secret", groupSecret)
	url, original := toolServer(t)
	keys := []string{"app:plain", "app:{tag}x", "app:{}x", "app:{open", "app:close}", "app:}{", "app:{}{tag}", "app:{{a}}", "app:\x00\xff"}
	for database := 15; database >= 0; database-- {
		original.Must("SELECT", strconv.Itoa(database))
		for _, key := range keys {
			original.Add(key, []string{key, strconv.Itoa(database)})
		}
		original.Must("EXPIRE", keys[database%len(keys)], "3600")
	}
	const all = "copied 144 filters"
	nodes, file := c.Nodes(), filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", url, file).succeeds(all)
	tool(t, "copy", file, nodes[0].URL()).succeeds(all)
	tool(t, "copy", file, nodes[1].URL()).fails("144 already there")
	tool(t, "copy", file, nodes[2].URL(), "--merge").succeeds("144 of them merged")
	tool(t, "copy", nodes[0].URL(), nodes[2].URL(), "--replace").fails("same as the source")

	// Such a user's partial keys start with the filter's name, braces and all.
	for _, node := range nodes {
		node.Connect().Must("ACL", "SETUSER", "app", "on", ">secret", "~app:*", "+@read", "+@write", "+@transaction", "+select")
	}
	confined := "redis://app:secret@" + nodes[1].Addr()
	tool(t, "copy", file, confined, "--replace").succeeds(all)
	tool(t, "list", confined).fails("NOPERM", "cluster|slots")
	for _, node := range nodes {
		node.Connect().Must("ACL", "SETUSER", "app", "+cluster|slots")
	}
	tool(t, "list", confined).succeeds("listed 144 filters")

	backURL, back := toolServer(t)
	tool(t, "copy", nodes[2].URL(), backURL).succeeds(all)
	for database := range 16 {
		original.Must("SELECT", strconv.Itoa(database))
		back.Must("SELECT", strconv.Itoa(database))
		copyMatches(t, original, back)
	}
	tool(t, "list", nodes[0].URL()+"/3", "--match", "app:{*").succeeds("listed 5 filters", "database 15 has keys too (9)")

	// A shard that is down costs only its own keys.
	down := c.Owner(keys[0]).Nodes[0]
	up := nodes[slices.IndexFunc(nodes, func(node *harness.Node) bool { return node != down })]
	served := keys[slices.IndexFunc(keys, func(key string) bool { return c.Owner(key).Nodes[0] != down })]
	down.Kill()
	tool(t, "list", up.URL(), "--key", served).succeeds("listed 16 filters")
}

// These wait until the tool gives up, and so run side by side.
func TestClusterToolsWriteNoBackupThatLacksASlot(t *testing.T) {
	t.Parallel()
	c, nodes, dir := harness.StartCluster(t, 2, 1), startRedisCluster(t), t.TempDir()
	c.Shards[1].Nodes[0].Kill()
	nodes[0].Connect().Must("CLUSTER", "SETSLOT", "77", "MIGRATING", nodes[1].Connect().Must("CLUSTER", "MYID").Text())
	lacking := tool(t, "copy", c.Nodes()[0].URL(), filepath.Join(dir, "a")).start()
	stuck := tool(t, "copy", nodes[2].URL(), filepath.Join(dir, "b")).start()
	tool(t, "load", "--url", c.Nodes()[0].URL(), highKey).given("a\n").fails("shard is not running")
	lacking.fails("slots 8192-16383 cannot be read", "shard is not running")
	stuck.fails("slots 77 cannot be read", "move does not end")
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		t.Fatalf("the copies left %v, %v", files, err)
	}
}

func TestClusterToolsBackUpKeysThatMoveMeanwhile(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	first, second := c.Shards[0], c.Shards[1]
	seed := first.Nodes[0].URL()
	url, original := seededServer(t, 5000) // two pages of SCAN on each shard
	tool(t, "copy", url, seed).succeeds("copied 5,001 filters")
	backUp := func(url string) {
		t.Helper()
		tool(t, "copy", url, filepath.Join(t.TempDir(), "backup")).succeeds("copied 5,001 filters")
	}

	// To a shard that is half scanned, from one that is yet to be.
	backUp(copyAt(t, seed, "SCAN", 2, meanwhile(func() { c.Move(8192, 10000, first) })))
	// Away for the first page, and back for the second. With a pattern, DBSIZE cannot tell.
	away := copyAt(t, seed, "SCAN", 1, meanwhile(func() { c.Move(5000, 6000, second) }))
	tool(t, "list", copyAt(t, away, "SCAN", 2, meanwhile(func() { c.Move(5000, 6000, first) })), "--match=*").succeeds("listed 5,001 filters")
	// Between the listing of keys and their reading.
	backUp(copyAt(t, seed, "TYPE", 1, meanwhile(func() { c.Move(7000, 10000, second) })))
	// Between two chunks of a large filter.
	var chunks atomic.Int64
	wantCopyOf(t, original, toolProxy(t, seed, func(args []string) harness.Reply {
		if args[0] == "BF.SCANDUMP" && args[1] == lowKey && chunks.Add(1) == 3 {
			c.Move(0, 6999, second)
		}
		return ""
	}), "copied 5,001 filters")
	// That has left the given node without a slot.
	first.Nodes[0].Connect().Want(":0\r\n", "DBSIZE")
	backUp(seed)
}

func TestClusterToolsRestoreThroughMovesAndLostReplies(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 1)
	first, second := c.Shards[0], c.Shards[1]
	seed := first.Nodes[0].URL()
	url, original := seededServer(t, 100)
	at := slot.Of(lowKey)
	for name, nth := range map[string]int64{"MULTI": 2, "BF.LOADCHUNK": 3, "RENAME": 1} {
		moving := copyAt(t, seed, name, nth, meanwhile(func() { c.Move(at, at, second) }))
		tool(t, "copy", url, moving, "--key", lowKey, "--replace").succeeds("copied 1 filter ")
		second.Nodes[0].Connect().Holds(lowKey, copyItems)
		second.Nodes[0].Connect().Must("DEL", lowKey)
		c.Move(at, at, first)
	}

	// The last transaction runs, and its reply is lost.
	direct, lost := first.Nodes[0].Connect(), new(atomic.Bool)
	losing := toolProxy(t, seed, func(args []string) harness.Reply {
		if args[0] != "RENAMENX" || args[2] != lowKey {
			return ""
		}
		direct.Must("PERSIST", args[1])
		direct.Must(args...)
		lost.Store(true)
		return toolHangUp
	})
	tool(t, "copy", url, losing).succeeds("copied 101 filters")
	if !lost.Load() {
		t.Fatal("no reply was lost")
	}
	wantCopyOf(t, original, seed, "copied 101 filters")
}

func TestClusterToolsCopyThroughFailovers(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 3)
	url, original := seededServer(t, 300)
	// Each time the given node dies, and it is a leader.
	leader := c.Shards[0].Leader()
	tool(t, "copy", url, copyAt(t, leader.URL(), "RENAMENX", 20, meanwhile(leader.Kill))).succeeds("copied 301 filters")
	leader = c.Shards[1].Leader()
	wantCopyOf(t, original, copyAt(t, leader.URL(), "SCAN", 1, meanwhile(leader.Kill)), "copied 301 filters")
}

// Seen through a tunnel, the address that a group announces may be that of another server.
func TestClusterToolsStayWithAGroupWhoseAddressIsAnothers(t *testing.T) {
	t.Parallel()
	url, original := seededServer(t, 10)
	stranger := harness.StartGroup(t, 1).Nodes[0]
	group := harness.StartGroup(t, 1, "--advertise-addr", stranger.Addr()).Nodes[0].URL()
	electing := func(name string) string {
		var calls atomic.Int64
		return toolProxy(t, group, func(args []string) harness.Reply {
			if slices.Contains(args, name) && calls.Add(1) <= 3 {
				return "-CLUSTERDOWN no leader\r\n"
			}
			return ""
		})
	}
	tool(t, "copy", url, electing("key0"), "--key=key0").succeeds("copied 1 filter ")
	tool(t, "copy", url, group, "--skip-existing").succeeds("copied 10 filters")
	wantCopyOf(t, original, electing("MYSLOTS"), "copied 11 filters")
	stranger.Connect().Want(":0\r\n", "DBSIZE")
}

// startRedisCluster returns three masters, with RedisBloom if that is at hand.
func startRedisCluster(t *testing.T) []*harness.Server {
	t.Helper()
	if harness.HasRedisBloom() {
		return harness.StartRedisCluster(t, 3, harness.StartRedisBloom, "--save", "")
	}
	// The tools turn away a server without BF.EXISTS. HEXISTS takes a key and an argument too, and writes nothing.
	return harness.StartRedisCluster(t, 3, harness.StartRedis, "--rename-command", "HEXISTS", "BF.EXISTS")
}

func TestClusterToolsReadAWholeRedisClusterWhileItIsResharded(t *testing.T) {
	t.Parallel()
	nodes, withFilters := startRedisCluster(t), harness.HasRedisBloom()
	admins := []*harness.Session{nodes[0].Connect(), nodes[1].Connect(), nodes[2].Connect()}
	create, all := "SET", "skipped 302 keys of type string"
	if withFilters {
		create, all = "BF.ADD", "copied 302 filters"
	}
	twin := "{" + highKey + "}twin"
	keys := append(harness.Items("key", 300), highKey, twin)
	for _, key := range keys {
		admins[min(slot.Of(key)/(slot.Count/3), 2)].Must(create, key, key)
	}
	at, seed := strconv.Itoa(slot.Of(highKey)), nodes[0].URL()
	from, to := admins[slot.Of(highKey)/(slot.Count/3)], admins[0]
	fromID, toID := from.Must("CLUSTER", "MYID").Text(), to.Must("CLUSTER", "MYID").Text()
	migrate := func(key string) { from.Must("MIGRATE", "127.0.0.1", strconv.Itoa(nodes[0].Port), key, "0", "60000") }
	url, c := toolServer(t)
	tool(t, "copy", seed, url).succeeds(all)
	tool(t, "copy", url, seed, "--replace").fails("node of a Redis cluster")

	// One key of a slot has moved and one has not. The first answers ASK.
	to.Must("CLUSTER", "SETSLOT", at, "IMPORTING", fromID)
	from.Must("CLUSTER", "SETSLOT", at, "MIGRATING", toID)
	migrate(highKey)
	if withFilters {
		tool(t, "dedupe", "--url", seed, highKey).given(highKey+"\nnew\n").prints("new\n", 0)
	}

	// The move ends when the copy has been to the given node, and asks for the others.
	var asked atomic.Int64
	c.Must("FLUSHALL")
	resharding := toolProxy(t, seed, func(args []string) harness.Reply {
		if args[0] == "CLUSTER" && strings.EqualFold(args[1], "SLOTS") && asked.Add(1) == 2 {
			migrate(twin)
			to.Must("CLUSTER", "SETSLOT", at, "NODE", toID)
			from.Must("CLUSTER", "SETSLOT", at, "NODE", toID)
		}
		return ""
	})
	tool(t, "copy", resharding, url).succeeds(all)
	for _, key := range keys {
		if withFilters {
			c.Holds(key, []string{key})
		}
	}
}
