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
	// renewDelay lets the other guards see a restored filter before a new guard renews it, which makes its version the latest.
	renewDelay = 5 * time.Second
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
	dueExpiry     int64 // the expiry time that was first found due for renewal at dueAt
	dueAt         time.Time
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

// lower replaces a version that no rebuild can pass.
func (v *versions) lower(from, to version) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.durable == from {
		v.durable, v.seen = to, to
	}
}

// mayRenew reports whether the filter has been due for renewal, with this expiry time, for renewDelay.
func (v *versions) mayRenew(expiry int64) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.dueExpiry != expiry {
		v.dueExpiry, v.dueAt = expiry, time.Now()
	}
	return time.Since(v.dueAt) >= renewDelay
}

// probeLive is probe for the live filter. If that has lost adds, it tells all guards.
func (r *Remote) probeLive(ctx context.Context, items func(*seal) []string, verify bool) (reading, error) {
	latest := r.versions.latest()
	live, err := r.probe(ctx, r.live, items, verify)
	if !live.versioned || !live.sealed || !live.version.before(latest) {
		return live, err
	}
	if !verify {
		if live.distrusted {
			return live, nil
		}
		// A cluster's client may spread a pipeline over nodes, so only a transaction shows one state of the filter.
		return r.probeLive(ctx, items, true)
	}
	if !live.distrusted {
		r.logger.Warn("the filter has gone back to an earlier state, as after a restore, and is not used until it is rebuilt")
		if live.distrusted = true; r.Distrust(ctx) != nil { // retried by State
			return live, nil
		}
	}
	// If the server's clock has gone back, every rebuild by a guard that never saw latest would look like a restore.
	if now := live.version.expiry - live.left.Milliseconds(); latest.expiry > now+lifetime.Milliseconds() {
		r.versions.lower(latest, live.version)
	}
	return live, nil
}

// setLifetime queues the commands that give a new live filter its expiry time, which is later than
// that of the old one even if the server's clock has gone back.
func (r *Remote) setLifetime(ctx context.Context, pipe redis.Pipeliner, old version) {
	if !r.seal.Load().onBloomd() {
		pipe.Persist(ctx, r.live)
		return
	}
	pipe.PExpire(ctx, r.live, lifetime)
	pipe.Do(ctx, "PEXPIREAT", r.live, max(old.expiry, r.versions.latest().expiry)+1, "GT")
}

// renew puts off the live filter's expiry, if that is due. If it fails, as on a full disk, the next State tries again.
func (r *Remote) renew(ctx context.Context, live reading) {
	if live.left >= lifetime-renewAfter || !r.versions.mayRenew(live.version.expiry) {
		return
	}
	if err := r.client.ExpireGT(ctx, r.live, lifetime).Err(); err != nil && ctx.Err() == nil {
		r.renewalWarning.Do(func() { r.logger.Warn("the filter could not be renewed", "error", err, "expires_in", live.left) })
	}
}
