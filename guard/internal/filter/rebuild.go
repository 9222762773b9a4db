package filter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const (
	buildLease = 10 * time.Second // how long a dead builder holds others up; also bounds each step
	buildPoll  = 100 * time.Millisecond
)

var (
	errTaken    = errors.New("another process is rebuilding the filter")
	errNeedless = errors.New("the filter needs no rebuild")
	errLost     = errors.New("the new filter was lost on the server")
)

// A build is one attempt to fill the next filter and make it the live one.
//
// The next filter gets its seal when it is created, which is safe since lookups read only the
// live key. Before it publishes, a build makes sure that the next filter is still its own:
//
//   - If the filter was deleted and some client's add created another, that one has no seal.
//   - If another builder replaced it, the builder key no longer holds this build's token.
type build struct {
	*Remote
	token string
	plan  plan
}

// A plan is what a build found when it began.
type plan struct {
	history
	repair bool
	began  time.Time
}

// Rebuild implements Filter.
func (r *Remote) Rebuild(ctx context.Context, scan Scan, force bool) (err error) {
	defer func() {
		if redis.IsOOMError(err) {
			r.outOfMemory.Store(true)
		}
	}()
	b := build{Remote: r, token: rand.Text()}
	for {
		plan, err := task.Call(ctx, r.tasks, buildLease, func(ctx context.Context) (plan, error) { return b.begin(ctx, force) }, nil)
		taken := errors.Is(err, errTaken) || errors.Is(err, redis.TxFailedErr)
		switch {
		case err == nil:
			return build{r, b.token, plan}.run(ctx, scan, force)
		case errors.Is(err, errNeedless), taken && !force:
			return nil
		case !taken:
			b.abandon(ctx) // a transaction that fails may have run in part
			return fmt.Errorf("creating the new filter: %w", err)
		}
		if err := task.Sleep(ctx, buildPoll); err != nil {
			return err
		}
	}
}

// run fills the next filter and publishes it, or else abandons it.
func (b build) run(ctx context.Context, scan Scan, force bool) error {
	// Another builder may have finished between begin's check and its transaction.
	if state, err := b.State(ctx); err == nil && !state.Due() && !force {
		b.abandon(ctx)
		return nil
	}
	count, err := b.fill(ctx, scan)
	if errors.Is(err, ErrShortScan) {
		err = errors.Join(err, b.step(ctx, b.expireLastCount))
	}
	if err == nil {
		err = b.step(ctx, func(ctx context.Context) error { return b.publish(ctx, count) })
	}
	if err != nil {
		b.abandon(ctx)
	}
	return err
}

func (b build) step(ctx context.Context, f func(context.Context) error) error {
	return task.Do(ctx, b.tasks, buildLease, f)
}

// begin takes the builder key and creates the next filter.
func (b build) begin(ctx context.Context, force bool) (plan, error) {
	// This also learns the server's seal.
	state, err := b.State(ctx)
	if err != nil {
		return plan{}, err
	}
	if !state.Due() && !force {
		return plan{}, errNeedless
	}
	p := plan{repair: state.needsRepair(), began: time.Now()}
	err = b.client.Watch(ctx, func(tx *redis.Tx) error {
		if n, err := tx.Exists(ctx, b.builder).Result(); err != nil {
			return err
		} else if n > 0 {
			return errTaken
		}
		count, err := cardinality(ctx, tx, b.live)
		if err != nil {
			return err
		}
		if p.history, err = b.readHistory(ctx, tx); err != nil {
			return err
		}
		// If the server had no memory for two filters, delete the live one. It is not trusted anyway.
		if p.repair && b.outOfMemory.Load() {
			if err := tx.Del(ctx, b.live).Err(); err != nil {
				return err
			}
		}
		seal := b.seal.Load()
		return cause(tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			record(ctx, pipe, b.builder, b.token)
			pipe.Del(ctx, b.next)
			pipe.BFReserve(ctx, b.next, b.config.ErrorRate, int64(b.config.capacityAfter(uint64(count))))
			insert(ctx, pipe, b.next, slices.Concat(seal.own, seal.common))
			b.extend(ctx, pipe)
			return nil
		}))
	}, b.builder)
	return p, err
}

