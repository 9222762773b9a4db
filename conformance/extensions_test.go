package conformance

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestMergeGivesTheUnion(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	session, items := server.Connect(), harness.Items("id:", 30_000)
	// The shards overlap, and the last is also a destination.
	for key, shard := range map[string][]string{"a": items[:12_000], "b": items[8_000:22_000], "c": items[20_000:]} {
		session.Must("BF.RESERVE", key, "0.01", "30000")
		session.Add(key, shard)
	}
	source := session.Must("BF.INFO", "a")
	session.Want(okReply, "BF.MERGE", "union", "a", "b", "c")
	session.Want(okReply, "BF.MERGE", "c", "a", "b", "c")
	count := session.Must("BF.CARD", "union")
	if math.Abs(float64(count.Int())/30_000-1) > 0.03 {
		t.Errorf("the union of 30,000 items counts %d", count.Int())
	}
	acrossRestarts(server, func(session *harness.Session) {
		for _, key := range []string{"union", "c"} {
			session.Holds(key, items)
			session.Want(count, "BF.CARD", key)
		}
		session.Want(source, "BF.INFO", "a")
		if wrong := session.Found("union", harness.Items("stranger:", 30_000)); wrong > 300 {
			t.Errorf("%d of 30,000 strangers pass a union of error rate 0.01", wrong)
		}
	})
}

func TestARefusedMergeChangesNothing(t *testing.T) {
	t.Parallel()
	session := harness.Start(t).Connect()
	for key, parameters := range map[string][]string{
		"full": {"0.01", "5000"}, "other-full": {"0.01", "5000"}, "larger": {"0.01", "6000"},
		"stricter": {"0.001", "5000"}, "windowed": {"0.01", "5000", "WINDOW", "1000"},
	} {
		session.Must(append([]string{"BF.RESERVE", key}, parameters...)...)
		session.Add(key, harness.Items(key, 5000))
	}
	loadChunks(t, session, "imported", recordedDumps(t)[0].chunks(t))
	before := dumpChunks(t, session, "full")
	for source, reason := range map[string]string{
		"other-full": "error rate would be broken", "larger": "capacities differ", "stricter": "error rates differ",
		"windowed": "window", "imported": "layouts differ", "missing": "not found",
	} {
		session.Refused(reason, "BF.MERGE", "full", source)
		session.Refused(reason, "BF.MERGE", "new", "full", source)
	}
	session.Want(flagReply(false), "EXISTS", "new")
	if !slices.Equal(dumpChunks(t, session, "full"), before) {
		t.Error("a refused merge changed its destination")
	}
}

func TestClearKeepsParametersAndExpiry(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	session, old, later := server.Connect(), harness.Items("old:", 1000), harness.Items("later:", 10)
	for _, key := range []string{"f", "twin"} {
		session.Must("BF.RESERVE", key, "1e-9", "50", "EXPANSION", "3")
	}
	session.Add("f", old)
	session.Must("PEXPIREAT", "f", "9000000000000")
	session.Must("SAVE") // the old bits are on disk, and must not come back
	session.Want(okReply, "BF.CLEAR", "f")
	session.Add("f", later)
	session.Add("twin", later)
	session.Want(notFoundReply, "BF.CLEAR", "missing")
	acrossRestarts(server, func(session *harness.Session) {
		if found := session.Found("f", old); found > 0 {
			t.Errorf("%d items outlived BF.CLEAR", found)
		}
		session.Holds("f", later)
		session.Want(session.Must("BF.INFO", "twin"), "BF.INFO", "f")
		session.Want(session.Must("BF.INFO", "twin", "ERROR"), "BF.INFO", "f", "ERROR")
		session.Want(":9000000000000\r\n", "PEXPIRETIME", "f")
	})
}

