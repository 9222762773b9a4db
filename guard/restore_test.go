package guard_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A backUp saves a server's filters, and returns a function that puts them back.
type backUp func(*testing.T, *harness.Server) (restore func())

func withCopy(t *testing.T, server *harness.Server) (restore func()) {
	url, file := "redis://"+server.Addr(), filepath.Join(t.TempDir(), "backup")
	run := func(args ...string) {
		output, err := exec.CommandContext(t.Context(), server.Command[0], args...).CombinedOutput()
		must(t, unless(err == nil, "%v: %s", err, output))
	}
	run("copy", url, file)
	return func() { run("copy", file, url, "--replace") }
}

func withDirectory(t *testing.T, server *harness.Server) (restore func()) {
	old := t.TempDir()
	server.Stop()
	must(t, os.CopyFS(old, os.DirFS(server.Dir)))
	server.Start()
	return func() {
		server.Stop()
		server.Dir = old
		server.Start()
	}
}

func TestARestoredFilterDeniesNoRow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		backUp          backUp
		mirror, rebuilt bool
	}{
		"a backup":                       {backUp: withCopy},
		"a backup, in a mirror":          {backUp: withCopy, mirror: true},
		"a backup from before a rebuild": {backUp: withCopy, rebuilt: true},
		"a directory":                    {backUp: withDirectory},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, server, log := newTable(100), harness.Start(t), new(logBuffer)
			build(t, db, onFilter(t, db, server.Addr()))
			restore := c.backUp(t, server)
			if c.rebuilt { // so that the restored filter has the higher count
				for key := range 10 {
					db.remove(key)
				}
				build(t, db, onFilter(t, db, server.Addr()))
			}
			o, client := onFilter(t, db, server.Addr()), connect(t, server.Addr())
			o.Scan, o.Filter.Client, o.Filter.Mirror, o.Logger = nil, client, c.mirror, log.logger()
			trips, g := countTrips(client), start(t, db, o)
			harness.Eventually(t, func() error {
				before := trips.Load()
				return errors.Join(filters(g), unless(!c.mirror || trips.Load() == before, "the mirror is not in use"))
			})
			must(t, g.Write(background, 100, db.setting(100, row(100))))

			restore()
			if c.mirror {
				time.Sleep(200 * time.Millisecond) // for the new copy, but not for the guard's next look at the server
			}
			wantRow(t, g, 100, row(100))
			harness.Eventually(t, func() error { return log.holds("gone back to an earlier state") })

			repairer := start(t, db, onFilter(t, db, server.Addr()))
			harness.Eventually(t, func() error { return errors.Join(filters(repairer), filters(g)) })
			wantRows(t, repairer, span(10, 101))
		})
	}
}

func TestAGuardThatOnlyReadsNoticesARestore(t *testing.T) {
	t.Parallel()
	db, server := newTable(10), harness.Start(t)
	build(t, db, onFilter(t, db, server.Addr()))
	restore, writer := withCopy(t, server), reader(t, db, server.Addr())
	must(t, writer.Write(background, 10, db.setting(10, row(10))))
	must(t, writer.Close())

	o, client := onFilter(t, db, server.Addr()), connect(t, server.Addr())
	o.Scan, o.Filter.Client = nil, client
	looks := countTripsWith(client, isLook)
	g := start(t, db, o)
	harness.Eventually(t, func() error { return unless(looks.Load() > 2, "the guard has not looked at the filter twice") })
	restore()
	wantRow(t, g, 10, row(10))
}

func TestOnlyAFilterThatGuardsRenewOutlastsAnHour(t *testing.T) {
	t.Parallel()
	db, server := newTable(10), harness.Start(t)
	build(t, db, onFilter(t, db, server.Addr()))
	admin := server.Connect()
	fresh := func() error {
		left := admin.Must("TTL", liveFilter).Int()
		return unless(3000 < left && left <= 3600, "the filter's TTL is %d", left)
	}
	must(t, fresh())

	admin.Must("EXPIRE", liveFilter, "600")
	g := reader(t, db, server.Addr())
	harness.Eventually(t, fresh)
	must(t, filters(g))

	// A backup of any age could hold a filter that does not expire.
	admin.Must("PERSIST", liveFilter)
	db.set(10, row(10))
	wantRow(t, reader(t, db, server.Addr()), 10, row(10))
}

func TestARebuildIsTrustedAfterTheServersClockHasGoneBack(t *testing.T) {
	t.Parallel()
	db, server := newTable(10), harness.Start(t)
	g := start(t, db, onFilter(t, db, server.Addr()))
	must(t, g.Rebuild(background))
	server.Connect().Must("EXPIRE", liveFilter, "86400") // as a clock that was a day ahead would have set it
	must(t, g.Write(background, 10, db.setting(10, row(10))))
	must(t, g.Rebuild(background))
	must(t, filters(g))
}
