package conformance

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

const shopRules = "user shop on >pw ~shop:* %R~shared %W~inbox +@all -@admin -bf.clear\n"

func usersFile(t *testing.T, text string) []string {
	t.Helper()
	return []string{"--aclfile", toolFile(t, "users.acl", []byte(text))}
}

func logIn(server *harness.Server, user string) *harness.Session {
	c := server.Connect()
	c.Must("AUTH", user, "pw")
	return c
}

// wantReplies sends requests in one piece. Each line is a request, =>, and the start of its reply, with a space for each CRLF.
func wantReplies(t *testing.T, c *harness.Session, lines ...string) {
	t.Helper()
	var requests [][]string
	for _, line := range lines {
		request, _, _ := strings.Cut(line, " => ")
		requests = append(requests, strings.Fields(request))
	}
	if err := c.Send(requests...); err != nil {
		t.Fatal(err)
	}
	for _, line := range lines {
		reply, err := c.Receive()
		if _, want, _ := strings.Cut(line, " => "); err != nil || !strings.HasPrefix(strings.ReplaceAll(string(reply), "\r\n", " "), want) {
			t.Fatalf("%s: got %q (%v)", line, reply, err)
		}
	}
}

// checkShopsRules tries every route by which a request of the user shop can run.
func checkShopsRules(t *testing.T, admin, shop *harness.Session) {
	t.Helper()
	admin.Must("FLUSHALL")
	for _, key := range []string{"secret", "shared", "inbox"} {
		admin.Must("BF.ADD", key, "a")
	}
	wantReplies(t, shop,
		// Neighbours that would join into a run, or travel as one segment.
		"BF.ADD shop:1 a => :1", "BF.ADD shop:1 b => :1", "BF.ADD secret b => -NOPERM", "BF.ADD secret b => -NOPERM", "BF.ADD shop:1 c => :1",
		"BF.EXISTS shared a => :1", "BF.ADD shared b => -NOPERM", "BF.EXISTS shared b => :0", "BF.EXISTS secret a => -NOPERM",
		"BF.MADD inbox b => *1 :1", "BF.MEXISTS inbox b => -NOPERM", "EXISTS inbox shared => :2", "EXISTS shop:1 secret => -NOPERM",
		"BF.CARD shop:1 => :3", "BF.CLEAR shop:1 => -NOPERM User shop has no permissions to run the 'bf.clear' command",
		// Ways to get at a filter's content, or to destroy it.
		"BF.MERGE shop:2 shop:1 shared => +OK", "BF.MERGE shop:2 shop:1 secret => -NOPERM", "BF.FORCEMERGE shop:2 inbox => -NOPERM", "BF.MERGE shared shop:1 => -NOPERM",
		"RENAME inbox shop:3 => -NOPERM", "RENAME shared shop:3 => -NOPERM", "RENAME shop:2 shared => -NOPERM", "DEL shop:2 secret => -NOPERM",
		"COPY inbox shop:3 => -NOPERM", "COPY shop:1 shared REPLACE => -NOPERM", "COPY shared shop:3 => :1", "DEL shop:3 => :1", "TOUCH secret => -NOPERM",
		"DUMP inbox => -NOPERM", "BF.SCANDUMP inbox 0 => -NOPERM", "EXPIRE shared 0 => -NOPERM", "WATCH secret => -NOPERM",
		"FLUSHALL => -NOPERM", "FLUSHDB => -NOPERM", "DEL shop:2 => :1", "CONFIG SET bf-initial-size 5 => -NOPERM",
		// Names, also where the leader lists them.
		"KEYS sec* => *0", "DBSIZE => :3", "BF.ADD shop:1 a => :0", "SCAN 0 COUNT 100 MATCH s*t => *2 $1 0 *0", "KEYS sha* => *1 $6 shared",
		"MULTI => +OK", "BF.ADD shop:1 d => +QUEUED", "KEYS sec* => +QUEUED", "ACL WHOAMI => +QUEUED", "DBSIZE => +QUEUED", "EXEC => *4 :1 *0 $4 shop :3",
		"MULTI => +OK", "BF.ADD shop:1 e => +QUEUED", "BF.ADD secret b => -NOPERM", "EXEC => -EXECABORT", "BF.EXISTS shop:1 e => :0",
		// Scripts, whether or not they declare their keys.
		"EVAL return(redis.call('BF.ADD',KEYS[1],'s')) 1 shop:1 => :1", "EVAL return(1) 1 shared => -NOPERM", "EVAL_RO return(1) 1 shared => :1", "EVAL_RO return(1) 1 inbox => -NOPERM",
		"EVAL return(redis.call('BF.ADD','secret','b')) 0 => -ERR ACL failure in script", "EVAL_RO return(redis.pcall('BF.EXISTS','secret','a')) 0 => -ERR ACL failure in script",
		"EVAL return(redis.call('BF.CLEAR','shop:1')) 0 => -ERR ACL failure in script", "EVAL return(redis.call('FLUSHALL')) 0 => -ERR ACL failure in script",
		"EVAL return(redis.call('BF.MERGE','shop:2','secret')) 0 => -ERR ACL failure in script", "EVAL return(redis.call('KEYS','sec*')) 0 => *0",
		"EVAL return(redis.call('AUTH','default','any')) 0 => -ERR This Redis command is not allowed", "EVAL return(redis.call('DBSIZE')) 0 => :3",
		"MULTI => +OK", "AUTH default any => +QUEUED", "EVAL return(redis.call('BF.ADD','secret','b')) 0 => +QUEUED", "EXEC => *2 +OK -ERR ACL failure in script", "AUTH shop pw => +OK",
		// A change of user takes effect in the middle of a pipeline.
		"RESET => +RESET", "BF.ADD secret c => :1", "AUTH shop pw => +OK", "BF.ADD secret b => -NOPERM",
	)
	wantReplies(t, admin, "BF.EXISTS secret b => :0", "BF.CARD shared => :1", "DBSIZE => :4")
}