// The test notes the time around each add and lookup, and judges only the answers
// that those times decide, so a slow machine cannot fail it.
func TestAWindowRemembersAndForgetsThroughKills(t *testing.T) {
	t.Parallel()
	const window = 2 * time.Second
	server := harness.Start(t)
	session := server.Connect()
	session.Must("BF.RESERVE", "reserved", "1e-12", "1000", "WINDOW", "2")
	session.Must("BF.INSERT", "inserted", "ERROR", "1e-12", "WINDOW", "2", "ITEMS", "first")

	type span struct{ from, to time.Time }
	latestAdd := map[string]span{}
	keys := []string{"reserved", "inserted"}
	remembered, forgotten := 0, 0
	for step := 0; forgotten < 100; step++ {
		for _, item := range []string{"again and again", strconv.Itoa(step)} {
			from := time.Now()
			for _, key := range keys {
				session.Must("BF.ADD", key, item)
			}
			latestAdd[item] = span{from, time.Now()}
		}
		switch step % 8 {
		case 7:
			server.Crash()
			session = server.Connect()
		case 3:
			session.Must("SAVE")
		}
		time.Sleep(window / 20)
		for item, add := range latestAdd {
			for _, key := range keys {
				asked := time.Now()
				found := session.Must("BF.EXISTS", key, item).True()
				switch {
				case time.Since(add.from) < window-time.Millisecond:
					if remembered++; !found {
						t.Fatalf("%s forgot %q within %v", key, item, time.Since(add.from))
					}
				case asked.Sub(add.to) > window*3/2+time.Millisecond:
					if forgotten++; found {
						t.Fatalf("%s holds %q after %v", key, item, asked.Sub(add.to))
					}
				}
			}
		}
	}
	if remembered == 0 {
		t.Fatal("no lookup fell inside the window")
	}
}

func TestALongWindowSurvivesRestartsAndADump(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	session, items := server.Connect(), harness.Items("seen:", 5000)
	session.Must("BF.RESERVE", "day", "0.01", "1000", "WINDOW", "86400")
	session.Add("day", items)
	loadChunks(t, session, "copy", dumpChunks(t, session, "day"))
	stats := session.Must("BF.STATS", "day")
	acrossRestarts(server, func(session *harness.Session) {
		for _, key := range []string{"day", "copy"} {
			session.Holds(key, items)
			session.Want(stats, "BF.STATS", key)
		}
	})
	for _, seconds := range []string{"0", "-1", "soon", fmt.Sprint(math.MaxInt64)} {
		server.Connect().Refused("window", "BF.RESERVE", "bad", "0.01", "100", "WINDOW", seconds)
	}
}

func TestStatsEstimateTheErrorRateThatIsDelivered(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	session := server.Connect()
	session.Must("BF.RESERVE", "grown", "0.05", "5000")
	session.Add("grown", harness.Items("id:", 35_000))
	session.Must("BF.RESERVE", "windowed", "0.05", "5000", "WINDOW", "3600")
	session.Add("windowed", harness.Items("id:", 5000))
	loadChunks(t, session, "imported", recordedDumps(t)[2].chunks(t))
	session.Want(notFoundReply, "BF.STATS", "missing")

	stats := map[string]harness.Reply{}
	for key, want := range map[string]string{"grown": "0.05 3 blocked ", "windowed": "0.05 1 blocked 3600", "imported": "0.05 3 redisbloom "} {
		stats[key] = session.Must("BF.STATS", key)
		fields := stats[key].Fields()
		if got := fmt.Sprintf("%s %d %s %s", fields["Error rate"].Text(), fields["Layers"].Int(), fields["Layout"].Text(), fields["Window"].Text()); got != want {
			t.Errorf("%s: the rate, layers, layout and window are %q, want %q", key, got, want)
		}
		session.Want(fields["Error rate"], "BF.INFO", key, "ERROR")
		estimate, _ := strconv.ParseFloat(fields["Estimated error rate"].Text(), 64)
		counted := float64(session.Found(key, harness.Items("stranger:", 50_000))) / 50_000
		if math.Abs(estimate/counted-1) > 0.2 {
			t.Errorf("%s: the estimated error rate is %g, and the counted one %g", key, estimate, counted)
		}
		if fill, _ := strconv.ParseFloat(fields["Fill"].Text(), 64); fill < 0.25 || fill > 0.7 {
			t.Errorf("%s: a filter near its capacity has a fill of %g", key, fill)
		}
	}
	acrossRestarts(server, func(session *harness.Session) {
		for key, want := range stats {
			session.Want(want, "BF.STATS", key)
		}
	})
}

func TestRueidisCacheFollowsMergeClearAndWindow(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	client, other := connectRueidis(t, server.Addr()), server.Connect()
	other.Must("BF.ADD", "f", "cleared")
	other.Must("BF.ADD", "shard", "merged")
	checkCacheFollows(t, client, []cacheChange{
		{"merged", true, func() { other.Must("BF.MERGE", "f", "shard") }},
		{"cleared", false, func() { other.Must("BF.CLEAR", "f") }},
		{"aged", true, func() { other.Must("DEL", "f"); other.Must("BF.INSERT", "f", "WINDOW", "2", "ITEMS", "aged") }},
	})
	awaitCachedAnswer(t, client, "aged", false)
}
