// Package task runs the guard's goroutines and its calls to things that can
// hang, fail or panic.
package task

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// ErrPanic is wrapped by the error of a function that panicked.
var ErrPanic = errors.New("guard: panic")

// A Group owns goroutines: none is left when Close returns.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.RWMutex // orders Enter against Close
	running sync.WaitGroup

	handoff chan func() // to an idle goroutine
	idle    atomic.Int32
}

// maxIdle is how many goroutines wait to be reused. A new one has to grow its stack,
// which costs a tenth as much as a round trip to Redis.
const maxIdle = 8

// NewGroup returns an empty group.
func NewGroup() *Group {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel, handoff: make(chan func())}
}

// Context is cancelled when Close begins.
func (g *Group) Context() context.Context { return g.ctx }

// Enter makes the calling goroutine a member until Leave, or reports false
// because the group is closed.
func (g *Group) Enter() bool {
	g.closing.RLock()
	defer g.closing.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Add(1)
	return true
}

// Leave undoes Enter.
func (g *Group) Leave() { g.running.Done() }

// Go runs f as a member. Only members may call it, and the owner before Close.
func (g *Group) Go(f func()) {
	select {
	case g.handoff <- f:
	default:
		g.running.Go(func() { g.work(f) })
	}
}

func (g *Group) work(f func()) {
	for ; f != nil; f = g.next() {
		f()
	}
}

// next waits for another function to run, or returns nil if the goroutine is not needed.
func (g *Group) next() (f func()) {
	defer g.idle.Add(-1)
	if g.idle.Add(1) <= maxIdle {
		select {
		case f = <-g.handoff:
		case <-g.ctx.Done():
		}
	}
	return f
}

// Bind returns a copy of ctx that is also cancelled by Close.
func (g *Group) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(g.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Every calls f once per period until Close.
func (g *Group) Every(period time.Duration, f func()) {
	g.Go(func() { Repeat(g.ctx, period, f) })
}

// Close cancels the group's context and waits for its members.
func (g *Group) Close() {
	g.closing.Lock()
	g.cancel()
	g.closing.Unlock()
	g.running.Wait()
}

// Call returns f's result, or an error as soon as ctx ends or the timeout
// passes, even if f ignores its context, as go-redis does by default. A result
// that comes too late goes to abandoned, if that is not nil.
func Call[T any](ctx context.Context, g *Group, timeout time.Duration, f func(context.Context) (T, error), abandoned func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := make(chan result) // unbuffered, so a result is either received or abandoned
	g.Go(func() {
		r := result{err: fmt.Errorf("%w: runtime.Goexit was called", ErrPanic)}
		defer func() {
			select {
			case results <- r:
			case <-ctx.Done():
				if abandoned != nil {
					abandoned(r.value)
				}
			}
		}()
		r.err = Safely(func() (err error) {
			r.value, err = f(ctx)
			return err
		})
	})
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

// Do is Call for a function without a result.
func Do(ctx context.Context, g *Group, timeout time.Duration, f func(context.Context) error) error {
	_, err := Call(ctx, g, timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx) }, nil)
	return err
}

// Allowance returns the timeout for a round trip with many keys: one more timeout for each 1,000.
func Allowance(timeout time.Duration, keys int) time.Duration {
	return timeout + timeout/1000*time.Duration(keys)
}

// Safely turns a panic in f into an error that holds the stack.
func Safely(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v\n%s", ErrPanic, value, debug.Stack())
		}
	}()
	return f()
}

// Repeat calls f once per period until ctx ends.
func Repeat(ctx context.Context, period time.Duration, f func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			f()
		case <-ctx.Done():
			return
		}
	}
}

// Sleep waits for d, or returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
