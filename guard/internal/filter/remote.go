package filter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/guard/internal/task"
	"github.com/bloomd-io/bloomd/mirror"
)

const maxItems = 1000 // per command

// Remote is a Filter on bloomd or RedisBloom, which many processes share.
//
// Its keys, all in one cluster slot and all of them Bloom filters:
//
//	guard:{name}:filter   the live filter, which answers lookups
//	guard:{name}:next     the one being built; renamed to the live one when full
//	guard:{name}:builder  holds the token of the process that builds it
//	guard:{name}:current  exists while the live filter is younger than MaxAge
//	guard:{name}:scanned  holds the bits of the last scan's count
//	guard:{name}:repairs  holds a token for each recent repair
//	guard:{name}:pause    exists while the next repair must wait
type Remote struct {
	config                 Config
	grace                  time.Duration
	client                 redis.UniversalClient
	timeout, lookupTimeout time.Duration
	tasks                  *task.Group
	breaker                *task.Breaker
	logger                 *slog.Logger

	live, next, builder, current, scanned, repairs, pause string

	seal       atomic.Pointer[seal] // of the server that answered last
	versions   versions             // of the live filter, on bloomd
	lookups    batcher
	mirror     *mirror.Mirror // of the live filter, or nil
	mirrorSeal *seal
	// checkedCopy is the number of the mirror's last copy whose version is known to be the latest.
	checkedCopy atomic.Uint64
	// unmarked counts calls of Distrust, and is cleared when the server has the markers.
	unmarked atomic.Int64
	// outOfMemory is set once a rebuild has failed for want of memory on the server.
	outOfMemory atomic.Bool

	renewalWarning rate.Sometimes
}

// NewRemote returns the named filter. Cover explains grace.
func NewRemote(client redis.UniversalClient, name string, config Config, grace time.Duration, policy task.Policy, tasks *task.Group) *Remote {
	prefix := "guard:{" + name + "}:"
	r := &Remote{
		config: config, grace: grace, client: client, timeout: policy.Timeout, lookupTimeout: policy.Timeout, tasks: tasks,
		breaker: policy.NewBreaker("filter"), logger: policy.Logger,
		live: prefix + "filter", next: prefix + "next", builder: prefix + "builder", current: prefix + "current",
		scanned: prefix + "scanned", repairs: prefix + "repairs", pause: prefix + "pause",
	}
	r.seal.Store(newSeal(identity{}, config.KeyType))
	r.renewalWarning.Interval = renewAfter
	r.lookups = batcher{tasks: tasks, send: r.lookUp}
	return r
}

// MayContain implements Filter.
func (r *Remote) MayContain(ctx context.Context, keys []string) ([]bool, error) {
	if r.unmarked.Load() > 0 {
		return nil, ErrUntrusted
	}
	if r.mirror != nil {
		if view, leased := r.mirror.View(); leased {
			return r.lookUpIn(ctx, view, keys)
		}
	}
	return r.lookups.ask(ctx, keys)
}

func (r *Remote) lookUp(keys []string) ([]bool, error) {
	done, err := r.breaker.Allow()
	if err != nil {
		return nil, err
	}
	result, err := task.Call(r.tasks.Context(), r.tasks, task.Allowance(r.lookupTimeout, len(keys)), func(ctx context.Context) (reading, error) {
		return r.probeLive(ctx, just(keys), false)
	}, nil)
	done(err)
	if err == nil && (!result.sealed || result.distrusted) {
		err = ErrUntrusted
	}
	return result.found, err
}

// Distrust implements Filter.
func (r *Remote) Distrust(ctx context.Context) error { return r.mark(ctx, r.unmarked.Add(1)) }

func (r *Remote) mark(ctx context.Context, unmarked int64) error {
	err := r.Add(ctx, distrustMarkers)
	if IsFull(err) { // such a server still deletes
		err = task.Do(ctx, r.tasks, r.timeout, func(ctx context.Context) error { return r.client.Del(ctx, r.next, r.live).Err() })
	}
	if err == nil {
		r.unmarked.CompareAndSwap(unmarked, 0)
	}
	return err
}

// ForgetRebuilds implements Filter.
func (r *Remote) ForgetRebuilds(ctx context.Context) error {
	return task.Do(ctx, r.tasks, r.timeout, func(ctx context.Context) error {
		// In this order, a build either sees the marker or has published before the delete.
		pipe := r.client.Pipeline()
		marked, deleted := insert(ctx, pipe, r.builder, []string{forgottenMarker}), pipe.Del(ctx, r.scanned, r.repairs, r.pause)
		if _, err := pipe.Exec(ctx); !isMissing(err) {
			return cmp.Or(err, insertError(marked))
		}
		return deleted.Err()
	})
}

