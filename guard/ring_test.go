package guard_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/guard/ring"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func named(addrs []string) map[string]string {
	nodes := map[string]string{}
	for i, addr := range addrs {
		nodes[strconv.Itoa(i)] = addr
	}
	return nodes
}

func connectRing(t *testing.T, heartbeat time.Duration, addrs ...string) *redis.Ring {
	return closing(t, redis.NewRing(&redis.RingOptions{
		Addrs: named(addrs), NewConsistentHash: ring.New, HeartbeatFrequency: heartbeat, DialerRetries: 1,
	}))
}

const ringTimeout = 150 * time.Millisecond

// A ringTest is three Redis nodes. Its key lives on node 0, and on node 1 without it.
type ringTest struct {
	t     *testing.T
	db    *table
	nodes []*harness.Server
	links []*link
	key   int
}

func newRingTest(t *testing.T) *ringTest {
	t.Parallel()
	r := &ringTest{t: t, db: newTable(1000)}
	for range 3 {
		node := startRedis(t)
		r.nodes, r.links = append(r.nodes, node), append(r.links, newLink(t, node.Addr()))
	}
	all, rest := ring.New([]string{"0", "1", "2"}), ring.New([]string{"1", "2"})
	for all.Get(redisKey(r.key)) != "0" || rest.Get(redisKey(r.key)) != "1" {
		r.key++
	}
	return r
}

// A process is a guard with its own view of the ring.
type process struct {
	*subject
	client *redis.Ring
}

func (r *ringTest) linked() []string {
	return []string{r.links[0].addr(), r.links[1].addr(), r.links[2].addr()}
}

// join starts a process with no local cache to hide what Redis serves.
func (r *ringTest) join(addrs ...string) process {
	if addrs == nil {
		addrs = r.linked()
	}
	client := connectRing(r.t, 10*time.Millisecond, addrs...)
	o := onCache(client)
	o.Timeout, o.LocalTTL, o.HotRate = ringTimeout, guard.Off, guard.Off
	return process{start(r.t, r.db, o), client}
}

func (r *ringTest) sees(m process, nodes int) {
	r.t.Helper()
	harness.Eventually(r.t, func() error { return unless(m.client.Len() == nodes, "%d nodes are up", m.client.Len()) })
}

// write changes the row. A slow machine may need several tries to invalidate it.
func (r *ringTest) write(m process, value string) {
	r.t.Helper()
	harness.Eventually(r.t, func() error { return m.Write(background, r.key, r.db.setting(r.key, value)) })
}

// cachedOn reads the key until the node serves it, and fails on any other value.
func (r *ringTest) cachedOn(m process, node int, value string) {
	r.t.Helper()
	admin := r.nodes[node].Connect()
	harness.Eventually(r.t, func() error {
		before := m.Stats().SharedHits
		wantRow(r.t, m.subject, r.key, value)
		held := payload(admin, r.key)
		return unless(m.Stats().SharedHits > before && held == "+"+value, "node %d holds %q", node, held)
	})
}

func TestReturningNodeAndItsStandInServeNothingStale(t *testing.T) {
	r := newRingTest(t)
	reader, writer := r.join(), r.join()
	await := func(nodes int) {
		r.sees(reader, nodes)
		r.sees(writer, nodes)
	}
	r.cachedOn(reader, 0, row(r.key))
	for round := range 2 {
		r.links[0].cut()
		await(2)
		if round > 0 {
			r.cachedOn(reader, 1, "after 0") // not "during 0", which the stand-in had
		}
		r.write(writer, fmt.Sprint("during ", round))
		r.cachedOn(reader, 1, fmt.Sprint("during ", round))

		r.links[0].heal()
		await(3)
		r.cachedOn(reader, 0, fmt.Sprint("during ", round))
		r.write(writer, fmt.Sprint("after ", round))
		r.cachedOn(reader, 0, fmt.Sprint("after ", round))
	}
}

