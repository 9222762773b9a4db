package guard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

type (
	users       = guard.Guard[int64, User]
	userOptions = guard.Options[int64, User]
)

// A site is a table in PostgreSQL with a Redis and a bloomd, each a process.
type site struct {
	t             *testing.T
	postgres      *postgres
	schema        string
	db            *sql.DB
	redis, bloomd *harness.Server
	loads         atomic.Int64
}

var schemas atomic.Int64

// newSite has the users 1 to rows.
func newSite(t *testing.T, p *postgres, rows int) *site {
	s := &site{t: t, postgres: p, schema: fmt.Sprint("site", schemas.Add(1)), redis: startRedis(t), bloomd: harness.Start(t)}
	s.db = p.connect(t, s.schema)
	s.psql(`CREATE SCHEMA %s; CREATE TABLE users (id bigint PRIMARY KEY, name text CHECK (name <> ''));
		INSERT INTO users SELECT id, 'user ' || id FROM generate_series(1, %d) id`, s.schema, rows)
	return s
}

// psql is the outside writer.
func (s *site) psql(format string, args ...any) {
	s.t.Helper()
	statements := "SET search_path = " + s.schema + "; " + fmt.Sprintf(format, args...)
	out, err := s.postgres.command("psql", "--dbname", s.postgres.url(""), "--command", statements).CombinedOutput()
	must(s.t, unless(err == nil, "psql: %v\n%s", err, out))
}

func (s *site) insertOutside(from, to int64) {
	s.t.Helper()
	s.psql("INSERT INTO users SELECT id, 'user ' || id FROM generate_series(%d, %d) id", from, to)
}

// guard returns one with the defaults, but for waits that a slow machine could outlast, and a short Grace.
func (s *site) guard(change func(*userOptions)) *users {
	db := s.postgres.connect(s.t, s.schema)
	return s.guardOn(store{db}.user, func(o *userOptions) {
		o.Scan = store{db}.userIDs
		if change != nil {
			change(o)
		}
	})
}

func (s *site) guardOn(load guard.Loader[int64, User], change func(*userOptions)) *users {
	o := userOptions{
		Name: "users", Cache: connect(s.t, s.redis.Addr()), Timeout: harness.Patience,
		Filter: guard.Filter{Client: connect(s.t, s.bloomd.Addr()), Grace: grace},
		Limit:  guard.Limit{Concurrency: 4, MaxWait: harness.Patience, Timeout: harness.Patience},
	}
	change(&o)
	return open(s.t, func(ctx context.Context, id int64) (User, error) {
		s.loads.Add(1)
		return load(ctx, id)
	}, o)
}

// guards returns three, once they use the filter.
func (s *site) guards(change func(*userOptions)) []*users {
	guards := []*users{s.guard(change), s.guard(change), s.guard(change)}
	must(s.t, guards[0].Rebuild(background))
	s.awaitFilter(guards)
	return guards
}

func (s *site) awaitFilter(guards []*users) {
	s.t.Helper()
	for _, g := range guards {
		harness.Eventually(s.t, func() error {
			before := g.Stats().Filtered
			_, err := g.Get(background, -neverUsed.Add(1))
			return unless(g.Stats().Filtered > before, "the filter is not in use: %v", err)
		})
	}
}

func (s *site) exec(query string, args ...any) func(context.Context) error {
	return func(context.Context) error {
		_, err := s.db.ExecContext(background, query, args...)
		return err
	}
}

func (s *site) inserting(id int64) func(context.Context) error {
	return s.exec("INSERT INTO users VALUES ($1, $2)", id, fmt.Sprint("user ", id))
}

func isNamed(g *users, id int64, want string) error {
	user, err := g.Get(background, id)
	return errors.Join(err, unless(user == User{id, want}, "user %d is %+v, want %q", id, user, want))
}

// wantUsers fails unless every guard serves the users at once.
func (s *site) wantUsers(guards []*users, from, to int64) {
	s.t.Helper()
	for id := from; id <= to; id++ {
		for _, g := range guards {
			must(s.t, isNamed(g, id, fmt.Sprint("user ", id)))
		}
	}
}

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	p := startPostgres(t)
	for _, c := range []struct {
		name string
		rows int
		test func(*testing.T, *site)
	}{
		{"the manual's example as three replicas", 1000, manualsExample},
		{"a million absent ids", 100_000, aMillionAbsentIDs},
		{"an outside writer", 1000, outsideWriter},
		{"a deploy that turns the filter on", 10, deployThatTurnsTheFilterOn},
		{"bloomd restored from a backup", 10, restoredFilter},
		{"an exit with a failed Invalidate", 10, exitWithAFailedInvalidate},
		{"a rejected UPDATE", 10, rejectedUpdate},
		{"a row that cannot be loaded", 200, unloadableRow},
		{"a lagging replica", 10, laggingReplica},
		{"a pinned key in an outage", 10, pinnedKeyInAnOutage}, // last, as it stops the server
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, newSite(t, p, c.rows)) })
	}
}

