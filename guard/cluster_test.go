package guard_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// moveFilter moves the slot of the guard's keys to the other of two shards, and returns that.
func moveFilter(c *harness.Cluster) *harness.Group {
	to, at := c.Shards[0], slot.Of(liveFilter)
	if c.Owner(liveFilter) == to {
		to = c.Shards[1]
	}
	c.Move(at, at, to)
	return to
}

func TestFilterOnAClusterThroughMovesAndAFailover(t *testing.T) {
	t.Parallel()
	c, db := harness.StartCluster(t, 2, 3), newTable(100)
	onCluster := func() options {
		o := filtering(db)
		o.Filter.Client = closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Nodes()[0].Addr()}}))
		return o
	}
	writer, o := start(t, db, onCluster()), onCluster()
	o.Scan = nil
	other := start(t, db, o)
	harness.Eventually(t, func() error { return errors.Join(filters(writer), filters(other)) })

	// Each row that is written is at once asked for through the other guard.
	var rows atomic.Int64
	var writing sync.WaitGroup
	var stopped atomic.Bool
	rows.Store(100)
	writing.Go(func() {
		for !stopped.Load() {
			key := int(rows.Load())
			if err := writer.Write(background, key, db.setting(key, row(key))); errors.Is(err, guard.ErrWriteRefused) {
				continue
			} else if err != nil && !errors.Is(err, guard.ErrInvalidation) {
				t.Errorf("writing %d: %v", key, err)
			}
			if err := serves(other, key, row(key)); err != nil {
				t.Error(err)
			}
			rows.Add(1)
		}
	})
	stop := func() { stopped.Store(true); writing.Wait() }
	defer stop()
	works := func() {
		t.Helper()
		goal := rows.Load() + 20
		harness.Eventually(t, func() error {
			return errors.Join(unless(rows.Load() >= goal, "writes are refused"), filters(writer), filters(other))
		})
	}

	works()
	moveFilter(c)
	works()
	moveFilter(c).Leader().Kill()
	works()
	must(t, unless(db.scans.Load() == 1, "the filter was not trusted throughout: %d scans", db.scans.Load()))

	// A filter that is half built moves too.
	c.Owner(liveFilter).Start()
	stall := db.stallScan(t)
	rebuilt := async(func() error { return writer.Rebuild(background) })
	<-stall.reached
	moveFilter(c)
	stall.release()
	must(t, <-rebuilt)
	works()
	stop()
	wantRows(t, start(t, db, o), span(0, int(rows.Load())))
}

func TestPlainClientOnAClusterWorksOnlyAtTheFiltersShard(t *testing.T) {
	t.Parallel()
	c, db := harness.StartCluster(t, 2, 1), newTable(10)
	var log logBuffer
	o := onFilter(t, db, c.Owner(liveFilter).Nodes[0].Addr())
	o.Logger = log.logger()
	g := start(t, db, o)
	harness.Eventually(t, func() error { return filters(g) })

	const advice = "needs a redis.ClusterClient"
	elsewhere := reader(t, db, moveFilter(c).Nodes[0].Addr())
	must(t, elsewhere.Write(background, 10, db.setting(10, row(10))))
	wantRows(t, g, span(0, 11))
	err := g.Write(background, 11, db.setting(11, row(11)))
	wantIs(t, err, guard.ErrWriteRefused)
	wantText(t, err, advice)
	wantText(t, g.Rebuild(background), advice)
	harness.Eventually(t, func() error { return log.holds(advice) })

	moveFilter(c)
	harness.Eventually(t, func() error { return filters(g) })
}

// Such a guard sends only transactions, for which go-redis never looks for another leader.
func TestAGuardThatOnlyWritesFindsTheNextLeader(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*harness.Node){"killed": (*harness.Node).Kill, "silent": (*harness.Node).Pause} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group, db := harness.StartGroup(t, 3), newTable(0)
			o := filtering(db)
			o.Scan, o.Timeout = nil, time.Second
			o.Filter.Client = closing(t, redis.NewClusterClient(&redis.ClusterOptions{
				Addrs: []string{group.Nodes[0].Addr()}, ReadTimeout: time.Second, ClusterStateReloadInterval: time.Hour,
			}))
			g := start(t, db, o)
			write := func() error { return g.Write(background, 1, db.setting(1, row(1))) }
			harness.Eventually(t, write)
			fail(group.Leader())
			harness.Eventually(t, write)
		})
	}
}
