package guard

import (
	"context"
	"fmt"
	"hash/maphash"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

// The most callers whose absent keys are counted, that are blocked by the policy, and that are
// blocked in all. They are kept as hashes, so a long name takes no more memory.
const (
	maxWatched   = 50_000
	maxAutomatic = 50_000 // leaves room for Guard.Block
	maxBlocked   = 100_000
)

type callerKey struct{}

// WithCaller returns a context that names who makes a lookup, such as an account or an
// address. A guard can then block that caller: see [Callers] and [Guard.Block].
// Lookups without a name are never blocked.
func WithCaller(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

// Block makes this guard answer a caller's lookups with [ErrBlocked] for the time d.
// It fails only if 100,000 callers are blocked already.
func (g *Guard[K, V]) Block(caller string, d time.Duration) error {
	if !g.callers.block(g.callers.id(caller), d, maxBlocked) {
		return fmt.Errorf("guard: %d callers are blocked already", maxBlocked)
	}
	return nil
}

// Unblock lifts a block, and forgets the caller's absent keys.
func (g *Guard[K, V]) Unblock(caller string) { g.callers.unblock(g.callers.id(caller)) }

// callers counts each caller's absent keys, and holds the blocks.
type callers struct {
	policy Callers
	logger *slog.Logger
	seed   maphash.Seed
	// Eviction favours frequent keys, so a flood of new names does not clear a
	// persistent caller's record.
	absences *otter.Cache[uint64, window]

	count  atomic.Int64 // len(blocks): while it is 0, lookups take no lock
	mu     sync.RWMutex
	blocks map[uint64]time.Time
}

type window struct {
	since time.Time
	count int
}

func newCallers(policy Callers, logger *slog.Logger) *callers {
	return &callers{
		policy: policy, logger: logger, seed: maphash.MakeSeed(),
		absences: otter.Must(&otter.Options[uint64, window]{MaximumSize: maxWatched}),
		blocks:   map[uint64]time.Time{},
	}
}

func (c *callers) id(name string) uint64 { return maphash.String(c.seed, name) }

func callerOf(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return name
}

func (c *callers) isBlocked(ctx context.Context) bool {
	return c.count.Load() > 0 && c.isListed(callerOf(ctx))
}

func (c *callers) isListed(name string) bool {
	if name == "" {
		return false
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	until, listed := c.blocks[c.id(name)]
	return listed && time.Now().Before(until)
}

// countAbsent counts an absent key against the caller.
func (c *callers) countAbsent(ctx context.Context) {
	if c.policy.MaxAbsent == 0 {
		return
	}
	name := callerOf(ctx)
	if name == "" {
		return
	}
	id, now, over := c.id(name), time.Now(), false
	c.absences.Compute(id, func(s window, _ bool) (window, otter.ComputeOp) {
		if now.Sub(s.since) >= c.policy.Window {
			s = window{since: now}
		}
		s.count++
		if over = s.count > c.policy.MaxAbsent; over {
			return s, otter.InvalidateOp
		}
		return s, otter.WriteOp
	})
	if over && !c.isListed(name) && c.block(id, c.policy.BlockFor, maxAutomatic) {
		c.logger.Warn("blocked a caller that keeps asking for absent keys", "caller", fmt.Sprintf("%.100s", name), "for", c.policy.BlockFor)
	}
}

// block reports false, and does nothing, if the caller is new and the list is at its limit, most.
func (c *callers) block(id uint64, d time.Duration, most int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, listed := c.blocks[id]; !listed && len(c.blocks) >= most {
		return false
	}
	c.blocks[id] = time.Now().Add(d)
	c.count.Store(int64(len(c.blocks)))
	return true
}

func (c *callers) unblock(id uint64) {
	c.absences.Invalidate(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.blocks, id)
	c.count.Store(int64(len(c.blocks)))
}

// sweep drops the blocks that have run out.
func (c *callers) sweep() {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.blocks, func(_ uint64, until time.Time) bool { return !now.Before(until) })
	c.count.Store(int64(len(c.blocks)))
}