// This runs with the default timeouts, so on a slow machine it may get errors, but never a wrong answer.
func manualsExample(t *testing.T, s *site) {
	var replicas []*users
	for range 3 {
		g, err := newUsers(s.postgres.connect(t, s.schema), connect(t, s.redis.Addr()), connect(t, s.bloomd.Addr()))
		must(t, err)
		replicas = append(replicas, closing(t, g))
	}
	s.awaitFilter(replicas)
	read := func(g *users, id int64) error {
		for {
			if err := isNamed(g, id, fmt.Sprint("user ", id)); !errors.Is(err, guard.ErrOverloaded) && !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	for id := int64(1001); id <= 1030; id++ {
		harness.Eventually(t, func() error { return addUser(background, s.db, replicas[id%3], User{id, fmt.Sprint("user ", id)}) })
		must(t, errors.Join(together(3, func(i int) error { return read(replicas[i], id) })...))
	}
	s.insertOutside(2000, 2000)
	harness.Eventually(t, func() error { return read(replicas[0], 2000) })

	// A rush on a table that is locked takes all the connections that the guards allow.
	lock, err := s.db.Begin()
	must(t, err)
	_, err = lock.Exec("LOCK TABLE users")
	must(t, err)
	rush := async(func() error {
		return errors.Join(together(300, func(i int) error { return read(replicas[i%3], int64(1+i)) })...)
	})
	admin, connections := s.postgres.connect(t, "public"), 0
	count := func() error {
		err := admin.QueryRow("SELECT count(*) FROM pg_stat_activity WHERE application_name = $1", s.schema).Scan(&connections)
		return errors.Join(err, unless(connections > 3*16, "%d connections", connections))
	}
	harness.Eventually(t, count)
	must(t, errors.Join(lock.Rollback(), <-rush, count()))
	must(t, unless(connections <= 3*20+2, "%d connections", connections))
}

func aMillionAbsentIDs(t *testing.T, s *site) {
	const rows, batch, errorRate = 100_000, 1000, 0.001
	lookups := 1_000_000
	if testing.Short() {
		lookups /= 10
	}
	guards := s.guards(func(o *userOptions) { o.Filter.Capacity = rows })
	s.loads.Store(0)
	began := time.Now()
	var next atomic.Int64
	must(t, errors.Join(together(len(guards), func(i int) error {
		for ids := make([]int64, batch); ; {
			last := next.Add(batch)
			if last > int64(lookups) {
				return nil
			}
			for j := range ids {
				ids[j] = rows + last - int64(j)
			}
			if found, err := guards[i].GetMany(background, ids); err != nil || len(found) > 0 {
				return errors.Join(fmt.Errorf("found %v", found), err)
			}
		}
	})...))
	took, loads := time.Since(began), s.loads.Load()
	var checks uint64
	for _, g := range guards {
		checks += g.Stats().Checks
	}
	t.Logf("%d of %d ids reached PostgreSQL in %v, with %d checks", loads, lookups, took, checks)
	budget := float64(len(guards)) * (28 + 10*took.Seconds())
	must(t, unless(float64(loads) <= errorRate*float64(lookups)+budget && float64(checks) <= budget+10, "%d loads", loads))
}

func outsideWriter(t *testing.T, s *site) {
	guards := s.guards(nil)
	s.insertOutside(1001, 1200)
	s.wantUsers(guards, 1001, 1200)
	s.awaitFilter(guards)
	var misses, rebuilds uint64
	for _, g := range guards {
		misses, rebuilds = misses+g.Stats().FilterMisses, rebuilds+g.Stats().Rebuilds
	}
	must(t, unless(misses == 1 && rebuilds >= 1, "%d misses and %d rebuilds", misses, rebuilds))

	for id := int64(2000); id < 2010; id++ {
		s.insertOutside(id, id)
		s.wantUsers(guards[id%3:], id, id)
	}
}

func deployThatTurnsTheFilterOn(t *testing.T, s *site) {
	previous := s.guard(func(o *userOptions) { o.Scan, o.Filter = nil, guard.Filter{} })
	guards := s.guards(nil)
	for id := int64(11); id <= 60; id++ {
		must(t, previous.Write(background, id, s.inserting(id)))
		s.wantUsers(guards, id, id)
	}
}

// The guards restart too, and the backup is recent, so only their checks can notice.
func restoredFilter(t *testing.T, s *site) {
	guards := s.guards(nil)
	s.bloomd.Stop()
	backup := filepath.Join(t.TempDir(), "backup")
	must(t, os.CopyFS(backup, os.DirFS(s.bloomd.Dir)))
	s.bloomd.Start()
	for id := int64(11); id <= 60; id++ {
		harness.Eventually(t, func() error {
			err := guards[id%3].Write(background, id, s.inserting(id))
			return unless(!errors.Is(err, guard.ErrWriteRefused), "%v", err)
		})
	}
	s.bloomd.Stop()
	s.bloomd.Dir = backup
	for _, g := range guards {
		_ = g.Close()
	}
	s.bloomd.Start()
	guards = []*users{s.guard(nil), s.guard(nil), s.guard(nil)}
	s.awaitFilter(guards)
	s.bloomd.Connect().Want(":0\r\n", "BF.EXISTS", "guard:{users}:filter", "11")
	s.wantUsers(guards, 1, 60)
}

func exitWithAFailedInvalidate(t *testing.T, s *site) {
	guards, link := s.guards(nil), newLink(t, s.bloomd.Addr())
	job := s.guard(func(o *userOptions) { o.Scan, o.Filter.Client = nil, connect(t, link.addr()) })
	must(t, s.inserting(11)(background))
	link.cut()
	wantIs(t, job.Invalidate(background, 11), guard.ErrInvalidation)
	wantIs(t, job.Close(), guard.ErrInvalidation)
	s.wantUsers(guards, 11, 11)
}

func rejectedUpdate(t *testing.T, s *site) {
	g := s.guards(nil)[0]
	s.redis.Kill()
	s.bloomd.Kill()
	err := g.Update(background, 1, s.exec("UPDATE users SET name = '' WHERE id = 1"))
	wantText(t, err, "violates check constraint")
	must(t, unless(!errors.Is(err, guard.ErrInvalidation), "got %v", err))
	wantIs(t, g.Update(background, 1, s.exec("UPDATE users SET name = 'Ada' WHERE id = 1")), guard.ErrInvalidation)
	must(t, isNamed(g, 1, "Ada"))
}

func unloadableRow(t *testing.T, s *site) {
	s.psql("INSERT INTO users VALUES (0, NULL)")
	guards := s.guards(nil)[:1]
	for id := int64(1); id <= 200; id++ {
		for range 6 {
			_, err := guards[0].Get(background, 0)
			wantText(t, err, "converting NULL to string")
		}
		s.wantUsers(guards, id, id)
	}
}

func laggingReplica(t *testing.T, s *site) {
	replica := store{s.postgres.startReplica(t, "100ms").connect(t, s.schema)}
	var guards []*users
	for range 3 {
		guards = append(guards, s.guardOn(replica.user, func(o *userOptions) { o.Scan = store{s.db}.userIDs }))
	}
	// On a slow machine the replica may keep up with the test, or fall behind by more than ReplicaLag.
	var id int64
	harness.Eventually(t, func() error {
		id = id%10 + 1
		name := fmt.Sprint("renamed at ", time.Now())
		began := time.Now()
		must(t, guards[0].Write(background, id, s.exec("UPDATE users SET name = $1 WHERE id = $2", name, id)))
		if isNamed(guards[1], id, name) == nil {
			return errors.New("the replica does not lag")
		}
		time.Sleep(time.Second)
		if user, err := replica.user(background, id); user.Name != name || time.Since(began) > 2*time.Second {
			return errors.Join(errors.New("the replica lags too much"), err)
		}
		time.Sleep(1100 * time.Millisecond)
		for _, g := range guards {
			must(t, isNamed(g, id, name))
		}
		return nil
	})
}

func pinnedKeyInAnOutage(t *testing.T, s *site) {
	guards := s.guards(func(o *userOptions) { o.TTL = 200 * time.Millisecond })
	for _, g := range guards {
		must(t, g.Pin(background, 1))
	}
	s.wantUsers(guards, 1, 2)
	s.postgres.stop()
	time.Sleep(1500 * time.Millisecond) // past TTL + StaleFor, and a sweep of the local level
	s.wantUsers(guards, 1, 1)
	must(t, unless(isNamed(guards[0], 2, "user 2") != nil, "a key that is not pinned did not expire"))
}
