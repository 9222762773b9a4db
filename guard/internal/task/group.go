// Package task runs the guard's goroutines and its calls to things that can
// hang, fail or panic.
package task

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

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
