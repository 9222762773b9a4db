package guard_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

const grace = 40 * time.Millisecond

// filtering turns checks off, which would hide a wrong denial.
func filtering(db *table) options {
	o := patient()
	o.Scan, o.LoadMany = db.scan, db.loadMany
	o.Filter = guard.Filter{ErrorRate: 1e-9, Capacity: 2000, Grace: grace, CheckRate: guard.Off}
	return o
}

func onFilter(t *testing.T, db *table, addr string) options {
	o := filtering(db)
	o.Filter.Client = connect(t, addr)
	return o
}

// eachFilter runs a test on one guard with an embedded filter, and on two with a shared one.
func eachFilter(t *testing.T, rows int, test func(t *testing.T, db *table, builder, writer *subject)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		db := newTable(rows)
		g := start(t, db, filtering(db))
		test(t, db, g, g)
	})
	t.Run("shared", func(t *testing.T) {
		db, addr := newTable(rows), startFilterServer(t)
		writer := onFilter(t, db, addr)
		writer.Scan = nil
		test(t, db, start(t, db, onFilter(t, db, addr)), start(t, db, writer))
	})
}

var neverUsed atomic.Int64

// filters returns nil if the filter denies a key that nobody asked for before.
func filters(g *subject) error { return denies(g, -int(neverUsed.Add(1))) }

func denies(g *subject, key int) error {
	before := g.Stats().Filtered
	_, err := g.Get(background, key)
	return unless(errors.Is(err, guard.ErrNotFound) && g.Stats().Filtered > before, "the filter did not deny %d: %v", key, err)
}

func TestFilterIsBuiltUnasked(t *testing.T) {
	eachFilter(t, 5000, func(t *testing.T, db *table, builder, other *subject) {
		harness.Eventually(t, func() error { return filters(builder) })
		must(t, filters(other))
		wantRows(t, other, span(0, 5000))
		must(t, unless(db.scans.Load() == 1, "%d scans", db.scans.Load()))
	})
}

func TestRebuildShedsDeletedKeys(t *testing.T) {
	eachFilter(t, 10, func(t *testing.T, db *table, builder, other *subject) {
		must(t, builder.Rebuild(background))
		db.remove(3)
		must(t, builder.Rebuild(background))
		must(t, denies(other, 3))
	})
}

func TestHalfBuiltFilterDeniesNothing(t *testing.T) {
	eachFilter(t, 10, func(t *testing.T, db *table, builder, other *subject) {
		scan := db.stallScan(t)
		built := async(func() error { return builder.Rebuild(background) })
		<-scan.reached
		wantRows(t, other, span(0, 10))
		must(t, unless(other.Stats().Unfiltered == 10, "got %+v", other.Stats()))
		scan.release()
		must(t, <-built)
	})
}

func TestFailedRebuildKeepsTheOldFilter(t *testing.T) {
	eachFilter(t, 10, func(t *testing.T, db *table, builder, other *subject) {
		must(t, builder.Rebuild(background))
		ctx, cancel := context.WithCancel(background)
		for _, c := range []struct {
			hook func() error
			want error
		}{
			{func() error { return errDatabase }, errDatabase},
			{func() error { panic("boom") }, guard.ErrPanic},
			{func() error { cancel(); return nil }, context.Canceled},
		} {
			db.onScan(c.hook)
			wantIs(t, builder.Rebuild(ctx), c.want)
		}
		must(t, filters(other))
		wantRows(t, other, span(0, 10))
	})
}

func TestRowsWrittenDuringARebuildAreKept(t *testing.T) {
	eachFilter(t, 0, func(t *testing.T, db *table, builder, writer *subject) {
		must(t, builder.Rebuild(background))
		scan := db.stallScan(t)
		built := async(func() error { return builder.Rebuild(background) })
		<-scan.reached
		must(t, writer.WriteMany(background, []int{1, 2}, func(context.Context) error {
			db.set(1, row(1))
			db.set(2, row(2))
			return nil
		}))
		db.set(3, row(3))
		must(t, writer.Invalidate(background, 3))
		must(t, filters(writer))
		wantRow(t, builder, 1, row(1))
		scan.release()
		must(t, <-built)
		wantRows(t, builder, span(1, 4))
	})
}

// The key is added before the rebuilds start, and committed after they end.
// The row must be there at once: the writer may die before its next step.
func TestCommitThatFollowsTheScanIsKept(t *testing.T) {
	t.Parallel()
	race := func(t *testing.T, db *table, builder, writer *subject, rebuilds int) {
		must(t, writer.Write(background, 1, func(context.Context) error {
			for range rebuilds {
				must(t, builder.Rebuild(background))
			}
			db.set(1, row(1))
			must(t, filters(builder))
			return serves(builder, 1, row(1))
		}))
	}
	t.Run("embedded", func(t *testing.T) {
		db := newTable(0)
		g := start(t, db, filtering(db))
		race(t, db, g, g, 2)
	})
	t.Run("shared", func(t *testing.T) {
		db := newTable(0)
		o := onFilter(t, db, startFilterServer(t))
		o.Filter.Grace = 2 * time.Second // long enough for a renewal on a slow machine
		builder := start(t, db, o)
		o.Scan = nil
		race(t, db, builder, start(t, db, o), 1)
	})
}

func TestNoRowIsDeniedWhileWritersRaceRebuilds(t *testing.T) {
	eachFilter(t, 0, func(t *testing.T, db *table, builder, writer *subject) {
		ctx, stop := context.WithCancel(background)
		var last atomic.Int64
		var writers sync.WaitGroup
		for i := range 8 {
			writers.Go(func() {
				for ctx.Err() == nil {
					key := int(last.Add(1))
					err := writer.Write(background, key, func(context.Context) error {
						time.Sleep(time.Duration(i*i) * grace / 16) // up to three grace periods
						db.set(key, row(key))
						return nil
					})
					if err = errors.Join(err, serves(builder, key, row(key))); err != nil {
						t.Error(err)
						return
					}
					time.Sleep(time.Millisecond)
				}
			})
		}
		for range 8 {
			if err := builder.Rebuild(background); err != nil {
				t.Error(err)
			}
			time.Sleep(grace / 2)
		}
		stop()
		writers.Wait()
		keys := span(1, int(last.Load())+1)
		wantRows(t, writer, keys)
		must(t, filters(writer))
	})
}

func TestEmbeddedFilterIsRebuiltOnScheduleAndAfterFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTable(2)
		o := filtering(db)
		o.Filter.RebuildEvery = time.Hour
		db.onScan(func() error { return errDatabase })
		g := start(t, db, o)
		pass(5 * time.Minute)
		wantRow(t, g, 0, row(0))
		must(t, unless(db.scans.Load() > 2 && db.scans.Load() < 15, "%d scans failed in 5 minutes", db.scans.Load()))

		db.onScan(nil)
		pass(2 * time.Minute)
		must(t, filters(g))
		db.remove(1)
		pass(time.Hour)
		must(t, denies(g, 1))
		must(t, unless(g.Stats().Rebuilds == 2, "got %+v", g.Stats()))
	})
}
