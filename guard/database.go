package guard

import (
	"context"
	"errors"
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
	limit    Limit
	rate     *rate.Limiter
	slots    *semaphore.Weighted
	breaker  *task.Breaker
	tasks    *task.Group
	counters *counters
}

func newDatabase(limit Limit, policy task.Policy, tasks *task.Group, counters *counters) *database {
	return &database{
		limit:   limit,
		rate:    rate.NewLimiter(rate.Limit(limit.Rate), limit.Burst),
		slots:   semaphore.NewWeighted(int64(limit.Concurrency)),
		breaker: policy.NewBreaker("database"),
		tasks:   tasks, counters: counters,
	}
}

// batchWidth is how many loads a batch can run at once without shedding its own.
func (d *database) batchWidth() int {
	queue := d.limit.Rate * d.limit.MaxWait.Seconds() / 2
	return max(1, int(min(batchConcurrency, float64(d.limit.Concurrency), queue)))
}

// limited runs load if the limits and the breaker allow it. A load that ignores
// its timeout is given up on, but keeps its slot until it returns.
func limited[T any](ctx context.Context, d *database, load func(context.Context) (T, error)) (T, error) {
	done, err := d.admit(ctx)
	if err != nil {
		var zero T
		d.counters.add(shed)
		return zero, err
	}
	d.counters.add(loads)
	value, err := task.Call(ctx, d.tasks, d.limit.Timeout, func(ctx context.Context) (T, error) {
		defer d.slots.Release(1)
		return load(ctx)
	}, nil)
	if err == nil || errors.Is(err, ErrNotFound) {
		done(nil)
		return value, err
	}
	done(err)
	d.counters.add(loadErrors)
	return value, fmt.Errorf("guard: loading: %w", err)
}

// admit takes a slot. The rate comes after it, so that loads which queued for
// slots cannot start in a bunch.
func (d *database) admit(ctx context.Context) (done func(error), err error) {
	if d.breaker.State() == gobreaker.StateOpen {
		return nil, errBreakerOpen
	}
	ctx, cancel := context.WithTimeout(ctx, d.limit.MaxWait)
	defer cancel()
	// A free slot or token is taken even if MaxWait is too short to ask in.
	if !d.slots.TryAcquire(1) && d.slots.Acquire(ctx, 1) != nil {
		return nil, errConcurrency
	}
	if !d.rate.Allow() && d.rate.Wait(ctx) != nil {
		d.slots.Release(1)
		return nil, errRate
	}
	if done, err = d.breaker.Allow(); err != nil {
		d.slots.Release(1)
		return nil, errBreakerOpen
	}
	return done, nil
}
