// Package guard is a read-through cache. It protects a database from three kinds of load:
//
//   - Penetration: lookups of keys that do not exist. [Options.Valid] and a Bloom
//     filter refuse them. A few denied keys each second are loaded all the same,
//     to find rows that were inserted without the guard's knowledge.
//   - Breakdown: many lookups of one hot key that has just expired. One process
//     loads it, once, and the old value is served meanwhile.
//   - Avalanche: many keys that expire together, or a Redis that is down. Expiry
//     times are spread out, and loads are limited in rate and in concurrency.
//
// With the zero [Options] a [Guard] works within one process. Given go-redis
// clients, guards share a cache on Redis and a filter on bloomd or RedisBloom.
//
// A lookup tries [Options.Valid], the cache in this process, the filter, Redis and
// the loader, in that order, and stops at the first that has the answer.
//
// In this package a load is one call of the [Loader] or of [Options.LoadMany]. An
// absence is a cached [ErrNotFound]. A denial is the filter's answer that a key does
// not exist. A value is fresh until its TTL has passed, and stale for [Options.StaleFor] after that.
package guard

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
	"github.com/bloomd-io/bloomd/guard/internal/shared"
	"github.com/bloomd-io/bloomd/guard/internal/task"
	"github.com/bloomd-io/bloomd/internal/notify"
)

// A Loader reads a row from the database, or returns [ErrNotFound].
//
// Several lookups may wait for one load, so the cancellation of a lookup does not
// cancel it. Its context carries the values of the first lookup's context, and
// ends after [Limit.Timeout] or when the guard is closed.
type Loader[K comparable, V any] func(ctx context.Context, key K) (V, error)

// A Guard serves the rows of one table. It is safe for concurrent use. Callers
// share the values that it returns, and must not change them.
type Guard[K comparable, V any] struct {
	options  Options[K, V]
	loader   Loader[K, V]
	keyType  string
	spelling func(K) string
	tasks    *task.Group
	started  time.Time
	horizon  atomic.Int64 // an instant up to horizonAhead in the future: see nowFor

	local     *local[K, V]
	filter    filter.Filter // nil without Scan or Filter.Client
	shared    *shared.Cache // nil without Cache
	database  *database
	callers   *callers
	unadded   backlog // keys that could not be added to the filter
	undeleted backlog // keys that could not be deleted from Redis
	changes   changes
	refresher *refresher[K]
	counters  *counters
	history   history

	codecLog, refreshLog, batchLog rate.Sometimes

	rebuilding   *semaphore.Weighted
	scanStalls   int           // how often Filter.ScanTimeout is doubled; guarded by rebuilding
	wantFilter   notify.Wakeup // wakes maintainFilter
	filterReady  atomic.Bool
	filterSought atomic.Bool   // maintainFilter has been woken at least once
	retryRebuild atomic.Bool   // InvalidateAll was called, so a failed rebuild is retried at once
	checking     atomic.Int64  // checks in progress
	rowsFound    atomic.Uint64 // counts the times that checks found rows
	known        known[K]

	mu     sync.Mutex // guards calls, and changes to budget and local; taken before any other lock
	budget *budget    // nil without checks
	calls  map[callID]*call[K, V]

	close func() error
}

