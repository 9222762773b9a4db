package mirror_test

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestEveryWayOfAddingWaitsForAMirrorThatIsCutOff(t *testing.T) {
	t.Parallel()
	for name, commands := range map[string][][]string{
		"add":            {{"BF.ADD", key, "new"}},
		"insert":         {{"BF.INSERT", key, "ITEMS", "new"}},
		"transaction":    {{"MULTI"}, {"BF.ADD", key, "new"}, {"BF.ADD", "other", "x"}, {"EXEC"}},
		"script":         {{"EVAL", "return redis.call('BF.ADD', 'f', 'new')", "0"}},
		"rename":         {{"RENAME", "source", key}},
		"copy":           {{"COPY", "source", key, "REPLACE"}},
		"copy across":    {{"COPY", "source", "source", "DB", "1"}, {"SELECT", "1"}, {"COPY", "source", key, "DB", "0", "REPLACE"}},
		"large copy":     {{"COPY", "large", key, "REPLACE"}},
		"merge":          {{"BF.MERGE", key, "source"}},
		"large merge":    {{"BF.FORCEMERGE", key, "large"}},
		"delete and add": {{"MULTI"}, {"DEL", key}, {"BF.ADD", key, "new"}, {"EXEC"}},
		"restore":        {{"RESTORE", key, "0", "", "REPLACE"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, c := serve(t)
			c.Must("BF.INSERT", "source", "CAPACITY", "100", "ERROR", "1e-9", "ITEMS", "new")
			c.Must("BF.INSERT", "large", "CAPACITY", "3000000", "ITEMS", "new")
			if name == "restore" {
				commands[0][3] = c.Must("DUMP", "source").Text()
			}
			m := open(t, server.Addr())
			m.cut()
			for _, command := range commands {
				c.Must(command...)
			}
			m.holds("new")
		})
	}
}

func TestAWriteThatFindsItsItemsThereWaitsToo(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"BF.ADD", key, "new"}, {"BF.MERGE", key, "source"}} {
		server, c := serve(t)
		c.Must("BF.INSERT", "source", "CAPACITY", "100", "ERROR", "1e-9", "ITEMS", "new")
		m, first := open(t, server.Addr()), server.Connect()
		m.cut()
		must(t, first.Send([]string{"BF.ADD", key, "new"}))
		harness.Await(t, "the add", func() bool { return c.Must("BF.EXISTS", key, "new").True() })
		c.Must(command...)
		m.holds("new")
	}
}

func TestADeadMirrorDelaysItsKeyOnceAndNoOther(t *testing.T) {
	t.Parallel()
	server, c := serve(t)
	dead := open(t, server.Addr())
	dead.cut()
	if c.Must("BF.ADD", "other", "a"); c.Figure("mirror_waits") != 0 {
		t.Error("another key waited")
	}
	items := harness.Items("item", 20)
	for _, item := range items {
		c.Must("BF.ADD", key, item)
		dead.neverDenies(item)
	}
	if waits := c.Figure("mirror_waits"); waits > 1 {
		t.Errorf("%d adds waited", waits)
	}
	if c.Figure("mirror_timeouts") > 0 {
		server.AwaitOutput("key=f db=0 user=default client=127.0.0.1:")
	}
	if dead.holds(items...); dead.Stats().Copies != 1 {
		t.Errorf("it copied again instead of catching up: %+v", dead.Stats())
	}
}

func TestATransactionThatIsRolledBackLeavesTheMirrorRight(t *testing.T) {
	t.Parallel()
	server, c := serve(t, "--maxmemory=10mb")
	c.Must("BF.ADD", key, "kept")
	m := open(t, server.Addr())
	c.Must("MULTI")
	c.Must(append([]string{"BF.MADD", key}, harness.Items("undone", 1000)...)...)
	c.Must("BF.CLEAR", key)
	c.Must("BF.RESERVE", "huge", "0.01", "100000000")
	c.Refused("OOM", "EXEC")
	m.neverDenies("kept")
	later := harness.Items("later", 1000)
	c.Add(key, later)
	m.holds(append(later, "kept")...)
	if found, err := m.ContainsString(t.Context(), harness.Items("undone", 1)[0]); found || err != nil {
		t.Errorf("an item that was taken back: %v, %v", found, err)
	}
}

func TestARestartWaitsOutTheLeases(t *testing.T) {
	t.Parallel()
	server, _ := serve(t)
	m := open(t, server.Addr())
	for i, restart := range []func(){server.Crash, server.Restart} {
		m.cut()
		restart()
		item := fmt.Sprint("after", i)
		server.Connect().Must("BF.ADD", key, item)
		m.holds(item)
	}
}

