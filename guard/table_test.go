package guard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

type (
	options = guard.Options[int, string]
	subject = guard.Guard[int, string]
)

var (
	background  = context.Background()
	errDatabase = errors.New("the database is down")
	silent      = slog.New(slog.DiscardHandler)
)

// A table is the database of the tests.
type table struct {
	loads, scans, running, peak atomic.Int64

	mu        sync.Mutex
	rows      map[int]string
	afterLoad func(context.Context) error // runs after the row was read
	afterScan func() error                // runs after the scan took its snapshot
}

// newTable has the rows 0 to n-1.
func newTable(n int) *table {
	db := &table{rows: map[int]string{}}
	for key := range n {
		db.rows[key] = row(key)
	}
	return db
}

func row(key int) string { return fmt.Sprint("row ", key) }

func span(from, to int) (keys []int) {
	for key := from; key < to; key++ {
		keys = append(keys, key)
	}
	return keys
}

func (db *table) load(ctx context.Context, key int) (string, error) {
	rows, err := db.loadMany(ctx, []int{key})
	if err == nil && len(rows) == 0 {
		err = guard.ErrNotFound
	}
	return rows[key], err
}

func (db *table) loadMany(ctx context.Context, keys []int) (map[int]string, error) {
	rows := map[int]string{}
	db.mu.Lock()
	db.loads.Add(1)
	db.peak.Store(max(db.peak.Load(), db.running.Add(1)))
	defer db.running.Add(-1)
	for _, key := range keys {
		if value, ok := db.rows[key]; ok {
			rows[key] = value
		}
	}
	hook := db.afterLoad
	db.mu.Unlock()
	if hook != nil {
		return rows, hook(ctx)
	}
	return rows, nil
}

func (db *table) scan(_ context.Context, add func(int) error) error {
	db.scans.Add(1)
	db.mu.Lock()
	keys, hook := slices.Collect(maps.Keys(db.rows)), db.afterScan
	db.mu.Unlock()
	if hook != nil {
		if err := hook(); err != nil {
			return err
		}
	}
	for _, key := range keys {
		if err := add(key); err != nil {
			return err
		}
	}
	return nil
}

func (db *table) locked(f func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	f()
}

func (db *table) set(key int, value string)               { db.locked(func() { db.rows[key] = value }) }
func (db *table) remove(key int)                          { db.locked(func() { delete(db.rows, key) }) }
func (db *table) onLoad(hook func(context.Context) error) { db.locked(func() { db.afterLoad = hook }) }
func (db *table) onScan(hook func() error)                { db.locked(func() { db.afterScan = hook }) }

// setting returns a commit for Write.
func (db *table) setting(key int, value string) func(context.Context) error {
	return func(context.Context) error {
		db.set(key, value)
		return nil
	}
}

// A stall holds up the first that passes through it.
type stall struct {
	reached, released chan struct{}
	taken             atomic.Bool
}

func newStall() *stall { return &stall{reached: make(chan struct{}), released: make(chan struct{})} }

func (s *stall) pass(ctx context.Context) error {
	if s.taken.Swap(true) {
		return nil
	}
	close(s.reached)
	select {
	case <-s.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *stall) release() { close(s.released) }

// stallLoad holds up the next load, after it has read its row.
func (db *table) stallLoad() *stall {
	s := newStall()
	db.onLoad(s.pass)
	return s
}

// stallScan holds up the next scan, after it has taken its snapshot.
func (db *table) stallScan(t *testing.T) *stall {
	s := newStall()
	db.onScan(func() error { return s.pass(t.Context()) })
	return s
}

func (db *table) wantLoads(t *testing.T, want int64) {
	t.Helper()
	if got := db.loads.Load(); got != want {
		t.Fatalf("the database saw %d loads, want %d", got, want)
	}
}

func start(t *testing.T, db *table, o options) *subject {
	t.Helper()
	return open(t, db.load, o)
}

func open[K comparable, V any](t *testing.T, load guard.Loader[K, V], o guard.Options[K, V]) *guard.Guard[K, V] {
	t.Helper()
	if o.Logger == nil {
		o.Logger = silent
	}
	g, err := guard.New(load, o)
	must(t, err)
	t.Cleanup(func() { _ = g.Close() }) // some tests leave invalidations undelivered
	return g
}

var must = testenv.Must

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func wantText(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want one with %q", err, want)
	}
}

// A logBuffer keeps what a guard logs.
type logBuffer struct{ testenv.Output }

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBuffer) holds(want string) error {
	text := l.String()
	return unless(strings.Contains(text, want), "the log lacks %q:\n%s", want, text)
}

func serves(g *subject, key int, want string) error {
	if got, err := g.Get(background, key); err != nil || got != want {
		return errors.Join(fmt.Errorf("Get(%d) = %q, want %q", key, got, want), err)
	}
	return nil
}

func wantRow(t *testing.T, g *subject, key int, want string) {
	t.Helper()
	must(t, serves(g, key, want))
}

func wantError(t *testing.T, g *subject, key int, want error) {
	t.Helper()
	_, err := g.Get(background, key)
	wantIs(t, err, want)
}

// wantRows fails unless all keys are served, with their first values.
func wantRows(t *testing.T, g *subject, keys []int) {
	t.Helper()
	rows, err := g.GetMany(background, keys)
	must(t, err)
	for _, key := range keys {
		if rows[key] != row(key) {
			t.Fatalf("key %d gave %q", key, rows[key])
		}
	}
}

func async(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// together runs f n times at once, and returns the errors.
func together(n int, f func(i int) error) []error {
	errs := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { errs[i] = f(i) })
	}
	all.Wait()
	return errs
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
