// Package mirror keeps a copy of a bloomd filter in the process, so that a lookup needs no round trip.
//
// Once any client's add is acknowledged, no mirror denies it. A mirror answers by itself only while it
// holds a lease, and the server acknowledges a write only when every mirror with a lease has applied it.
// Without a lease, and on RedisBloom, a lookup asks the server.
//
// The price is paid by the key's writers: one round trip to the slowest mirror, and up
// to 500 ms, once, when a mirror dies or stalls. docs/mirror-protocol.md has the protocol and its assumptions.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/lease"
)

// DefaultMaxBytes is the memory that a copy may take, unless [Options] say otherwise. It holds some 800 million items at 1%.
const DefaultMaxBytes = 1 << 30

var (
	// ErrTooLarge says that the filter takes more than Options.MaxBytes.
	ErrTooLarge = errors.New("mirror: the filter is larger than MaxBytes")
	// ErrNoFilter is in Stats while the key is missing or half loaded.
	ErrNoFilter = errors.New("mirror: the key has no filter to copy")
	// ErrNoLease is in Stats while the mirror is copying, or is too slow or too far from the server.
	ErrNoLease = errors.New("mirror: the server grants no lease")
	// ErrClosed is the error of a lookup after Close.
	ErrClosed = errors.New("mirror: closed")
)

var errWaiting = fmt.Errorf("%w: the mirror is waiting for its reply", ErrNoLease)

// Options configure a Mirror. The zero value works.
type Options struct {
	// MaxBytes limits the copy. A filter that grows past it is dropped, and lookups ask the server. Default: DefaultMaxBytes.
	MaxBytes int64
}

// A Mirror is a copy of the filter at one key. It is safe for concurrent use, and must be closed.
type Mirror struct {
	leased atomic.Pointer[leasedCopy] // nil while there is none; stored under mu

	client   redis.UniversalClient // the caller's, for lookups
	own      redis.UniversalClient // for the copy; set by run
	key      string
	maxBytes int64
	life     context.Context
	cancel   context.CancelFunc
	tried    chan struct{} // closed once the first attempt has a copy or has failed
	firstErr error         // of that attempt
	ended    chan struct{}
	close    func()

	remote, copies atomic.Uint64
	bytes          atomic.Int64

	mu  sync.Mutex
	err error // guarded by mu
}

type leasedCopy struct {
	view  View
	timer lease.Timer
}

// Open is [Options.Open] with the defaults.
func Open(ctx context.Context, client redis.UniversalClient, key string) (*Mirror, error) {
	return Options{}.Open(ctx, client, key)
}