func TestMirrorsOnAnyNodeHoldThroughFailovers(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3)
	leader := group.Leader()
	followers := group.Without(leader)
	leader.Connect().Must("BF.RESERVE", key, "1e-9", "100")
	mirrors := []*subject{open(t, leader.Addr()), open(t, followers[0].Addr()), openInCluster(t, group.Nodes, key)}

	mirrors[0].cut()
	followers[1].Connect().Must("BF.ADD", key, "forwarded")
	mirrors[0].holds("forwarded")

	progress := keepAdding(t, connect(t, redis.Options{Addr: followers[1].Addr()}), key, mirrors...)
	recovered := func() {
		t.Helper()
		progress()
		for _, m := range mirrors {
			m.holds("forwarded", "kept0")
		}
		progress()
	}
	recovered()

	group.Isolate(leader) // which its mirror still reaches
	group.Settle(followers...)
	progress()
	group.Heal()
	recovered()

	mirrors[1].cut() // a hand-over takes less than a lease
	group.Without(group.Leader())[0].Connect().Must("CLUSTER", "FAILOVER")
	progress()
	recovered()

	group.Leader().Kill()
	group.Start()
	recovered()
}

func TestAForwardedWriteThatWaitsForAMirrorOutlastsItsLeader(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3)
	leader := group.Leader()
	followers := group.Without(leader)
	writer, successor := followers[0].Connect(), followers[1].Connect()
	writer.Must("BF.RESERVE", key, "1e-9", "100")
	m := open(t, leader.Addr())
	m.cut()
	must(t, writer.Send([]string{"BF.ADD", key, "new"}))
	harness.Await(t, "the add", func() bool { return successor.Must("BF.EXISTS", key, "new").True() })
	successor.Must("CLUSTER", "FAILOVER")
	if reply, err := writer.Receive(); !reply.True() {
		t.Errorf("the add got %q, %v", reply, err)
	}
	m.holds("new")
}

func TestAMirrorOpensAfterItsClientsFirstNodeHasGone(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3)
	first := group.Without(group.Leader())[0]
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{first.Addr()}})
	t.Cleanup(func() { client.Close() })
	harness.Eventually(t, func() error { return client.BFAdd(t.Context(), key, "a").Err() })
	first.Kill()
	(&subject{t: t}).open(client, key).holds("a")
}

func TestAMirrorFollowsItsSlot(t *testing.T) {
	t.Parallel()
	cluster, key := harness.StartCluster(t, 2, 1), harness.KeyIn("f", 100, 200)
	cluster.Shards[0].Leader().Connect().Must("BF.INSERT", key, "ERROR", "1e-9", "ITEMS", "first")
	live, cut := openInCluster(t, cluster.Nodes(), key), openInCluster(t, cluster.Nodes(), key)
	writer := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Nodes()[0].Addr()}})
	t.Cleanup(func() { writer.Close() })

	cut.cut()
	cluster.BeginMove(100, 200, cluster.Shards[1])
	target := cluster.Shards[1].Nodes[0].Connect()
	harness.Await(t, "an add at the target", func() bool { // at once, so that the lease is still running
		reply, err := target.Do("BF.ADD", key, "moved")
		must(t, err)
		return reply.True()
	})
	cut.holds("first", "moved")
	cluster.Rest()

	progress := keepAdding(t, writer, key, live, cut)
	progress()
	cluster.Move(100, 200, cluster.Shards[0])
	progress()
	live.holds("first", "moved", "kept0")
	progress()
}

func TestACopyThatIsMadeUnderAddsMissesNone(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	c := server.Connect()
	c.Must("BF.RESERVE", key, "1e-9", "2000000") // a dozen parts
	client := connect(t, redis.Options{Addr: server.Addr()})
	opened, written := make(chan struct{}), make(chan []string, 1)
	go func() {
		var items []string
		defer func() { written <- items }()
		for round := 0; t.Context().Err() == nil; round++ {
			part := harness.Items(fmt.Sprint(round, "-"), 5000)
			args := make([]any, len(part))
			for i, item := range part {
				args[i] = item
			}
			if err := client.BFMAdd(t.Context(), key, args...).Err(); err != nil {
				return
			}
			items = append(items, part...)
			select {
			case <-opened:
				return
			default:
			}
		}
	}()
	harness.Await(t, "the first add", func() bool { return c.Must("BF.CARD", key).Int() > 0 })
	m := open(t, server.Addr())
	close(opened)
	m.holds(<-written...)
}