func TestRulesHoldOnEveryRoute(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, usersFile(t, shopRules)...)
	checkShopsRules(t, server.Connect(), logIn(server, "shop"))
}

// Whoever adds a command cannot forget its keys.
func TestAUserWithNoKeysIsDeniedEveryCommandOnOne(t *testing.T) {
	t.Parallel()
	admin := harness.Start(t, usersFile(t, "user none on nopass +@all\nuser reader on nopass +@all %R~*")...).Connect()
	harmless := []string{"scan", "keys", "dbsize", "cluster|myslots"}
	for category, user := range map[string]string{"read": "none", "bloom": "none", "keyspace": "none", "write": "reader"} {
		for _, name := range admin.Must("ACL", "CAT", category).Elements() {
			request := strings.Split(name.Text(), "|")
			for arity := admin.Must("COMMAND", "INFO", name.Text()).Elements()[0].Elements()[1].Int(); len(request) < int(max(arity, -arity)); {
				request = append(request, "1")
			}
			if reply := admin.Must(slices.Concat([]string{"ACL", "DRYRUN", user}, request)...); (reply.Text() == "OK") != slices.Contains(harmless, name.Text()) {
				t.Errorf("%s: %q gets %q", user, request, reply)
			}
		}
	}
}

func TestAClientHasTheRightsThatItsOwnNodeGivesIt(t *testing.T) {
	t.Parallel()
	g := harness.NewGroup(t, 3, slices.Concat(longElectionTimeout, []string{"--peer-secret", groupSecret})...)
	g.Start()
	leader, follower, other := groupRoles(g)
	shop := strings.Fields("ACL SETUSER" + strings.TrimPrefix(shopRules, "user"))
	follower.Connect().Must(shop...)
	leader.Connect().Refused("WRONGPASS", "AUTH", "shop", "pw")
	other.Connect().Must("ACL", "SETUSER", "shop", "on", ">pw", "~*", "+@all")

	c := logIn(follower.Server, "shop")
	checkShopsRules(t, leader.Connect(), c) // the leader does not know the user
	other.Connect().Must("CLUSTER", "FAILOVER")
	g.Leader()
	checkShopsRules(t, leader.Connect(), c) // the leader would allow everything
	follower.Connect().Must("CLUSTER", "FAILOVER")
	g.Leader()
	checkShopsRules(t, leader.Connect(), c)
	wantReplies(t, logIn(other.Server, "shop"), "BF.ADD secret d => :1", "KEYS sec* => *1") // the leader would not allow it

	// The leader learns of a change with the next request.
	c = logIn(other.Server, "shop")
	wantReplies(t, c, "BF.ADD shop:1 z => :1", "ACL SETUSER shop resetkeys ~shop:* => +OK", "BF.ADD shop:1 z => :0", "KEYS sec* => *0")
}