// Open copies the filter at key, and keeps the copy current until Close. ctx bounds only the first copy.
//
// A missing key is no error, nor is a server without mirrors or without room for one: lookups ask the server until there is a copy.
// The copy has a connection of its own, made with the client's address and credentials but without its hooks.
func (o Options) Open(ctx context.Context, client redis.UniversalClient, key string) (*Mirror, error) {
	m, err := o.Start(client, key)
	if err != nil {
		return nil, err
	}
	select {
	case <-m.tried:
		if err = m.firstErr; err == nil || isExpected(err) {
			return m, nil
		}
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	m.close()
	return nil, fmt.Errorf("mirroring %q: %w", key, err)
}

// Start is Open without the wait, for a program that must start while the server is down. [Mirror.Stats] has what goes wrong.
func (o Options) Start(client redis.UniversalClient, key string) (*Mirror, error) {
	if o.MaxBytes < 0 {
		return nil, fmt.Errorf("mirror: MaxBytes is %d, and must not be negative", o.MaxBytes)
	}
	if err := checkClient(client); err != nil {
		return nil, err
	}
	m := &Mirror{client: client, key: key, maxBytes: cmp.Or(o.MaxBytes, DefaultMaxBytes), tried: make(chan struct{}), ended: make(chan struct{})}
	m.life, m.cancel = context.WithCancel(context.Background())
	m.close = sync.OnceFunc(func() {
		m.cancel()
		m.publish(nil, ErrClosed)
		select {
		case <-m.ended:
		case <-time.After(lease.Standard.Hold): // the server does not answer, and no longer waits for this mirror
		}
	})
	go m.run()
	return m, nil
}

// Close ends the mirror and gives up its lease, so that no writer waits for it. It leaves the client open.
func (m *Mirror) Close() error {
	m.close()
	return nil
}

func (m *Mirror) publish(leased *leasedCopy, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life.Err() != nil {
		leased, err = nil, ErrClosed
	}
	m.leased.Store(leased)
	m.err = err
}

// A View answers from the copy. It holds every item whose add was acknowledged before it was taken, so take a new one for each request.
// The zero View rules nothing out.
type View struct {
	filter *stack.Stack
	copy   uint64
}

// View returns the copy if the mirror holds a lease. It never asks the server.
func (m *Mirror) View() (_ View, leased bool) {
	if c := m.leased.Load(); c != nil && c.timer.Lasts(running(), elapsed) {
		return c.view, true
	}
	return View{}, false
}

// Copy returns the number of the view's copy, as Stats.Copies counts them. It changes whenever the key has been given another filter.
func (v View) Copy() uint64 { return v.copy }

// Contains reports whether the filter may hold item.
func (v View) Contains(item []byte) bool { return v.ContainsString(layer.Text(item)) }

// ContainsString is Contains for a string.
func (v View) ContainsString(item string) bool {
	return v.filter == nil || v.filter.ContainsOne(item, 0) // only the server's clock moves a window
}

// Contains reports whether the filter may hold item. Only a lookup that asks the server can fail.
// It is a call like any other of the client, which heeds the deadline of ctx only with ContextTimeoutEnabled.
func (m *Mirror) Contains(ctx context.Context, item []byte) (bool, error) {
	return m.ContainsString(ctx, layer.Text(item))
}

// ContainsString is Contains for a string.
func (m *Mirror) ContainsString(ctx context.Context, item string) (bool, error) {
	if view, leased := m.View(); leased {
		return view.ContainsString(item), nil
	}
	var found [1]bool
	err := ask(ctx, m, []string{item}, found[:])
	return found[0], err
}

// ContainsBatch sets found[i] to whether the filter may hold items[i]. It panics if found is shorter than items.
//
//go:noinline
func (m *Mirror) ContainsBatch(ctx context.Context, items [][]byte, found []bool) error {
	return containsBatch(ctx, m, items, found)
}

// ContainsStrings is ContainsBatch for strings.
//
//go:noinline
func (m *Mirror) ContainsStrings(ctx context.Context, items []string, found []bool) error {
	return containsBatch(ctx, m, items, found)
}

// containsBatch has callers that are not inlined: from another package, the compiler would take its arguments to escape.
func containsBatch[T layer.Item](ctx context.Context, m *Mirror, items []T, found []bool) error {
	found = found[:len(items):len(found)]
	if view, leased := m.View(); leased {
		stack.Contains(view.filter, items, found, 0)
		return nil
	}
	return ask(ctx, m, items, found)
}

// Stats are a mirror's figures. Lookups in the copy are not counted, since cores would contend for the counter.
type Stats struct {
	Leased bool   // lookups are answered in the process
	Bytes  int64  // of the copy
	Copies uint64 // how often the whole filter was copied
	Remote uint64 // items for which the server was asked
	Err    error  // why there is no lease, or what has just failed
}

// Stats returns the present figures.
func (m *Mirror) Stats() Stats {
	_, leased := m.View()
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := Stats{Leased: leased, Bytes: m.bytes.Load(), Copies: m.copies.Load(), Remote: m.remote.Load(), Err: m.err}
	if !leased && m.err == nil {
		stats.Err = errWaiting
	}
	return stats
}