func (b build) extend(ctx context.Context, pipe redis.Pipeliner) {
	pipe.PExpire(ctx, b.builder, buildLease)
	pipe.PExpire(ctx, b.next, buildLease)
}

// fill waits for the grace period (see Cover) and then scans. It renews the build's lease meanwhile.
func (b build) fill(ctx context.Context, scan Scan) (count uint64, err error) {
	renewing, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	b.tasks.Go(func() {
		defer close(stopped)
		task.Repeat(renewing, buildLease/5, func() {
			// The next tick tries again, and publish finds out if none succeeded.
			_ = b.step(ctx, func(ctx context.Context) error {
				return b.asOwner(ctx, func(pipe redis.Pipeliner, _ bool) { b.extend(ctx, pipe) })
			})
			_, _ = b.State(renewing) // renews the live filter, as the caller cannot while it waits for a long scan
		})
	})
	// A renewal beside publish would abort its transaction.
	defer func() {
		stop()
		<-stopped
	}()

	if err := task.Sleep(ctx, b.grace); err != nil {
		return 0, err
	}
	return scan(ctx, Draft{
		Add: func(keys []string) error {
			return b.step(ctx, func(ctx context.Context) error { return b.add(ctx, keys) })
		},
		Holds: func(keys []string) ([]bool, error) {
			return task.Call(ctx, b.tasks, buildLease, func(ctx context.Context) ([]bool, error) { return b.holds(ctx, keys) }, nil)
		},
		LastCount: b.plan.scanned,
	})
}

func (b build) add(ctx context.Context, keys []string) error {
	pipe := b.client.Pipeline()
	cmd := insert(ctx, pipe, b.next, keys)
	if _, err := pipe.Exec(ctx); isMissing(err) {
		return errLost
	} else if err != nil {
		return err
	}
	return insertError(cmd)
}

func (b build) holds(ctx context.Context, keys []string) ([]bool, error) {
	next, err := b.probe(ctx, b.next, just(keys), true)
	if err == nil && !next.sealed {
		err = errLost
	}
	return next.found, err
}

func (b build) publish(ctx context.Context, count uint64) error {
	old, err := b.probe(ctx, b.live, just(nil), false)
	if err != nil {
		return err
	}
	if _, err := b.holds(ctx, nil); err != nil {
		return err
	}
	return b.asOwner(ctx, func(pipe redis.Pipeliner, forgotten bool) {
		pipe.Rename(ctx, b.next, b.live)
		b.setLifetime(ctx, pipe, old.version)
		pipe.Rename(ctx, b.builder, b.current)
		pipe.PExpire(ctx, b.current, b.config.MaxAge.Truncate(time.Millisecond))
		if forgotten {
			return
		}
		b.recordScan(ctx, pipe, count)
		if b.plan.repair {
			b.recordRepair(ctx, pipe, b.token, pauseAfter(b.plan.repairs, time.Since(b.plan.began)))
		}
	})
}

// abandon frees the keys for the next builder. If that fails, they expire.
func (b build) abandon(ctx context.Context) {
	_ = task.Do(context.WithoutCancel(ctx), b.tasks, 2*b.timeout, func(ctx context.Context) error {
		return b.asOwner(ctx, func(pipe redis.Pipeliner, _ bool) { pipe.Del(ctx, b.builder, b.next) })
	})
}

// asOwner runs a transaction only if the builder key still holds our token. It
// tells queue whether ForgetRebuilds was called since the build began.
func (b build) asOwner(ctx context.Context, queue func(pipe redis.Pipeliner, forgotten bool)) error {
	return b.client.Watch(ctx, func(tx *redis.Tx) error {
		held, err := tx.BFMExists(ctx, b.builder, b.token, forgottenMarker).Result()
		if err != nil {
			return err
		}
		if len(held) != 2 || !held[0] {
			return errLost
		}
		return cause(tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			queue(pipe, held[1])
			return nil
		}))
	}, b.builder)
}
