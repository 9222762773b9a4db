package guard

import (
	"context"
	"fmt"

	"github.com/sony/gobreaker/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

var (
	errBreakerOpen = fmt.Errorf("%w: its circuit breaker is open", ErrOverloaded)
	errConcurrency = fmt.Errorf("%w: too many loads at once", ErrOverloaded)
	errRate        = fmt.Errorf("%w: too many loads per second", ErrOverloaded)
)

// database applies the limits and the circuit breaker to every load.
type database struct {
	limit      Limit
	rate       *rate.Limiter
	slots      *semaphore.Weighted
	checkSlots *semaphore.Weighted // a check holds one of these too
	breaker    *task.Breaker
	failures   *failures
	tasks      *task.Group
	counters   *counters
}

func newDatabase(limit Limit, breaker Breaker, policy task.Policy, tasks *task.Group, counters *counters) *database {
	policy.Failures = breaker.Keys
	return &database{
		limit:      limit,
		rate:       rate.NewLimiter(rate.Limit(limit.Rate), limit.Burst),
		slots:      semaphore.NewWeighted(int64(limit.Concurrency)),
		checkSlots: semaphore.NewWeighted(int64(limit.checkConcurrency())),
		breaker:    policy.NewBreaker("database"),
		failures:   newFailures(breaker),
		tasks:      tasks, counters: counters,
	}
}

// checkConcurrency leaves most slots to the loads of rows that are likely to exist.
func (l Limit) checkConcurrency() int { return max(1, l.Concurrency/4) }

// batchWidth returns how many loads a batch may run at once, so that none of them is refused because of the others.
func (d *database) batchWidth(p purpose) int {
	slots := [purposes]int{forLookup: d.limit.Concurrency, forRefresh: 1, forCheck: d.limit.checkConcurrency()}[p]
	queue := d.limit.Rate * d.limit.MaxWait.Seconds() / 2
	return max(1, int(min(batchConcurrency, float64(slots), queue)))
}

// limited runs load if the limits, its back-off and the breaker allow it. A load
// that ignores its timeout is given up on, but keeps its slot until it returns.
func limited[T any](ctx context.Context, d *database, id loadID, p purpose, load func(context.Context) (T, error)) (T, error) {
	var zero T
	failing, err := d.failures.status(id)
	if err != nil {
		return zero, err
	}
	release, err := d.admit(ctx, p)
	if err != nil {
		d.counters.add(shed)
		return zero, err
	}
	// Two kinds of failure do not count towards the breaker: that of a key which failed last time
	// too, and that of a check, whose key may be any text that a client made up.
	done := d.reportSuccess
	if !failing && p != forCheck {
		if done, err = d.breaker.Allow(); err != nil {
			release()
			d.counters.add(shed)
			return zero, errBreakerOpen
		}
	}
	d.counters.add(loads)
	value, err := task.Call(ctx, d.tasks, d.limit.Timeout, func(ctx context.Context) (T, error) {
		defer release()
		return load(ctx)
	}, nil)
	done(err)
	if err != nil {
		err = fmt.Errorf("guard: loading: %w", err)
		d.failures.add(id, err)
		d.counters.add(loadErrors)
	} else if failing {
		d.failures.remove(id)
	}
	return value, err
}

// reportSuccess tells the breaker of a load only if it worked.
func (d *database) reportSuccess(err error) {
	if err != nil {
		return
	}
	if done, err := d.breaker.Allow(); err == nil {
		done(nil)
	}
}

// admit waits for a concurrency slot, and then for the rate limiter. In the other order,
// loads that had queued for slots could all start at once, above the rate.
func (d *database) admit(ctx context.Context, p purpose) (release func(), err error) {
	if d.breaker.State() == gobreaker.StateOpen {
		return nil, errBreakerOpen
	}
	ctx, cancel := context.WithTimeout(ctx, d.limit.MaxWait)
	defer cancel()
	needed, held := []*semaphore.Weighted{d.checkSlots, d.slots}, 0
	if p != forCheck {
		needed = needed[1:]
	}
	release = func() {
		for _, slots := range needed[:held] {
			slots.Release(1)
		}
	}
	// TryAcquire and Allow come first, since a very short MaxWait may have expired already.
	for _, slots := range needed {
		if !slots.TryAcquire(1) && slots.Acquire(ctx, 1) != nil {
			release()
			return nil, errConcurrency
		}
		held++
	}
	if !d.rate.Allow() && d.rate.Wait(ctx) != nil {
		release()
		return nil, errRate
	}
	return release, nil
}
