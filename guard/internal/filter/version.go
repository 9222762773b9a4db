package filter

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// bloomd loses no add, but an operator can put an older filter in its place, seal and all, by restoring a backup.
// Two things keep such a filter from denying rows:
//
//   - The live filter expires unless guards renew it, so a backup that is older than lifetime brings none back.
//   - Each guard remembers the latest version that it has seen, and distrusts an earlier one.
const (
	lifetime   = time.Hour
	renewAfter = time.Minute
	// syncTime is how long an add that a lookup has seen may take to reach the disk.
	syncTime = 500 * time.Millisecond
)

// A version orders the states of the live filter: adds raise its count, and renewals and rebuilds its expiry time.
type version struct {
	expiry int64 // in Unix milliseconds; negative if there is no filter, or it does not expire
	count  int64
}

func (v version) before(other version) bool {
	return cmp.Or(cmp.Compare(v.expiry, other.expiry), cmp.Compare(v.count, other.count)) < 0
}

// askVersion queues the commands that read a filter's version, which the result returns once they have run.
// The count comes first: a rebuild between the two then gives the old count with the new time, which is no step back.
func askVersion(ctx context.Context, pipe redis.Pipeliner, key string) func() version {
	count, expiry := pipe.BFCard(ctx, key), redis.NewIntCmd(ctx, "PEXPIRETIME", key)
	_ = pipe.Process(ctx, expiry) // which only queues it
	return func() version { return version{expiry.Val(), count.Val()} }
}

// versions holds the latest version that is known to be durable. The live filter goes back behind it only by losing adds.
type versions struct {
	mu            sync.Mutex
	durable, seen version
	seenAt        time.Time
}

func (v *versions) latest() version {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.durable
}

// written takes the version that a write has left.
func (v *versions) written(now version) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.raise(now)
}

// read takes the version that a lookup has found. That may count adds which a crash will undo
// before they are acknowledged, so it is taken as durable only if it still holds after syncTime.
func (v *versions) read(now version) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Since(v.seenAt) < syncTime {
		return
	}
	if !now.before(v.seen) {
		v.raise(v.seen)
	}
	v.seen, v.seenAt = now, time.Now()
}

func (v *versions) raise(to version) {
	if v.durable.before(to) {
		v.durable = to
	}
}

// probeLive is probe for the live filter. If that has lost adds, it tells all guards.
func (r *Remote) probeLive(ctx context.Context, items func(*seal) []string, verify bool) (reading, error) {
	latest := r.versions.latest()
	live, err := r.probe(ctx, r.live, items, verify)
	if live.versioned && live.sealed && !live.distrusted && live.version.before(latest) {
		r.logger.Warn("the filter has gone back to an earlier state, as after a restore, and is not used until it is rebuilt")
		live.distrusted = true
		_ = r.Distrust(ctx) // retried by State
	}
	return live, err
}

// setLifetime queues the commands that give a new live filter its expiry time, which is later than
// that of the old one even if the server's clock has gone back.
func (r *Remote) setLifetime(ctx context.Context, pipe redis.Pipeliner) {
	if !r.seal.Load().onBloomd() {
		pipe.Persist(ctx, r.live)
		return
	}
	pipe.PExpire(ctx, r.live, lifetime)
	pipe.Do(ctx, "PEXPIREAT", r.live, r.versions.latest().expiry+1, "GT")
}

// renew puts off the live filter's expiry. If that fails, as on a full disk, the next State tries again.
func (r *Remote) renew(ctx context.Context) {
	r.client.ExpireGT(ctx, r.live, lifetime)
}
