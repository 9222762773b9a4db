package guard_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

const (
	liveFilter = "guard:{test}:filter"
	nextFilter = "guard:{test}:next"
)

// reader returns a guard that uses the filter but never repairs it.
func reader(t *testing.T, db *table, addr string) *subject {
	o := onFilter(t, db, addr)
	o.Scan = nil
	return start(t, db, o)
}

// build makes the filter with a guard that is then closed.
func build(t *testing.T, db *table, o options) {
	t.Helper()
	g := start(t, db, o)
	must(t, g.Rebuild(background))
	must(t, g.Close())
}

func TestDamagedFilterDeniesNothingAndIsRepaired(t *testing.T) {
	t.Parallel()
	stray := append([]string{"BF.MADD", liveFilter}, harness.Items("stray", 5000)...)
	for name, damage := range map[string][][]string{
		"flushed":                  {{"FLUSHALL"}},
		"expired":                  {{"PEXPIRE", liveFilter, "0"}},
		"created by a stray add":   {{"DEL", liveFilter}, stray},
		"reserved anew, half full": {{"DEL", liveFilter}, {"BF.RESERVE", liveFilter, "0.001", "1000"}, {"BF.MADD", liveFilter, "0", "1"}},
	} {
		t.Run(name, func(t *testing.T) {
			db, addr := newTable(100), startFilterServer(t)
			build(t, db, onFilter(t, db, addr))
			g := reader(t, db, addr)
			must(t, filters(g))
			admin := harness.Connect(t, addr)
			for _, command := range damage {
				admin.Must(command...)
			}
			must(t, g.Write(background, 100, db.setting(100, row(100))))
			wantRows(t, g, span(0, 101))

			repairer := start(t, db, onFilter(t, db, addr))
			harness.Eventually(t, func() error { return filters(repairer) })
			wantRows(t, repairer, span(0, 101))
		})
	}
}

func TestFilterLostDuringItsBuildIsNotPublished(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string][][]string{
		"deleted":                 {{"DEL", nextFilter}},
		"created by a stray add":  {{"DEL", nextFilter}, {"BF.ADD", nextFilter, "stray"}},
		"its builder's lease ran": {{"DEL", "guard:{test}:builder"}},
	} {
		t.Run(name, func(t *testing.T) {
			db, addr := newTable(100), startFilterServer(t)
			g := start(t, db, onFilter(t, db, addr))
			must(t, g.Rebuild(background))
			scan := db.stallScan(t)
			built := async(func() error { return g.Rebuild(background) })
			<-scan.reached
			must(t, g.Write(background, 100, db.setting(100, row(100))))
			for _, command := range damage {
				harness.Connect(t, addr).Must(command...)
			}
			scan.release()
			must(t, unless(<-built != nil, "the rebuild succeeded"))
			must(t, filters(g))
			wantRows(t, g, span(0, 101))
		})
	}
}

func TestOustedBuilderDoesNotPublishItsSuccessorsFilter(t *testing.T) {
	t.Parallel()
	db, addr := newTable(10), startFilterServer(t)
	first, second := start(t, db, onFilter(t, db, addr)), start(t, db, onFilter(t, db, addr))
	firstScan := db.stallScan(t)
	firstBuilt := async(func() error { return first.Rebuild(background) })
	<-firstScan.reached
	must(t, first.Write(background, 10, db.setting(10, row(10)))) // in neither scan so far
	secondScan := db.stallScan(t)
	harness.Connect(t, addr).Must("FLUSHALL")
	secondBuilt := async(func() error { return second.Rebuild(background) })
	<-secondScan.reached

	firstScan.release()
	must(t, unless(<-firstBuilt != nil, "the ousted builder succeeded"))
	wantRows(t, first, span(0, 11))
	secondScan.release()
	must(t, <-secondBuilt)
	must(t, filters(second))
	wantRows(t, second, span(0, 11))
}

func TestGuardsThatStartTogetherScanOnce(t *testing.T) {
	t.Parallel()
	db, addr := newTable(10), startFilterServer(t)
	var guards []*subject
	for range 4 {
		guards = append(guards, start(t, db, onFilter(t, db, addr)))
	}
	harness.Eventually(t, func() error {
		return errors.Join(together(len(guards), func(i int) error { return filters(guards[i]) })...)
	})
	must(t, unless(db.scans.Load() == 1, "%d scans", db.scans.Load()))
	must(t, errors.Join(together(len(guards), func(i int) error { return guards[i].Rebuild(background) })...))
}

func TestSharedFilterIsRebuiltOnSchedule(t *testing.T) {
	t.Parallel()
	db, addr := newTable(2), startFilterServer(t)
	o := onFilter(t, db, addr)
	o.Filter.RebuildEvery, o.AbsentTTL = 100*time.Millisecond, time.Millisecond
	g := start(t, db, o)
	must(t, g.Rebuild(background))
	db.remove(1)
	harness.Eventually(t, func() error { return denies(g, 1) })
	left := harness.Connect(t, addr).Must("TTL", liveFilter).Int()
	must(t, unless(left == -1 || left > 3000, "the filter has kept the builder's lease, and expires in %d s", left))
}