func TestAChangeOfRulesReachesOpenConnections(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, usersFile(t, shopRules)...)
	admin, c := server.Connect(), logIn(server, "shop")
	wantReplies(t, c, "MULTI => +OK", "BF.ADD inbox a => +QUEUED", "BF.ADD shop:1 a => +QUEUED")
	admin.Must("ACL", "SETUSER", "shop", "resetkeys", "~inbox")
	wantReplies(t, c, "EXEC => -EXECABORT Transaction discarded because of: NOPERM", "EXISTS inbox => :0", "MULTI => +OK", "BF.ADD inbox a => +QUEUED")
	admin.Must("ACL", "SETUSER", "shop", "off", "-del")
	wantReplies(t, c, "EXEC => *1 :1", "DEL inbox => -NOPERM")
	server.Connect().Refused("WRONGPASS", "AUTH", "shop", "pw")
	wantPrinted(t, admin.Must("CLIENT", "LIST").Text(), "cmd=exec user=shop")

	admin.Want(":1\r\n", "CLIENT", "KILL", "USER", "shop")
	wantClosed(t, c)
	admin.Must("ACL", "SETUSER", "shop", "on", "+acl")
	c, own := logIn(server, "shop"), logIn(server, "shop")
	own.Want(":1\r\n", "ACL", "DELUSER", "shop")
	wantClosed(t, c)
	wantClosed(t, own)
	admin.Must("ACL", "LOAD")
	logIn(server, "shop").Must("BF.ADD", "shop:1", "a")
}

func wantClosed(t *testing.T, c *harness.Session) {
	t.Helper()
	if reply, err := c.Receive(); err == nil || os.IsTimeout(err) {
		t.Fatalf("the connection is open: got %q (%v)", reply, err)
	}
}

func TestTrackingNamesOnlyTheUsersKeysAndLeavesNothingStale(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, usersFile(t, shopRules)...)
	admin := server.Connect()
	wantPush := func(c *harness.Session, keys string) {
		t.Helper()
		if push, err := c.Receive(); err != nil || string(push) != ">2\r\n$10\r\ninvalidate\r\n"+keys+"\r\n" {
			t.Fatalf("got %q (%v), want %q", push, err, keys)
		}
	}
	all, one := logIn(server, "shop"), logIn(server, "shop")
	wantReplies(t, all, "HELLO 3 => %", "CLIENT TRACKING ON BCAST => +OK")
	wantReplies(t, one, "HELLO 3 => %", "CLIENT TRACKING ON => +OK", "BF.EXISTS shared a => #f")
	admin.Must("BF.ADD", "secret", "a")
	admin.Must("BF.ADD", "shop:1", "a")
	wantPush(all, "*1\r\n$6\r\nshop:1")

	admin.Must("ACL", "SETUSER", "shop", "resetkeys", "~shop:*")
	admin.Must("BF.ADD", "shared", "a")
	wantPush(all, "_")
	wantPush(one, "_")
	admin.Must("BF.ADD", "shared", "b")
	admin.Must("BF.ADD", "shop:2", "a")
	wantPush(all, "*1\r\n$6\r\nshop:2")

	one.Must("AUTH", "default", "any")
	wantPush(one, "_")
}

func TestOnlyWhoMayReadAllKeysWatchesOthersAndSeesNoPassword(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, usersFile(t, "user shop on >pw ~shop:* +@all\nuser watcher on >pw %R~* +monitor")...)
	admin, watcher := server.Connect(), logIn(server, "watcher")
	wantReplies(t, logIn(server, "shop"), "MONITOR => -NOPERM", "SLOWLOG GET => -NOPERM")
	watcher.Must("MONITOR")
	wantReplies(t, admin, "CONFIG SET slowlog-log-slower-than 0 => +OK", "ACL SETUSER shop >hunter2 => +OK")
	server.Connect().Must("AUTH", "shop", "hunter2")
	if slow := string(admin.Must("SLOWLOG", "GET")); !strings.Contains(slow, "SETUSER") || strings.Contains(slow, "hunter2") {
		t.Fatalf("the slow log is %q", slow)
	}
	// As in Redis, the administrator's commands are not shown at all.
	if line, err := watcher.Receive(); err != nil || !strings.Contains(string(line), "AUTH") || strings.Contains(string(line), "hunter2") {
		t.Fatalf("got %q (%v)", line, err)
	}
	admin.Must("ACL", "SETUSER", "watcher", "resetkeys")
	admin.Must("BF.ADD", "secret", "a")
	for line, err := watcher.Receive(); !errors.Is(err, io.EOF); line, err = watcher.Receive() {
		if err != nil || strings.Contains(string(line), "secret") {
			t.Fatalf("a user that has lost its keys got %q (%v)", line, err)
		}
	}
}

func TestUsersMayNotOpenThePeerPort(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"user default off", "user default on >pw ~* +@all", "user default on nopass ~* +@all -flushall"} {
		wantPrinted(t, harness.NewGroup(t, 1, usersFile(t, text)...).Nodes[0].StartFails(), "way around")
	}
	harness.StartGroup(t, 1).Nodes[0].Connect().Refused("way around", "ACL", "SETUSER", "default", ">pw")
}