// missWrite has node 0 miss a write, and leaves no process that knows of it.
func (r *ringTest) missWrite() {
	first := r.join()
	r.cachedOn(first, 0, row(r.key))
	must(r.t, first.Close())
	r.links[0].cut()
	writer := r.join()
	r.write(writer, "new")
	must(r.t, writer.Close())
	r.links[0].heal()
}

func TestBanOutlivesTheProcessThatMadeIt(t *testing.T) {
	r := newRingTest(t)
	r.missWrite()
	r.cachedOn(r.join(), 0, "new")
}

func TestReturningNodeIsDoubtedWhenTheNodesThatHoldItsBanAreGone(t *testing.T) {
	r := newRingTest(t)
	r.missWrite()
	r.links[1].cut()
	r.nodes[2].Crash()
	r.cachedOn(r.join(), 0, "new")
}

func TestNodeThatOnlyTheWriterLostServesNothingStale(t *testing.T) {
	r := newRingTest(t)
	reader, writer := r.join(r.nodes[0].Addr(), r.nodes[1].Addr(), r.nodes[2].Addr()), r.join()
	r.cachedOn(reader, 0, row(r.key))
	r.links[0].cut()
	for _, value := range []string{"first", "second", "third"} {
		r.write(writer, value)
		r.cachedOn(reader, 0, value)
	}
}

func TestNodeTakenOutByHandAndPutBackServesNothingStale(t *testing.T) {
	r := newRingTest(t)
	m := r.join()
	r.cachedOn(m, 0, row(r.key))
	m.client.SetAddrs(map[string]string{"1": r.links[1].addr(), "2": r.links[2].addr()})
	r.write(m, "new")
	m.client.SetAddrs(named(r.linked()))
	r.cachedOn(m, 0, "new")
}

func TestHealthyNodesKeepTheirEntriesThroughAnOutage(t *testing.T) {
	r := newRingTest(t)
	// Patient processes: a timeout would make a healthy node look absent.
	join := func() *subject { return start(t, r.db, onCache(connectRing(t, time.Hour, r.linked()...))) }
	first := join()
	wantRows(t, first, span(0, 300))
	r.links[0].cut()
	second := join()
	wantRows(t, second, span(0, 300))
	hits := second.Stats().SharedHits
	must(t, unless(hits > 150 && hits < 250, "%d of 300 keys came from Redis", hits))
}

func TestInvalidationFailsWhenNoNodeAnswers(t *testing.T) {
	r := newRingTest(t)
	m := r.join()
	r.cachedOn(m, 0, row(r.key))
	for _, link := range r.links {
		link.cut()
	}
	wantIs(t, m.Write(background, r.key, r.db.setting(r.key, "new")), guard.ErrInvalidation)
	must(t, errors.Join(serves(m.subject, r.key, "new"), serves(m.subject, 999, row(999))))
	for _, link := range r.links {
		link.heal()
	}
	r.cachedOn(m, 0, "new")
}

func TestInvalidateAllVoidsANodeThatItCannotReach(t *testing.T) {
	r := newRingTest(t)
	m := r.join()
	r.cachedOn(m, 0, row(r.key))
	r.links[0].cut()
	r.db.set(r.key, "new")
	harness.Eventually(t, func() error { return m.InvalidateAll(background) })
	r.links[0].heal()
	r.cachedOn(m, 0, "new")
}

// A ban is forgotten after a time, and no entry may last beyond that.
func TestRowsOwnTTLIsBoundedOnARing(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	o := onCache(connectRing(t, time.Hour, server.Addr()))
	o.TTLOf = func(int, string) time.Duration { return 24 * time.Hour }
	wantRow(t, start(t, newTable(1), o), 0, row(0))
	left := time.Duration(server.Connect().Must("PTTL", redisKey(0)).Int()) * time.Millisecond
	must(t, unless(left > time.Minute && left < time.Hour, "the entry lasts for %v", left))
}