func TestUnreachableFilterOpensTheGateAndRefusesWrites(t *testing.T) {
	t.Parallel()
	db := newTable(100)
	link := newLink(t, startFilterServer(t))
	o := onFilter(t, db, link.addr())
	o.Limit = guard.Limit{Rate: 0.001, Burst: 50}
	g := start(t, db, o)
	must(t, g.Rebuild(background))

	link.cut()
	wantIs(t, g.Write(background, 100, fails), guard.ErrWriteRefused)
	for key := range 50 {
		wantRow(t, g, key, row(key))
	}
	wantError(t, g, 50, guard.ErrOverloaded)

	link.heal()
	harness.Eventually(t, func() error { return filters(g) })
}

func TestFullFilterRefusesWrites(t *testing.T) {
	t.Parallel()
	db, addr := newTable(0), startFilterServer(t)
	admin := harness.Connect(t, addr)
	admin.Must("BF.RESERVE", liveFilter, "0.000001", "1", "NONSCALING")
	admin.Must("BF.ADD", liveFilter, "the only item")
	wantIs(t, reader(t, db, addr).Write(background, 1, fails), guard.ErrWriteRefused)
}

func TestWriteThatLosesTheFilterIsCancelledAndRepaired(t *testing.T) {
	t.Parallel()
	db, addr := newTable(0), startFilterServer(t)
	link := newLink(t, addr)
	builder, writer := start(t, db, onFilter(t, db, addr)), reader(t, db, link.addr())
	err := writer.Write(background, 1, func(ctx context.Context) error {
		link.cut()
		<-ctx.Done()
		must(t, builder.Rebuild(background))
		db.set(1, row(1)) // a commit that could not be stopped
		return nil
	})
	wantIs(t, err, guard.ErrInvalidation)
	link.heal()
	wantRow(t, writer, 1, row(1))
	harness.Eventually(t, func() error { return serves(builder, 1, row(1)) })
}

func TestUntrustedFilterMakesRoomForTheNext(t *testing.T) {
	t.Parallel()
	db, addr := newTable(10), startFilterServer(t)
	o := onFilter(t, db, addr)
	o.Filter.Capacity = 1_000_000 // about 6 MB
	g, admin := start(t, db, o), connect(t, addr)
	must(t, g.Rebuild(background))
	must(t, admin.ConfigSet(background, "maxmemory", "9mb").Err())
	for range 2 {
		wantText(t, g.Rebuild(background), "OOM")
		must(t, filters(g))
	}
	must(t, g.InvalidateAll(background))
	harness.Eventually(t, func() error { return filters(g) })
}

func TestAFilterWithNoRoomForACommittedRowDeniesNothing(t *testing.T) {
	t.Parallel()
	const key = 1_000_000
	invalidate := func(g *subject) error { return g.Invalidate(background, key) }
	for name, c := range map[string]struct {
		refusal string
		tell    func(*subject) error
	}{
		"memory":            {"OOM", invalidate},
		"memory, every key": {"OOM", func(g *subject) error { return g.InvalidateAll(background) }},
		"disk":              {"MISCONF", invalidate},
	} {
		t.Run(name, func(t *testing.T) {
			db, server := newTable(0), harness.New(t)
			fill := func() { server.Connect().Must("CONFIG", "SET", "maxmemory", "1") }
			if c.refusal == "MISCONF" {
				root := harness.SmallDisk(t, 8)
				server.Dir, fill = filepath.Join(root, "data"), func() { harness.FillDisk(t, root) }
			}
			server.Start()
			o := onFilter(t, db, server.Addr())
			o.Filter.Capacity = 50
			build(t, db, o)
			writer, other := reader(t, db, server.Addr()), reader(t, db, server.Addr())
			fill()
			var refusal error
			for next := 0; !errors.Is(refusal, guard.ErrWriteRefused); next++ {
				refusal = writer.Write(background, next, db.setting(next, row(next)))
			}
			wantText(t, refusal, c.refusal)
			must(t, filters(other))

			db.set(key, row(key))
			_ = c.tell(writer) // it may report the add that failed
			wantRow(t, other, key, row(key))
		})
	}
}

func TestRefusedTransactionNamesItsCause(t *testing.T) {
	t.Parallel()
	db := newTable(1)
	g := start(t, db, onFilter(t, db, startRedis(t).Addr())) // which has no BF commands
	wantText(t, g.Write(background, 1, db.setting(1, "new")), "unknown command")
	wantText(t, g.Rebuild(background), "unknown command")
}