// New returns a guard in front of load. It does no I/O: the filter is built in
// the background, and lets every key through until then. Call [Guard.Rebuild]
// to wait for it.
func New[K comparable, V any](load Loader[K, V], options Options[K, V]) (*Guard[K, V], error) {
	if load == nil {
		return nil, errors.New("guard: the loader is nil")
	}
	keyType, spelling := keyTypeOf(options.KeyString), spellingOf(options.KeyString)
	if err := options.complete(); err != nil {
		return nil, fmt.Errorf("guard: %w", err)
	}
	policy := task.Policy{Timeout: options.Timeout, Failures: options.Breaker.Failures, Cooldown: options.Breaker.Cooldown, Logger: options.Logger}
	g := &Guard[K, V]{
		options:    options,
		loader:     load,
		keyType:    keyType,
		spelling:   spelling,
		changes:    changes{lag: options.ReplicaLag, seed: maphash.MakeSeed()},
		batchLog:   rate.Sometimes{Interval: time.Minute},
		tasks:      task.NewGroup(),
		started:    time.Now(),
		local:      newLocal[K, V](options.LocalSize, options.LocalBytes),
		callers:    newCallers(options.Callers, options.Logger),
		refresher:  newRefresher[K](),
		counters:   new(counters),
		codecLog:   rate.Sometimes{Interval: time.Minute},
		refreshLog: rate.Sometimes{Interval: time.Minute},
		rebuilding: semaphore.NewWeighted(1),
		wantFilter: notify.NewWakeup(),
		calls:      map[callID]*call[K, V]{},
	}
	g.database = newDatabase(options.Limit, options.Breaker, policy, g.tasks, g.counters)
	g.horizon.Store(int64(horizonAhead))
	g.close = sync.OnceValue(g.shutDown)

	config := filter.Config{KeyType: keyType, ErrorRate: options.Filter.ErrorRate, Capacity: options.Filter.Capacity, MaxAge: options.Filter.RebuildEvery}
	if options.Filter.Client != nil {
		remote := filter.NewRemote(options.Filter.Client, options.Name, config, options.Filter.Grace, policy, g.tasks)
		if options.Filter.Mirror {
			if err := remote.StartMirror(); err != nil {
				g.tasks.Close()
				return nil, fmt.Errorf("guard: %w", err)
			}
		}
		g.filter = remote
	} else if options.Scan != nil {
		g.filter = filter.NewEmbedded(config)
	}
	if g.filter != nil && options.Filter.CheckRate > 0 {
		g.budget = newBudget(options.Filter.CheckRate)
	}
	if options.Cache != nil {
		g.shared = shared.New(options.Cache, shared.Config{
			Name:         options.Name,
			Retention:    max(options.TTL+options.StaleFor, options.AbsentTTL) + g.lease(),
			Format:       g.format(),
			ReplicaLag:   options.ReplicaLag,
			Cleared:      g.forgetAll,
			Policy:       policy,
			Invalidated:  func(name string, failed bool) { g.forget(failed, name) },
			Resubscribed: func() { g.local.doubt(g.now()) },
		}, g.tasks)
	}

	if g.filter != nil {
		g.tasks.Go(g.maintainFilter)
	}
	for range options.RefreshWorkers {
		g.tasks.Go(g.refreshQueued)
	}
	g.tasks.Every(g.refreshPeriod(), g.keepFresh)
	g.tasks.Every(time.Second, g.tick)
	g.tasks.Every(time.Second, func() { g.freeExpired(g.now()) }) // not in tick, which must not be late
	if options.Cache != nil || options.Filter.Client != nil {
		g.tasks.Every(retryPeriod, func() { g.retryBacklogs(g.tasks.Context()) })
	}
	return g, nil
}

// Close cancels loads and rebuilds, releases their locks, and waits for them
// and for writes in progress. It returns an [ErrInvalidation] if some
// invalidations were never delivered. The Redis clients stay open.
func (g *Guard[K, V]) Close() error { return g.close() }

func (g *Guard[K, V]) shutDown() error {
	g.tasks.Close()
	g.retryBacklogs(context.Background())
	g.tasks.Close() // waits for those retries that timed out and are still running
	g.local.clear()
	if n := g.pendingInvalidations(); n > 0 {
		return fmt.Errorf("%w for %d keys, which may be stale until they expire", ErrInvalidation, n)
	}
	return nil
}

// An instant is a reading of the monotonic clock, from the guard's start.
type instant = time.Duration

const horizonAhead = 2 * time.Second

func (g *Guard[K, V]) now() instant { return time.Since(g.started) }

// nowFor returns a time to compare with the deadlines of e, which may be nil.
//
// Reading the clock would take a third of a local hit's time. g.horizon is later than
// now, so if e is still fresh at the horizon, that gives the same answer without the clock.
func (g *Guard[K, V]) nowFor(e *entry[K, V]) instant {
	if horizon := instant(g.horizon.Load()); e != nil && horizon < min(e.fresh, e.recheck) {
		return horizon
	}
	return g.now()
}

// tick does the upkeep that is due once a second.
func (g *Guard[K, V]) tick() {
	now := g.now()
	g.horizon.Store(int64(now + horizonAhead))
	g.history.record(g.counters.read())
	g.callers.sweep()
	g.database.failures.sweep()
	g.changes.sweep(now)
	if g.budget != nil {
		g.mu.Lock()
		g.budget.sweep()
		g.mu.Unlock()
	}
	g.refresher.updateHot(g.options.HotRate)
}