func TestClientsLogInWithAUserInTheURL(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) (url string) {
		t.Parallel()
		server := harness.Start(t, usersFile(t, "user default off\nuser app on >p@ss ~? ~copy ~missing ~fixed +@all -@admin +client|list\nuser admin on >pw ~* +@all")...)
		logIn(server, "admin").Must("ACL", "SETUSER", "app", "-flushall")
		return "redis://app:p%40ss@" + server.Addr()
	}
	t.Run("go-redis", func(t *testing.T) {
		options, err := redis.ParseURL(start(t))
		if err != nil {
			t.Fatal(err)
		}
		client := redis.NewClient(options)
		defer client.Close()
		goRedisUsesFilters(t, client)
		goRedisUsesTransactions(t, client)
		if err := client.BFAdd(t.Context(), "other", "a").Err(); !redis.IsPermissionError(err) {
			t.Errorf("got %v", err)
		}
		options.Username, options.Password = "admin", "pw"
		admin := redis.NewClient(options)
		defer admin.Close()
		if log, err := admin.ACLLog(t.Context(), 1).Result(); err != nil || len(log) != 1 || log[0].Object != "other" || log[0].ClientInfo.User != "app" {
			t.Errorf("got %v (%v)", log, err)
		}
	})
	t.Run("rueidis", func(t *testing.T) {
		client, err := rueidis.NewClient(rueidis.MustParseURL(start(t)))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		if found, err := client.DoCache(t.Context(), client.B().BfExists().Key("f").Item("a").Cache(), harness.Patience).AsBool(); found || err != nil {
			t.Fatal(found, err)
		}
	})
	t.Run("redis-cli", func(t *testing.T) {
		wantPrinted(t, runProgram(t, "ACL WHOAMI\nBF.ADD other a\n", "redis-cli", "-u", start(t)), "app\n", "NOPERM")
	})
	t.Run("redis-py", func(t *testing.T) {
		wantPrinted(t, runProgram(t, "", pythonWithRedis(t), "testdata/redis_py.py", start(t), "default"), "passed")
	})
	for module, script := range map[string]string{"redis": "node-redis.js", "ioredis": "ioredis.js"} {
		t.Run(script, func(t *testing.T) {
			nodeModules(t)
			wantPrinted(t, runProgram(t, "", "node", "testdata/node/"+script, start(t), module), "passed")
		})
	}
}

// The users have just what docs/users.md asks for.
func TestToolsWorkWithinAUsersRules(t *testing.T) {
	t.Parallel()
	flags := usersFile(t, "user producer on >pw %W~shop:* +@bloom\nuser reader on >pw %R~shop:* +@read +select\nuser writer on >pw ~shop:* +@read +@write +@transaction +select")
	source, destination := harness.Start(t, flags...), harness.Start(t, flags...)
	url := func(user string, server *harness.Server) string {
		return fmt.Sprintf("redis://%s:pw@%s", user, server.Addr())
	}
	from, to := source.Connect(), destination.Connect()
	from.Must("BF.ADD", "secret", "a")

	for _, items := range []string{"a\nb\n", "c\n"} {
		tool(t, "load", "--url", url("producer", source), "shop:1").reading(strings.NewReader(items)).succeeds()
	}
	tool(t, "load", "--url", url("producer", source), "secret").reading(strings.NewReader("b\n")).fails("NOPERM")
	tool(t, "dedupe", "--url", "redis://writer@"+source.Addr()+"/0", "shop:1").withEnv("BLOOMD_PASSWORD=pw").reading(strings.NewReader("a\nnew one\n")).succeeds("new one\n")
	tool(t, "check", "--url", url("reader", source), "shop:1").reading(strings.NewReader("new one\n")).succeeds("new one\n")
	tool(t, "check", "--url", url("producer", source), "shop:1").reading(strings.NewReader("a\n")).fails("NOPERM")
	tool(t, "check", "--url", "redis://reader:wrong@"+source.Addr(), "shop:1").reading(strings.NewReader("a\n")).fails("WRONGPASS")

	wantReplies(t, from, "SELECT 3 => +OK", "BF.ADD shop:2 a => :1")
	if listed := tool(t, "list", url("reader", source)).succeeds("shop:1", "shop:2"); strings.Contains(listed, "secret") {
		t.Error(listed)
	}
	tool(t, "copy", url("reader", source), url("writer", destination)).succeeds("copied 2 filters")
	to.Must("BF.ADD", "shop:1", "theirs")
	tool(t, "copy", "--merge", url("reader", source), url("writer", destination)).succeeds()
	to.Holds("shop:1", []string{"a", "b", "c", "new one", "theirs"})
	to.Want("*1\r\n$6\r\nshop:1\r\n", "KEYS", "*")

	tool(t, "copy", "--replace", source.URL(), url("writer", destination)).fails("secret", "NOPERM")
	for _, writer := range []string{url("writer", source), source.URL()} {
		tool(t, "copy", "--replace", url("reader", source), writer).fails("same as the source")
	}
}
