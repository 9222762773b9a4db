package mirror_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/mirror"
)

func serve(t *testing.T, flags ...string) (*harness.Server, *harness.Session) {
	t.Helper()
	server := harness.Start(t, flags...)
	c := server.Connect()
	c.Must("BF.RESERVE", key, "1e-9", "100")
	return server, c
}

func TestAMirrorAnswersAsTheServerDoesWhileTheFilterGrows(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags    []string
		capacity string
		protocol int
	}{
		"small":               {nil, "100", 2},
		"several parts":       {nil, "3000000", 3},
		"RedisBloom's layout": {[]string{"--bf-layout=redisbloom"}, "100", 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := harness.Start(t, c.flags...)
			admin := server.Connect()
			admin.Must("SELECT", "3")
			admin.Must("BF.RESERVE", key, "0.05", c.capacity)
			items := harness.Items("item", 20_000)
			admin.Add(key, items[:1000])
			client := connect(t, redis.Options{Addr: server.Addr(), Protocol: c.protocol, DB: 3})
			m := (&subject{t: t}).open(client, key)
			for part := range slices.Chunk(items[1000:], 5000) {
				admin.Must(append([]string{"BF.MADD", key}, part...)...)
				m.neverDenies(part...)
			}
			m.holds(items...)
			absent, found := harness.Items("absent", 5000), make([]bool, 5000)
			must(t, m.ContainsStrings(t.Context(), absent, found))
			if got, want := len(slices.DeleteFunc(found, func(f bool) bool { return !f })), admin.Found(key, absent); got != want || m.Stats().Copies != 1 {
				t.Errorf("%d false positives against the server's %d, with %+v", got, want, m.Stats())
			}
		})
	}
}

func TestALookupAllocatesNothing(t *testing.T) {
	server, c := serve(t)
	c.Add(key, []string{"held"})
	m, ctx := open(t, server.Addr()), t.Context()
	harness.Eventually(t, func() error { // since a lease may lapse on a busy machine
		allocations := testing.AllocsPerRun(1000, func() {
			item, found := [4]byte{'h', 'e', 'l', 'd'}, [2]bool{}
			held, _ := m.Contains(ctx, item[:])
			absent, _ := m.ContainsString(ctx, "absent")
			if err := m.ContainsBatch(ctx, [][]byte{item[:], item[1:]}, found[:]); err != nil || !held || absent || found != [2]bool{true, false} {
				t.Fatal("wrong answers", held, absent, found, err)
			}
		})
		if allocations != 0 {
			return fmt.Errorf("%v allocations", allocations)
		}
		return nil
	})
}

func TestAWindowForgetsInItsMirror(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	c := server.Connect()
	c.Must("BF.RESERVE", key, "1e-9", "100", "WINDOW", "1")
	c.Must("BF.ADD", key, "old")
	m := open(t, server.Addr())
	i := 0
	harness.Eventually(t, func() error {
		i++
		added := time.Now()
		c.Must("BF.MADD", key, "again", fmt.Sprint(i))
		view, leased := m.View()
		if leased && (!view.ContainsString("again") || !view.ContainsString(fmt.Sprint(i))) && time.Since(added) < time.Second {
			t.Fatal("an item is denied within its window")
		}
		if !leased || view.ContainsString("old") {
			return errors.New("the old item is still there")
		}
		return nil
	})
	if copies := m.Stats().Copies; copies != 1 {
		t.Errorf("%d copies", copies)
	}
}

func TestAMirrorFollowsItsKeyThroughDeletion(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	c := server.Connect()
	opened, err := mirror.Open(t.Context(), connect(t, redis.Options{Addr: server.Addr()}), key)
	must(t, err)
	defer opened.Close()
	m := &subject{Mirror: opened, t: t}
	for _, removal := range [][]string{{"DEL", key}, {"BF.CLEAR", key}, {"RENAME", key, "away"}, {"FLUSHALL"}, {"PEXPIRE", key, "0"}} {
		c.Must("BF.ADD", key, "a")
		m.holds("a")
		c.Must(removal...)
		if found, err := m.ContainsString(t.Context(), "a"); found || err != nil {
			t.Errorf("after %v: %v, %v", removal, found, err)
		}
	}
}

func TestAClosedMirrorDelaysNobodyAndIsForgotten(t *testing.T) {
	t.Parallel()
	server, c := serve(t)
	m := open(t, server.Addr())
	must(t, m.Close())
	if _, err := m.ContainsString(t.Context(), "a"); !errors.Is(err, mirror.ErrClosed) {
		t.Errorf("a lookup after Close: %v", err)
	}
	for _, name := range []string{"mirrors", "mirror_memory", "mirrored_keys"} {
		if name == "mirrored_keys" && testing.Short() {
			break
		}
		harness.Eventually(t, func() error {
			if n := c.Figure(name); n != 0 {
				return fmt.Errorf("%s is %d", name, n)
			}
			return nil
		})
	}
	if c.Must("BF.ADD", key, "a"); c.Figure("mirror_waits") != 0 {
		t.Error("an add waited")
	}
}

func TestAFilterOverTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	server, c := serve(t)
	client, small := connect(t, redis.Options{Addr: server.Addr()}), mirror.Options{MaxBytes: 10_000}
	m, err := small.Open(t.Context(), client, key)
	must(t, err)
	defer m.Close()
	items, found := harness.Items("item", 5000), make([]bool, 5000)
	c.Add(key, items)
	if must(t, m.ContainsStrings(t.Context(), items, found)); slices.Contains(found, false) {
		t.Error("an item is denied")
	}
	harness.Eventually(t, func() error {
		if stats := m.Stats(); !errors.Is(stats.Err, mirror.ErrTooLarge) || stats.Bytes != 0 || stats.Leased {
			return fmt.Errorf("%+v", stats)
		}
		return nil
	})
	if _, err := small.Open(t.Context(), client, key); !errors.Is(err, mirror.ErrTooLarge) {
		t.Errorf("Open: %v", err)
	}
}

func TestMirroringIsAPermissionOfItsOwn(t *testing.T) {
	t.Parallel()
	server, c := serve(t)
	c.Must("ACL", "SETUSER", "app", "on", ">secret", "%R~f", "+@read", "+@write", "+@bloom", "+@connection")
	client := connect(t, redis.Options{Addr: server.Addr(), Username: "app", Password: "secret"})
	if _, err := mirror.Open(t.Context(), client, key); !redis.IsPermissionError(err) {
		t.Errorf("without @mirror: %v", err)
	}
	c.Must("ACL", "SETUSER", "app", "+@mirror", "-bf.mexists")
	if _, err := mirror.Open(t.Context(), client, key); !redis.IsPermissionError(err) {
		t.Errorf("without BF.MEXISTS: %v", err)
	}
	c.Must("ACL", "SETUSER", "app", "+bf.mexists")
	(&subject{t: t}).open(client, key)
	if _, err := mirror.Open(t.Context(), client, "other"); !redis.IsPermissionError(err) {
		t.Errorf("another's key: %v", err)
	}
}

func TestAMirrorDependsOnNeitherThePoolNorTheTimeoutOfItsClient(t *testing.T) {
	t.Parallel()
	server, _ := serve(t)
	impatient := connect(t, redis.Options{Addr: server.Addr(), ReadTimeout: time.Nanosecond})
	(&subject{t: t}).open(impatient, key)

	client := connect(t, redis.Options{Addr: server.Addr(), PoolSize: 1})
	m := (&subject{t: t}).open(client, key)
	writer := client.Conn() // the pool's only connection
	defer writer.Close()
	must(t, writer.BFAdd(t.Context(), key, "new").Err())
	m.holds("new")
}

func TestAMirrorThatIsTooFarAwaySaysSo(t *testing.T) {
	t.Parallel()
	server, _ := serve(t)
	far := &link{delay: 120 * time.Millisecond}
	m, err := mirror.Open(t.Context(), connect(t, redis.Options{Addr: server.Addr(), Dialer: far.dial}), key)
	must(t, err)
	defer m.Close()
	if err := m.Stats().Err; !errors.Is(err, mirror.ErrNoLease) || !strings.Contains(err.Error(), "round trip") {
		t.Errorf("Stats.Err is %v", err)
	}
}

func TestAKeyWithNoRoomForAMirrorIsLookedUpOnTheServer(t *testing.T) {
	t.Parallel()
	server, c := serve(t)
	c.Must("BF.ADD", key, "a")
	for reply := harness.Reply(""); reply.Err() == nil; {
		var err error
		reply, err = c.Do("BF.MIRROR", key)
		must(t, err)
	}
	m, err := mirror.Open(t.Context(), connect(t, redis.Options{Addr: server.Addr()}), key)
	must(t, err)
	defer m.Close()
	view, _ := m.View()
	if found, err := m.ContainsString(t.Context(), "a"); !found || err != nil || !view.ContainsString("a") || m.Stats().Remote != 1 {
		t.Errorf("%v, %v, with %+v", found, err, m.Stats())
	}
}

func TestDroppedCopiesAreCollected(t *testing.T) {
	server, c := serve(t)
	c.Must("BF.RESERVE", "large", "0.01", "20000000")
	m := (&subject{t: t}).open(connect(t, redis.Options{Addr: server.Addr()}), "large")
	forced := func() uint32 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.NumForcedGC
	}
	for _, drop := range []func(){func() { c.Must("BF.CLEAR", "large") }, func() { m.Close() }} {
		m.awaitLease()
		before := forced()
		drop()
		harness.Eventually(t, func() error {
			if forced() == before {
				return errors.New("no collection")
			}
			return nil
		})
	}
}