// State implements Filter.
func (r *Remote) State(ctx context.Context) (_ State, err error) {
	defer func() { task.Reroute(ctx, r.client, err) }()
	unmarked := r.unmarked.Load()
	distrusted := unmarked > 0 && r.mark(ctx, unmarked) != nil
	return task.Call(ctx, r.tasks, 2*r.timeout, func(ctx context.Context) (State, error) {
		live, err := r.probeLive(ctx, func(s *seal) []string { return s.common }, true)
		if err != nil || !all(live.found) {
			return State{}, err
		}
		state := State{Complete: true, Foreign: !live.sealed, Trusted: live.sealed && !live.distrusted && !distrusted}
		if live.versioned {
			r.versions.read(live.version)
			if state.Trusted {
				r.renew(ctx, live)
			}
		}
		if state.Trusted && r.config.MaxAge == 0 {
			return state, nil
		}
		pipe := r.client.Pipeline()
		current, pause := pipe.Exists(ctx, r.current), pipe.Exists(ctx, r.pause)
		_, err = pipe.Exec(ctx)
		state.Aged, state.Paused = r.config.MaxAge > 0 && current.Val() == 0, pause.Val() == 1
		return state, err
	}, nil)
}

// Add implements Filter. It never creates a filter: where there is none, no key
// is denied, and the scan that builds one starts later.
func (r *Remote) Add(ctx context.Context, keys []string) (err error) {
	defer func() { task.Reroute(ctx, r.client, err) }()
	return task.Do(ctx, r.tasks, task.Allowance(r.timeout, len(keys)), func(ctx context.Context) error {
		// In one transaction, or the rename could fall between the two filters.
		tx := r.client.TxPipeline()
		var inserts []*redis.Cmd
		for items := range slices.Chunk(keys, maxItems) {
			inserts = append(inserts, insert(ctx, tx, r.next, items), insert(ctx, tx, r.live, items))
		}
		var after func() version
		if r.seal.Load().onBloomd() {
			after = askVersion(ctx, tx, r.live)
		}
		if err := cause(tx.Exec(ctx)); err != nil && !isMissing(err) {
			return r.explain(err)
		} else if after != nil {
			r.versions.written(after())
		}
		for _, cmd := range inserts {
			if err := insertError(cmd); err != nil && !isMissing(err) {
				return err
			}
		}
		return nil
	})
}

// Cover implements Filter.
//
// The race: a writer adds its key, a rebuild starts and scans, and only then
// does the writer commit. The new filter gets the key from neither. So a rebuild
// waits for the grace period between creating its filter and scanning, and a
// writer adds its keys again several times per period. Then either the commit
// precedes the scan or an add follows the creation, even if the writer dies.
// A writer that cannot keep this up has its commit's context cancelled.
func (r *Remote) Cover(ctx context.Context, keys []string, commit func(context.Context) error) error {
	lease := r.grace * 3 / 4
	sent := time.Now()
	if err := r.Add(ctx, keys); err != nil {
		return refused(err)
	}
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx)) // commit may outlast ctx
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	lapse := time.AfterFunc(lease-time.Since(sent), func() { cancel(errLapsed) })
	r.tasks.Go(func() {
		defer lapse.Stop()
		task.Repeat(renewing, r.grace/4, func() {
			if sent := time.Now(); r.Add(renewing, keys) == nil {
				lapse.Reset(lease - time.Since(sent))
			}
		})
	})
	defer cancel(nil)
	err := commit(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errLapsed) {
		return fmt.Errorf("%w: %w", errLapsed, err)
	}
	return err
}

var errLapsed = errors.New("guard: the filter became unreachable during the write")

func insert(ctx context.Context, pipe redis.Pipeliner, key string, items []string) *redis.Cmd {
	return pipe.Do(ctx, appendItems([]any{"BF.INSERT", key, "NOCREATE", "ITEMS"}, items)...)
}

func appendItems(args []any, items []string) []any {
	args = slices.Grow(args, len(items))
	for _, item := range items {
		args = append(args, item)
	}
	return args
}

// insertError also finds the error of a single item, such as a full filter's.
func insertError(cmd *redis.Cmd) error {
	replies, err := cmd.Slice()
	for _, reply := range replies {
		if err, failed := reply.(error); failed {
			return err
		}
	}
	return err
}

// cause returns a pipeline's error. For a transaction that the server discarded,
// that is the error of the command which it refused, as EXECABORT names none.
func cause(cmds []redis.Cmder, err error) error {
	if redis.IsExecAbortError(err) {
		for _, cmd := range cmds {
			if cmd.Err() != nil && !redis.IsExecAbortError(cmd.Err()) {
				return cmd.Err()
			}
		}
	}
	return err
}

// explain adds the remedy to a redirect that the client cannot follow.
func (r *Remote) explain(err error) error {
	if _, plain := r.client.(*redis.Client); plain && redis.HasErrorPrefix(err, "MOVED ") {
		return fmt.Errorf("the filter is on another shard of a cluster, so Filter.Client needs a redis.ClusterClient: %w", err)
	}
	return err
}

// isMissing reports whether err says that a key holds no filter.
func isMissing(err error) bool {
	return redis.HasErrorPrefix(err, "not found") || redis.HasErrorPrefix(err, "WRONGTYPE")
}

// IsFull reports whether err says that the server has no memory or disk for an add. It then still answers lookups.
func IsFull(err error) bool { return redis.IsOOMError(err) || redis.HasErrorPrefix(err, "MISCONF ") }
