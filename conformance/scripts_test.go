package conformance

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

const (
	addScript = `return redis.call('BF.ADD', KEYS[1], ARGV[1])`
	// endlessScript deletes a filter, makes another, and never ends. Its line in the log shows that it has got that far.
	endlessScript = `redis.call('DEL', 'f') redis.call('BF.ADD', 'g', 'a') redis.log(redis.LOG_WARNING, 'looping') while true do pcall(error) end`
)

// startEndlessScript returns the connection that waits for endlessScript, once that is in its loop on runner.
func startEndlessScript(t *testing.T, through, runner *harness.Server) *harness.Session {
	t.Helper()
	c, before := through.Connect(), strings.Count(runner.Output(), "looping")
	if err := c.Send([]string{"EVAL", endlessScript, "0"}); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, func() error {
		if strings.Count(runner.Output(), "looping") == before {
			return errors.New("the script has not begun")
		}
		return nil
	})
	return c
}

func wantNextError(t *testing.T, c *harness.Session, texts ...string) {
	t.Helper()
	reply, err := c.Receive()
	for _, text := range texts {
		if err == nil && reply.Err() != nil && strings.Contains(reply.Text(), text) {
			return
		}
	}
	t.Fatalf("got %q (%v), want an error with one of %q", reply, err, texts)
}

// killScript ends the script that c waits for, unless a loaded machine has let it reach its time limit.
func killScript(t *testing.T, killer, c *harness.Session) {
	t.Helper()
	if reply, _ := killer.Do("SCRIPT", "KILL"); reply == "+OK\r\n" {
		wantNextError(t, c, "SCRIPT KILL")
	} else {
		wantNextError(t, c, "ran for more than")
	}
}

func TestAScriptThatIsCutOffDeniesNoAcknowledgedItem(t *testing.T) {
	t.Parallel()
	server, items := harness.Start(t), harness.Items("item", 1000)
	server.Connect().Add("f", items)
	for name, cutOff := range map[string]func(c *harness.Session){
		"time limit":  func(c *harness.Session) { wantNextError(t, c, "ran for more than 5s") },
		"SCRIPT KILL": func(c *harness.Session) { killScript(t, server.Connect(), c) },
		"CLIENT KILL": func(c *harness.Session) {
			server.Connect().Must("CLIENT", "KILL", c.LocalAddr().String())
			server.AwaitOutput("its connection is being closed")
		},
		"kill -9": func(*harness.Session) { server.Crash() },
		"SIGTERM": func(*harness.Session) { server.Restart() },
	} {
		t.Log(name)
		cutOff(startEndlessScript(t, server, server))
		for range 2 {
			c := server.Connect()
			c.Holds("f", items)
			c.Want(":0\r\n", "EXISTS", "g")
			server.Crash()
		}
	}
}

func TestAScriptsWritesSurviveACrashTogether(t *testing.T) {
	t.Parallel()
	const toBoth = `for _, key in ipairs(KEYS) do redis.call('BF.ADD', key, ARGV[1]) end error('after its writes')`
	server := harness.Start(t)
	for round := range 5 {
		c, keys, items := server.Connect(), []string{fmt.Sprint("a", round), fmt.Sprint("b", round)}, harness.Items("item", 2000)
		for _, key := range keys {
			c.Must("BF.RESERVE", key, "1e-9", "10000")
		}
		var requests [][]string
		for _, item := range items {
			requests = append(requests, []string{"EVAL", toBoth, "2", keys[0], keys[1], item})
		}
		go func() { _ = c.Send(requests...) }() // the crash may cut it short
		answered := 1 + 100*round
		if err := expectReplies(c.Client, answered, "-ERR user_script:1: after its writes"); err != nil {
			t.Fatal(err)
		}
		server.Crash()
		after := server.Connect()
		after.Holds(keys[0], items[:answered])
		after.Want(after.Must("BF.CARD", keys[0]), "BF.CARD", keys[1])
	}
}

func TestGroupRunsScriptsThroughAnyNodeAndAFailover(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, other := groupRoles(g)
	sha := follower.Connect().Must("SCRIPT", "LOAD", addScript).Text()
	var items []string
	for i, node := range g.Nodes {
		c := node.Connect()
		items = append(items, "item"+strconv.Itoa(i), "queued"+strconv.Itoa(i))
		c.Want("*1\r\n:1\r\n", "SCRIPT", "EXISTS", sha)
		c.Want(":1\r\n", "EVALSHA", sha, "1", "f", items[2*i])
		c.Want(":1\r\n", "EVAL_RO", `return redis.call('BF.EXISTS', KEYS[1], 'item0')`, "1", "f")

		// The leader leaves ECHO to the client's node, and a script's SELECT to nobody.
		c.Must("MULTI")
		c.Must("EVAL", `return redis.call('SELECT', 3)`, "0")
		c.Must("ECHO", "x")
		c.Must("EVALSHA", sha, "1", "f", items[2*i+1])
		c.Want("*3\r\n+OK\r\n$1\r\nx\r\n:1\r\n", "EXEC")
		c.Holds("f", items)
	}

	// A script that runs to its time limit costs the leader neither its place nor an item.
	wantNextError(t, startEndlessScript(t, follower.Server, leader.Server), "ran for more than 5s")
	killScript(t, other.Connect(), startEndlessScript(t, follower.Server, leader.Server))
	groupHolds(t, g.Nodes, "f", items)
	follower.Connect().Want("*1\r\n:1\r\n", "SCRIPT", "EXISTS", sha)

	waiting := startEndlessScript(t, follower.Server, leader.Server)
	leader.Kill()
	wantNextError(t, waiting, "UNCERTAIN", "ran for more than")
	g.Settle(follower, other)
	c := follower.Connect()
	c.Refused("NOSCRIPT", "EVALSHA", sha, "1", "f", "new")
	c.Want(":1\r\n", "EVAL", addScript, "1", "f", "new")
	other.Connect().Want(":0\r\n", "EVALSHA", sha, "1", "f", "new")
	groupHolds(t, g.Without(leader), "f", append(items, "new"))
	c.Want(":0\r\n", "EXISTS", "g")
}