func TestTheManualsTestVectorsAreRight(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/mirror-protocol.md")
	must(t, err)
	for _, shape := range []layer.Shape{{Layout: layer.Blocked, Probes: 2, Bytes: 1024}, {Layout: layer.RedisBloom, Probes: 2, Bytes: 1024}} {
		l, err := layer.New(shape)
		must(t, err)
		h, bitmap := layer.Sum(shape.Layout, "alice"), make([]byte, shape.Bytes)
		l.AddRun([]layer.Hash{h}, 1)
		l.Read(bitmap, 0)
		var bits []string
		for i := range 8 * len(bitmap) {
			if bitmap[i/8]>>(i%8)&1 != 0 {
				bits = append(bits, fmt.Sprint(i))
			}
		}
		row := fmt.Sprintf("| %d | `%#016x` | `%#016x` | %s |", uint8(shape.Layout), h.A, h.B, strings.Join(bits, ", "))
		if !strings.Contains(string(page), row) {
			t.Errorf("the page lacks\n%s", row)
		}
	}
}

func TestAClientThatCannotBeMirroredIsRefused(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	replicas := redis.NewClusterClient(&redis.ClusterOptions{RouteRandomly: true})
	defer replicas.Close()
	for _, client := range []redis.UniversalClient{nil, ring, replicas, struct{ redis.UniversalClient }{ring}} {
		if _, err := (mirror.Options{}).Start(client, key); err == nil {
			t.Errorf("a %T is taken", client)
		}
	}
}

func TestWithoutMirrorsOnTheServerEachLookupAsksIt(t *testing.T) {
	t.Parallel()
	var server *harness.Server
	if harness.HasRedisBloom() {
		server = harness.StartRedisBloom(t)
	} else { // a set stands in for the filter
		server = harness.StartRedis(t, "--rename-command", "SADD", "BF.ADD", "--rename-command", "SISMEMBER", "BF.EXISTS", "--rename-command", "SMISMEMBER", "BF.MEXISTS")
	}
	m, err := mirror.Open(t.Context(), connect(t, redis.Options{Addr: server.Addr()}), key)
	must(t, err)
	defer m.Close()
	for _, want := range []bool{false, true} {
		if found, err := m.ContainsString(t.Context(), "a"); found != want || err != nil {
			t.Errorf("%v, %v, want %v", found, err, want)
		}
		server.Connect().Must("BF.ADD", key, "a")
	}
	if stats := m.Stats(); stats.Leased || stats.Remote != 2 {
		t.Errorf("%+v", stats)
	}
}

func TestTheCommandsRefuseBadRequests(t *testing.T) {
	t.Parallel()
	_, c := serve(t)
	token := c.Must("BF.MIRROR", key).Elements()[0].Text()
	c.Want("*-1\r\n", "BF.MIRROR", "missing")
	c.Refused("at most", "BF.MIRRORREAD", key, token, "0", "0", "999999999")
	c.Refused("out of range", "BF.MIRRORSYNC", key, token, "-1", "1", "0")
	c.Refused("syntax", "BF.MIRRORSYNC", key, token, "0", "1", "0", "PLEASE")
	c.Refused("script", "EVAL", "return redis.call('BF.MIRROR', KEYS[1])", "1", key)
	c.Want("$0\r\n\r\n", "BF.MIRRORREAD", key, token, "7", "0", "8")
	c.Want("$0\r\n\r\n", "BF.MIRRORREAD", key, token, "0", "80000", "8")
	c.Want("$-1\r\n", "BF.MIRRORREAD", key, "stranger", "0", "0", "8")
	c.Want("*-1\r\n", "BF.MIRRORSYNC", key, token, "1", "1", "0")
	must(t, c.Send([]string{"BF.MIRRORSYNC", key, token, "0", "1", "100"}, []string{"PING"}))
	for _, want := range []harness.Reply{"*2\r\n:0\r\n$0\r\n\r\n", "+PONG\r\n"} {
		if got, err := c.Receive(); got != want {
			t.Errorf("in a pipeline: %q, %v", got, err)
		}
	}
	c.Must("BF.ADD", key, "a")
	sync := func(size string) []string { return []string{"BF.MIRRORSYNC", key, token, "0", size, "100"} }
	must(t, c.Send(sync("1"), []string{"PING"}, sync("2")))
	for _, want := range []harness.Reply{"*2\r\n:0\r\n$1\r\n\x14\r\n", "+PONG\r\n", "*2\r\n:0\r\n$2\r\n\x14\x02\r\n"} {
		if got, err := c.Receive(); got != want {
			t.Errorf("two in a pipeline: %q, %v", got, err)
		}
	}
	c.Want(":1\r\n", "BF.UNMIRROR", key, token)
	c.Want(":0\r\n", "BF.UNMIRROR", key, token)
}

func TestAServerThatKeepsNothingGrantsNoLease(t *testing.T) {
	t.Parallel()
	server, _ := serve(t, "--in-memory")
	if _, err := mirror.Open(t.Context(), connect(t, redis.Options{Addr: server.Addr()}), key); err == nil || !strings.Contains(err.Error(), "data directory") {
		t.Errorf("Open: %v", err)
	}
}
