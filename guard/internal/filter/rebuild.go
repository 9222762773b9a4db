package filter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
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
// The next filter is sealed from the start, since lookups read only the live
// key. If it is flushed and a stray add puts another in its place, that one has
// no seal. If another builder does, the builder key no longer holds our token.
type build struct {
	*Remote
	token string
}

// Rebuild implements Filter.
func (r *Remote) Rebuild(ctx context.Context, scan Scan, force bool) error {
	b := build{r, rand.Text()}
	for {
		err := b.step(ctx, func(ctx context.Context) error { return b.begin(ctx, force) })
		taken := errors.Is(err, errTaken) || errors.Is(err, redis.TxFailedErr)
		switch {
		case err == nil:
			// Another builder may have finished between begin's check and its transaction.
			if state, _ := b.State(ctx); state == Current && !force {
				b.abandon(ctx)
				return nil
			}
			if err = b.fill(ctx, scan); err == nil {
				err = b.step(ctx, b.publish)
			}
			if err != nil {
				b.abandon(ctx)
			}
			return err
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

func (b build) step(ctx context.Context, f func(context.Context) error) error {
	return task.Do(ctx, b.tasks, buildLease, f)
}

// begin takes the builder key and creates the next filter.
func (b build) begin(ctx context.Context, force bool) error {
	// This also learns the server's seal.
	state, err := b.State(ctx)
	if err != nil {
		return err
	}
	if state == Current && !force {
		return errNeedless
	}
	return b.client.Watch(ctx, func(tx *redis.Tx) error {
		if n, err := tx.Exists(ctx, b.builder).Result(); err != nil {
			return err
		} else if n > 0 {
			return errTaken
		}
		count, err := tx.BFCard(ctx, b.live).Result()
		if err != nil && !isMissing(err) {
			return err
		}
		_, err = tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			pipe.BFReserve(ctx, b.builder, 1e-12, 100)
			insert(ctx, pipe, b.builder, []string{b.token})
			pipe.Del(ctx, b.next)
			pipe.BFReserve(ctx, b.next, b.config.ErrorRate, int64(b.config.capacityAfter(uint64(count))))
			insert(ctx, pipe, b.next, b.seal.Load().items)
			b.extend(ctx, pipe)
			return nil
		})
		return err
	}, b.builder)
}

func (b build) extend(ctx context.Context, pipe redis.Pipeliner) {
	pipe.PExpire(ctx, b.builder, buildLease)
	pipe.PExpire(ctx, b.next, buildLease)
}

// fill waits out the writes that began before the next filter did, and scans.
func (b build) fill(ctx context.Context, scan Scan) error {
	renewing, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	b.tasks.Go(func() {
		defer close(stopped)
		task.Repeat(renewing, buildLease/5, func() {
			// The next tick tries again, and publish finds out if none succeeded.
			_ = b.step(ctx, func(ctx context.Context) error { return b.asOwner(ctx, b.extend) })
		})
	})
	// A renewal beside publish would abort its transaction.
	defer func() {
		stop()
		<-stopped
	}()

	if err := task.Sleep(ctx, b.grace); err != nil {
		return err
	}
	return scan(ctx, func(keys []string) error {
		return b.step(ctx, func(ctx context.Context) error {
			pipe := b.client.Pipeline()
			cmd := insert(ctx, pipe, b.next, keys)
			if _, err := pipe.Exec(ctx); isMissing(err) {
				return errLost
			} else if err != nil {
				return err
			}
			return insertError(cmd)
		})
	})
}

func (b build) publish(ctx context.Context) error {
	if _, err := b.probe(ctx, b.next, nil, true); errors.Is(err, ErrIncomplete) {
		return errLost
	} else if err != nil {
		return err
	}
	return b.asOwner(ctx, func(ctx context.Context, pipe redis.Pipeliner) {
		pipe.Rename(ctx, b.next, b.live)
		pipe.Persist(ctx, b.live)
		pipe.Rename(ctx, b.builder, b.current)
		pipe.PExpire(ctx, b.current, b.config.MaxAge.Truncate(time.Millisecond))
	})
}

// abandon frees the keys for the next builder. If that fails, they expire.
func (b build) abandon(ctx context.Context) {
	_ = task.Do(context.WithoutCancel(ctx), b.tasks, 2*b.timeout, func(ctx context.Context) error {
		return b.asOwner(ctx, func(ctx context.Context, pipe redis.Pipeliner) { pipe.Del(ctx, b.builder, b.next) })
	})
}

// asOwner runs a transaction only if the builder key still holds our token.
func (b build) asOwner(ctx context.Context, queue func(context.Context, redis.Pipeliner)) error {
	return b.client.Watch(ctx, func(tx *redis.Tx) error {
		if ours, err := tx.BFExists(ctx, b.builder, b.token).Result(); err != nil {
			return err
		} else if !ours {
			return errLost
		}
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			queue(ctx, pipe)
			return nil
		})
		return err
	}, b.builder)
}
