package guard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const (
	scanBatch = 1000

	// A scan is tested with keys that are known to have existed. These are the most of each kind:
	// rows that checks found, cached rows, and a sample of the last scan.
	maxMissed, maxCached, maxSample = 100, 10_000, 1000
	// Of the keys of each kind that the scan left out, this many are loaded to see whether they were deleted.
	maxVerified = 16
	// A scan that is short by so few keys is never refused.
	tolerance = 10

	maxScanDoublings = 4 // of Filter.ScanTimeout
)

var (
	errScanStalled = errors.New("the scan yielded no key for Filter.ScanTimeout")
	errScanOver    = errors.New("guard: the scan has ended")
)

// known holds keys whose rows existed lately.
type known[K comparable] struct {
	mu             sync.Mutex
	missed, sample []K // replaced, never changed
}

func (k *known[K]) addMissed(key K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.missed = slices.Concat([]K{key}, k.missed[:min(len(k.missed), maxMissed-1)])
}

func (k *known[K]) setSample(keys []K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sample = keys
}

func (k *known[K]) get() (missed, sample []K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.missed, k.sample
}

// scan fills a draft from the user's scan, and fails if keys may be missing from it.
func (g *Guard[K, V]) scan(ctx context.Context, draft filter.Draft, forced bool) (uint64, error) {
	// Rows that exist before the scan begins must be in it, unless they are deleted.
	missed, lastSample := g.known.get()
	cached := g.local.someKeys(maxCached)

	s := &scanner[K]{name: g.name, flushTo: draft.Add}
	if err := g.runScan(ctx, s); err != nil {
		return 0, err
	}
	var deleted int
	for _, keys := range [][]K{missed, cached, lastSample} {
		var err error
		if deleted, err = g.verify(ctx, draft, keys); err != nil {
			return 0, err
		}
	}
	// A far smaller table may be in the middle of a reload. So a short scan is accepted only if the user
	// called Rebuild, and the loader confirmed that rows of the last scan were deleted.
	count := s.count.Load()
	if count < draft.LastCount/2 && draft.LastCount-count > tolerance && (!forced || deleted == 0) {
		return 0, fmt.Errorf("%w: %w, %d after %d; if the table has shrunk, call InvalidateAll or wait %v",
			ErrIncompleteScan, filter.ErrShortScan, count, draft.LastCount, filter.ShrinkAfter)
	}
	g.known.setSample(s.sample)
	return count, nil
}

// runScan runs the user's scan, and gives up on one that makes no progress. It
// fails even where the scan drops add's error or stops quietly on cancellation.
func (g *Guard[K, V]) runScan(ctx context.Context, s *scanner[K]) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	began, timeout := g.now(), g.options.Filter.ScanTimeout<<g.scanStalls
	g.tasks.Go(func() {
		const looks = 4
		var last uint64
		idle := 0
		task.Repeat(ctx, timeout/looks, func() {
			if count := s.count.Load(); count != last {
				last, idle = count, 0
			} else if idle++; idle == looks {
				cancel(errScanStalled)
			}
		})
	})
	err := task.Do(ctx, g.tasks, maxDuration, func(ctx context.Context) error {
		return g.options.Scan(ctx, func(key K) error { return s.add(ctx, key) })
	})
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	switch {
	case errors.Is(err, errScanStalled) && g.scanStalls < maxScanDoublings:
		g.scanStalls++ // the scan may just be slow to start, as when it sorts all keys first
	case err == nil && g.now()-began < g.options.Filter.ScanTimeout:
		g.scanStalls = 0
	}
	return s.end(ctx, err)
}

// A scanner takes the keys of a scan, which may be parallel.
type scanner[K comparable] struct {
	name    func(K) string
	flushTo func([]string) error
	count   atomic.Uint64

	mu      sync.Mutex
	batch   []string
	sample  []K // uniform
	failure error
}

func (s *scanner[K]) add(ctx context.Context, key K) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return s.failure
	}
	if count := s.count.Add(1); count <= maxSample {
		s.sample = append(s.sample, key)
	} else if i := rand.Uint64N(count); i < maxSample {
		s.sample[i] = key
	}
	if s.batch = append(s.batch, s.name(key)); len(s.batch) == scanBatch {
		s.flush(ctx)
	}
	return s.failure
}

func (s *scanner[K]) flush(ctx context.Context) {
	if s.failure = ctx.Err(); s.failure == nil && len(s.batch) > 0 {
		s.failure = s.flushTo(s.batch)
	}
	s.batch = make([]string, 0, scanBatch)
}

// end flushes the last batch if the scan succeeded, and returns the scan's error or else that of a flush.
// Later adds fail, since a scan that timed out may still be running.
func (s *scanner[K]) end(ctx context.Context, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		if s.failure == nil {
			s.flush(ctx)
		}
		err = s.failure
	}
	s.failure = errScanOver
	return err
}

// verify fails if the draft lacks one of keys and its row exists. It returns
// how many it lacks whose rows were deleted.
func (g *Guard[K, V]) verify(ctx context.Context, draft filter.Draft, keys []K) (deleted int, _ error) {
	held, err := draft.Holds(g.names(keys))
	if err != nil {
		return 0, err
	}
	for i, key := range keys {
		if held[i] {
			continue
		}
		// A replica may still have a row that was deleted just before the scan.
		for _, wait := range []time.Duration{0, g.options.ReplicaLag} {
			if err = task.Sleep(ctx, wait); err == nil {
				err = g.confirmDeleted(ctx, draft, key)
			}
			if !errors.Is(err, ErrIncompleteScan) {
				break
			}
		}
		if err != nil {
			return 0, err
		}
		if deleted++; deleted == maxVerified {
			break
		}
	}
	return deleted, nil
}

// confirmDeleted loads a key that the scan left out, and fails if its row exists. The load
// bypasses the Limit, since without a filter a flood of lookups may be using all of that.
func (g *Guard[K, V]) confirmDeleted(ctx context.Context, draft filter.Draft, key K) error {
	name := g.name(key)
	g.counters.add(loads)
	r, err := task.Call(ctx, g.tasks, g.options.Limit.Timeout, func(ctx context.Context) (row[V], error) { return g.loadRow(ctx, key) }, nil)
	if err != nil {
		g.counters.add(loadErrors)
		return fmt.Errorf("loading the key %.100q, which the scan left out: %w", name, err)
	}
	if !r.found {
		return nil
	}
	// A Write may have inserted it again meanwhile.
	if held, err := draft.Holds([]string{name}); err != nil || held[0] {
		return err
	}
	return fmt.Errorf("%w: it left out the key %.100q, whose row exists", ErrIncompleteScan, name)
}
