package filter

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/scalable"
)

// Embedded is a Filter in this process's memory.
type Embedded struct {
	config Config
	live   atomic.Pointer[scalable.Filter] // nil until the first build ends; stored under mu

	mu      sync.Mutex
	next    *scalable.Filter       // the one being built
	writes  map[*[]string]struct{} // the keys of commits in progress
	builtAt time.Time
}

// NewEmbedded returns a filter that is incomplete until it is rebuilt.
func NewEmbedded(config Config) *Embedded {
	return &Embedded{config: config, writes: map[*[]string]struct{}{}}
}

// MayContain implements Filter.
func (e *Embedded) MayContain(_ context.Context, keys []string) ([]bool, error) {
	live := e.live.Load()
	if live == nil {
		return nil, ErrIncomplete
	}
	found := make([]bool, len(keys))
	live.ContainsStrings(keys, found)
	return found, nil
}

// Add implements Filter.
func (e *Embedded) Add(_ context.Context, keys []string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, f := range []*scalable.Filter{e.live.Load(), e.next} {
		if f == nil {
			continue
		}
		if _, err := f.AddStrings(keys, nil); err != nil {
			return err
		}
	}
	return nil
}

// Cover implements Filter.
func (e *Embedded) Cover(ctx context.Context, keys []string, commit func(context.Context) error) error {
	e.mu.Lock()
	e.writes[&keys] = struct{}{}
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.writes, &keys)
	}()
	if err := e.Add(ctx, keys); err != nil {
		return refused(err)
	}
	return commit(ctx)
}

// State implements Filter.
func (e *Embedded) State(context.Context) (State, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.live.Load() == nil:
		return Incomplete, nil
	case e.config.MaxAge > 0 && time.Since(e.builtAt) >= e.config.MaxAge:
		return Aged, nil
	}
	return Current, nil
}

// Rebuild implements Filter.
func (e *Embedded) Rebuild(ctx context.Context, scan Scan, force bool) error {
	if state, err := e.State(ctx); err != nil || state == Current && !force {
		return err
	}
	next, err := e.begin()
	if err == nil {
		err = scan(ctx, func(keys []string) error {
			_, err := next.AddStrings(keys, nil)
			return err
		})
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.next = nil
	if err == nil {
		e.live.Store(next)
		e.builtAt = time.Now()
	}
	return err
}

// begin starts the next filter with the keys of the commits in progress.
// Earlier commits are in the scan, and later ones add their own keys.
func (e *Embedded) begin() (*scalable.Filter, error) {
	var count uint64
	if live := e.live.Load(); live != nil {
		count = live.Count()
	}
	next, err := scalable.New(scalable.Options{ErrorRate: e.config.ErrorRate, Capacity: e.config.capacityAfter(count)})
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for keys := range e.writes {
		if _, err := next.AddStrings(*keys, nil); err != nil {
			return nil, err
		}
	}
	e.next = next
	return next, nil
}
