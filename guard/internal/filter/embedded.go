package filter

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/scalable"
)

// Embedded is a Filter in this process's memory.
type Embedded struct {
	config Config
	live   atomic.Pointer[generation] // nil until the first build ends; stored under mu

	mu      sync.Mutex
	next    *generation            // the one being built
	writes  map[*[]string]struct{} // the keys of commits in progress
	builtAt time.Time

	history
	shortSince  time.Time // of the first short scan since the last rebuild
	pausedUntil time.Time
}

type generation struct {
	*scalable.Filter
	distrusted atomic.Bool
	forgotten  bool // ForgetRebuilds was called during its build; guarded by Embedded.mu
}

func (f *generation) contains(keys []string) []bool {
	found := make([]bool, len(keys))
	f.ContainsStrings(keys, found)
	return found
}

// NewEmbedded returns a filter that is incomplete until it is rebuilt.
func NewEmbedded(config Config) *Embedded {
	return &Embedded{config: config, writes: map[*[]string]struct{}{}}
}

// MayContain implements Filter.
func (e *Embedded) MayContain(_ context.Context, keys []string) ([]bool, error) {
	live := e.live.Load()
	if live == nil || live.distrusted.Load() {
		return nil, ErrUntrusted
	}
	return live.contains(keys), nil
}

// Add implements Filter.
func (e *Embedded) Add(_ context.Context, keys []string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, f := range e.generations() {
		if _, err := f.AddStrings(keys, nil); err != nil {
			return err
		}
	}
	return nil
}

// generations returns the live filter and the next, if they exist. The caller holds e.mu.
func (e *Embedded) generations() []*generation {
	return slices.DeleteFunc([]*generation{e.live.Load(), e.next}, func(f *generation) bool { return f == nil })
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

// Distrust implements Filter.
func (e *Embedded) Distrust(context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, f := range e.generations() {
		f.distrusted.Store(true)
	}
	return nil
}

// ForgetRebuilds implements Filter.
func (e *Embedded) ForgetRebuilds(context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.history, e.pausedUntil = history{}, time.Time{}
	if e.next != nil {
		e.next.forgotten = true
	}
	return nil
}

// State implements Filter.
func (e *Embedded) State(context.Context) (State, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	live := e.live.Load()
	if live == nil {
		return State{}, nil
	}
	return State{
		Complete: true,
		Trusted:  !live.distrusted.Load(),
		Aged:     e.config.MaxAge > 0 && time.Since(e.builtAt) >= e.config.MaxAge,
		Paused:   time.Now().Before(e.pausedUntil),
	}, nil
}

// Rebuild implements Filter.
func (e *Embedded) Rebuild(ctx context.Context, scan Scan, force bool) error {
	state, err := e.State(ctx)
	if err != nil || !state.Due() && !force {
		return err
	}
	began := time.Now()
	next, err := e.begin()
	if err != nil {
		return err
	}
	count, err := scan(ctx, Draft{
		Add: func(keys []string) error {
			_, err := next.AddStrings(keys, nil)
			return err
		},
		Holds:     func(keys []string) ([]bool, error) { return next.contains(keys), nil },
		LastCount: e.lastCount(),
	})

	e.mu.Lock()
	defer e.mu.Unlock()
	e.next = nil
	now := time.Now()
	if errors.Is(err, ErrShortScan) && e.shortSince.IsZero() {
		e.shortSince = now
	}
	if err != nil {
		return err
	}
	e.live.Store(next)
	e.builtAt, e.shortSince = now, time.Time{}
	if next.forgotten {
		return nil
	}
	e.scanned = count
	if state.needsRepair() {
		if began.Sub(e.pausedUntil) >= repairsLast {
			e.repairs = 0
		}
		e.pausedUntil = now.Add(pauseAfter(e.repairs, now.Sub(began)))
		e.repairs++
	}
	return nil
}

func (e *Embedded) lastCount() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.shortSince.IsZero() && time.Since(e.shortSince) >= ShrinkAfter {
		return 0
	}
	return e.scanned
}

// begin starts the next filter with the keys of the commits in progress.
// Earlier commits are in the scan, and later ones add their own keys.
func (e *Embedded) begin() (*generation, error) {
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
	e.next = &generation{Filter: next}
	return e.next, nil
}
