package conformance

import (
	"bufio"
	"io"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// copyMany makes the filters key0, key1 and so on, each of which holds its own name.
func copyMany(t *testing.T, c *harness.Session, count int) {
	t.Helper()
	var adds [][]string
	for _, key := range harness.Items("key", count) {
		adds = append(adds, []string{"BF.ADD", key, key})
	}
	if err := c.Send(adds...); err != nil {
		t.Fatal(err)
	}
	for range adds {
		if reply, err := c.Receive(); err != nil || !reply.True() {
			t.Fatalf("an add gave %q: %v", reply, err)
		}
	}
}

func TestABackupFromAFollowerIsWholeThroughWritesAndAFailover(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3)
	leader := group.Leader()
	follower := group.Without(leader)[0]
	copyMany(t, leader.Connect(), 7000)
	// The restart gives this node's tables another order than the leader's.
	follower.Connect().Must("SAVE")
	follower.Restart()
	group.Leader()
	startWriter(t, follower.Addr(), "live")

	file := filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", follower.URL(), file).succeeds("copied 7,001 filters")

	// The copy stands still at a full pipe, well before its last page, until the leader is dead.
	run := tool(t, "copy", follower.URL(), "-").writing(nil)
	pipe, err := run.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	run.start()
	backup := bufio.NewReader(pipe)
	if _, err := backup.Peek(1); err != nil {
		t.Fatal(err)
	}
	leader.Kill()
	tool(t, "list", "-").reading(backup).writing(io.Discard).succeeds("listed 7,001 filters")
	run.succeeds("copied 7,001 filters")
}

func TestCopyDoesNotTrustAFollowersOwnListOfDatabases(t *testing.T) {
	t.Parallel()
	node := harness.StartGroup(t, 3, longElectionTimeout...).Nodes[0]
	c := node.Connect()
	stale := c.Must("INFO")
	c.Must("SELECT", "5")
	c.Add("f", copyItems)
	lagging := toolProxy(t, node.URL(), func(args []string) harness.Reply { return map[string]harness.Reply{"INFO": stale}[args[0]] })
	tool(t, "copy", lagging, filepath.Join(t.TempDir(), "backup")).succeeds("copied 1 filter ")
}

func TestCopyWaitsForAGroupToHaveALeader(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	copyLarge(c, "f", copyItems)
	for name, nth := range map[string]int64{"SCAN": 1, "TYPE": 1, "DBSIZE": 2, "BF.SCANDUMP": 3, "PEXPIRETIME": 2} {
		down := copyAt(t, url, name, nth, func() harness.Reply { return "-CLUSTERDOWN no leader\r\n" })
		tool(t, "copy", down, filepath.Join(t.TempDir(), "backup")).succeeds("copied 1 filter ")
	}
}

func TestCopyOutlastsTheDumpOfAFilterThatWasReplaced(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t, redisBloomLayout)
	c.Add("f", []string{"old"})
	c.Must("BF.SCANDUMP", "f", "0")
	c.Must("DEL", "f")
	c.Add("f", copyItems)
	tool(t, "copy", url, filepath.Join(t.TempDir(), "backup")).succeeds("copied 1 filter ")
}

func TestCopyNoticesAScanThatMissedKeys(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	copyMany(t, c, 2500)
	const end = "*2\r\n$1\r\n0\r\n*0\r\n"
	file := filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", copyAt(t, url, "SCAN", 2, func() harness.Reply { return end }), file).succeeds("copied 2,500 filters")

	always := toolProxy(t, url, func(args []string) harness.Reply {
		if args[0] == "SCAN" && args[1] != "0" {
			return end
		}
		return ""
	})
	tool(t, "copy", always, file, "--replace").fails("counts 2500 keys in database 0")
	tool(t, "list", file).succeeds("listed 2,500 filters")
}

func TestCopyFindsAFilterThatIsRenamedOnceItIsListed(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"TYPE", "BF.SCANDUMP"} {
		url, c := toolServer(t)
		c.Add("f", copyItems)
		source := copyAt(t, url, command, 1, copyMeanwhile(t, url, []string{"RENAME", "f", "g"}))
		to, copied := toolServer(t)
		tool(t, "copy", source, to).succeeds("copied 1 filter ")
		copied.Holds("g", copyItems)
	}
}

func TestCopyAcceptsKeysThatAreCountedAndHaveExpired(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("f", copyItems)
	c.Must("EXPIRE", "f", "3600")
	replica := toolProxy(t, url, func(args []string) harness.Reply { return map[string]harness.Reply{"DBSIZE": ":2\r\n"}[args[0]] })
	tool(t, "copy", replica, filepath.Join(t.TempDir(), "backup")).succeeds("copied 1 filter ")
}

func TestCopyFailsIfItsSourceIsReplaced(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	copyMany(t, c, 2500)
	_, successor := toolServer(t)
	file := filepath.Join(t.TempDir(), "backup")
	// A proxy keeps the connection, and takes the rest to a server that has nothing.
	for _, name := range []string{"SCAN", "TYPE"} {
		var calls atomic.Int64
		failover := toolProxy(t, url, func(args []string) harness.Reply {
			if args[0] == name {
				calls.Add(1)
			}
			if calls.Load() < map[string]int64{"SCAN": 2, "TYPE": 2400}[name] {
				return ""
			}
			reply, _ := successor.Do(args...)
			return reply
		})
		tool(t, "copy", failover, file).fails("another server took its place")
	}
}

func TestCopyFailsIfItsSourceRestartsWhileItIsIdle(t *testing.T) {
	t.Parallel()
	toURL, _ := toolServer(t)
	server := harness.Start(t, "--appendfsync=everysec")
	copyMany(t, server.Connect(), 2500)
	restarting := copyAt(t, toURL, "BF.LOADCHUNK", 1, func() harness.Reply {
		server.Kill()
		if err := server.Process.Start(); err != nil {
			t.Error(err)
		}
		return ""
	})
	tool(t, "copy", server.URL(), restarting).fails("restarted")
}

func TestCopyRefusesAReplicaThatHasLostItsMaster(t *testing.T) {
	t.Parallel()
	oldURL, old := copyRedisBloom(t)
	old.Add("f", copyItems)
	cutOff := toolProxy(t, oldURL, func(args []string) harness.Reply {
		if args[0] != "INFO" {
			return ""
		}
		return harness.Reply(redcon.AppendBulkString(nil, "# Replication\r\nrole:slave\r\nmaster_link_status:down\r\n"))
	})
	tool(t, "copy", cutOff, filepath.Join(t.TempDir(), "backup")).fails("replica without a link")
}
