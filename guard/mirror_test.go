package guard_test

import (
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestMirroredGuardDeniesWithoutTrafficAndSeesEveryInsert(t *testing.T) {
	t.Parallel()
	db, server := newTable(100), harness.Start(t)
	writer := start(t, db, onFilter(t, db, server.Addr()))
	must(t, writer.Rebuild(background))

	o, client := onFilter(t, db, server.Addr()), connect(t, server.Addr())
	o.Scan, o.Filter.Client, o.Filter.Mirror, o.Filter.CheckRate = nil, client, true, guard.Off
	trips := countTrips(client)
	g := start(t, db, o)
	absent := 1_000_000
	quiet := func() error {
		before, filtered := trips.Load(), g.Stats().Filtered
		for range 100 {
			absent++
			wantError(t, g, absent, guard.ErrNotFound)
		}
		return unless(trips.Load() == before && g.Stats().Filtered > filtered+90, "%d round trips", trips.Load()-before)
	}
	harness.Eventually(t, quiet)

	for key := 100; key < 150; key++ {
		if key == 125 {
			must(t, writer.Rebuild(background))
		}
		must(t, writer.Write(background, key, db.setting(key, row(key))))
		wantRow(t, g, key, row(key))
	}
	harness.Eventually(t, quiet)

	// A copy of a filter without the seal is trusted no more than that filter.
	must(t, writer.Close())
	admin := server.Connect()
	admin.Must("BF.CLEAR", liveFilter)
	for key := range 50 { // before, while and after the mirror copies it
		wantRow(t, g, key, row(key))
		time.Sleep(10 * time.Millisecond)
	}
}