func TestGroupInvalidatesWhatAScriptHasRead(t *testing.T) {
	t.Parallel()
	const lookUp = `return redis.call('BF.EXISTS', KEYS[1] or ARGV[1], 'a')`
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, _ := groupRoles(g)
	writer := leader.Connect()
	for i, node := range []*harness.Node{leader, follower} {
		for _, declared := range []string{"1", "0"} {
			c, key := node.Connect(), fmt.Sprint("f", i, declared)
			c.Must("HELLO", "3")
			c.Must("CLIENT", "TRACKING", "ON", "OPTIN")
			c.Must("CLIENT", "CACHING", "YES")
			c.Want(":0\r\n", "EVAL_RO", lookUp, declared, key)
			writer.Must("EVAL", addScript, "1", key, "a")
			want := "*1\r\n$3\r\n" + key + "\r\n"
			if node == follower && declared == "0" {
				want = "_\r\n"
			}
			if push, err := c.Receive(); push != harness.Reply(">2\r\n$10\r\ninvalidate\r\n"+want) {
				t.Errorf("%s got %q (%v)", key, push, err)
			}
		}
	}
}

func TestScriptsStayWithinTheMemoryLimit(t *testing.T) {
	eachLimit(t, []int64{256}, func(t *testing.T, limit int64, flag string) {
		server := harness.Start(t, flag)
		c := container{t, limit, server, server.Connect()}
		c.fill(0)
		greedy := []string{
			`local s = 'x' while true do s = s .. s end`,
			`local t = {} for i = 1, 1e9 do t[i] = {id = i} end`,
			`local t = {} for i = 1, 1e9 do t[i] = redis.call('DUMP', 'chunk') end`,
			`local t = {} for i = 1, 60 do t = {t, t} end return t`,
			`local t = {} for i = 1, 1e9, 5000 do for j = 1, 5000 do t[j] = i + j end redis.call('BF.MADD', 'large', unpack(t)) end`,
			"local a, b " + strings.Repeat("a, b = b, a ", 5_000) + "return ('x'):rep(1e9)",
		}
		c.together(len(greedy), func(i int, client *harness.Client) error {
			return pipeline(client, [][]string{{"EVAL", greedy[i], "0"}}, "-OOM", "-ERR the script was ended, since it ran")
		})
		c.together(2, func(i int, client *harness.Client) error {
			for j := range 1500 {
				source := fmt.Sprintf("return #'%d %d %s'", i, j, strings.Repeat("x", 20_000))
				if err := pipeline(client, [][]string{{"SCRIPT", "LOAD", source}}, "$40"); err != nil {
					return err
				}
			}
			return nil
		})
		if cached := c.admin.Figure("used_memory_scripts"); cached == 0 || cached > c.admin.Figure("maxmemory_clients")/8+1<<20 {
			t.Errorf("the cache has %d bytes", cached)
		}
		c.admin.Want(":8000000\r\n", "EVAL", `return #('x'):rep(8e6)`, "0")
		c.checkPeak(server)
	})
}

func TestClusterScriptsFollowTheirKeys(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, 2, 1)
	near, far := harness.KeyIn("near", 0, 100), harness.KeyIn("far", 16000, 16383)
	c := cluster.Shards[0].Leader().Connect()
	c.Want(":1\r\n", "EVAL", addScript, "1", near, "a")
	c.Refused("MOVED", "EVAL", addScript, "1", far, "a")
	c.Refused("CROSSSLOT", "EVAL", addScript, "2", near, far, "a")
	c.Refused("CROSSSLOT", "EVAL", `redis.call('DEL', KEYS[1]) redis.pcall('BF.ADD', ARGV[1], 'a')`, "1", near, far)
	c.Holds(near, []string{"a"})
}

func TestAScriptOrACopyThatCannotFitOnTheDiskChangesNothing(t *testing.T) {
	t.Parallel()
	const flood = `redis.call('DEL', 'f') for i = 1, 300000 do redis.pcall('BF.ADD', 'big', 'more' .. i) end`
	root, items := harness.SmallDisk(t, 32), harness.Items("item", 200_000)
	server := startOnDisk(t, root)
	c := server.Connect()
	c.Add("f", items[:100])
	c.Must("BF.RESERVE", "big", "0.0001", "1000000")
	c.Add("big", items)
	count := c.Must("BF.CARD", "big")
	c.Must("SAVE") // or a later snapshot might free enough of the journal for the copy
	harness.FillDisk(t, root)
	for batch := 0; fullDiskAdd(c, harness.Items(fmt.Sprint(batch, ":"), 5000)) == nil && batch < 1000; batch++ {
	}
	small := c.Must("BF.CARD", "f")
	c.Refused("MISCONF", "EVAL", flood, "0")
	c.Refused("MISCONF", "COPY", "big", "f", "REPLACE")
	c.Refused("MISCONF", "EVAL", `return redis.pcall('COPY', 'big', 'f', 'REPLACE')`, "0")
	c.Want(":1\r\n", "EVAL", `return redis.call('BF.EXISTS', 'big', 'item0')`, "0")
	c.Want(count, "BF.CARD", "big")
	c.Want(small, "BF.CARD", "f")
	c.Holds("f", items[:100])
	c.Want(":1\r\n", "EVAL", `return redis.call('DEL', 'big')`, "0")
}
