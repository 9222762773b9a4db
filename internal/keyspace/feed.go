package keyspace

import (
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/lease"
)

// A feed is a [lease.Feed] with its lock, its memory and those who wait for it.
type feed struct {
	all  *mirrored
	name name

	mu        sync.Mutex // guards the rest. It is taken after entry.mu
	state     *lease.Feed
	charged   int64
	discarded bool
	// These are closed to wake mirrors and writers. Each is nil while nobody waits.
	changed, confirmed chan struct{}
}

func listen(signal *chan struct{}) <-chan struct{} {
	if *signal == nil {
		*signal = make(chan struct{})
	}
	return *signal
}

func wake(signal *chan struct{}) {
	if *signal != nil {
		close(*signal)
		*signal = nil
	}
}

// update makes any change but the frequent ones, append and sync, and wakes everybody.
func (f *feed) update(change func(*lease.Feed)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(f.state)
	f.settle()
	wake(&f.changed)
	wake(&f.confirmed)
}

func (f *feed) inherit() { f.update(func(state *lease.Feed) { state.Inherit(f.all.now()) }) }

// discard leaves the leases, for the writers that still wait.
func (f *feed) discard() {
	f.update(func(state *lease.Feed) {
		state.End()
		state.Shrink()
		f.all.charge(-f.charged)
		f.charged, f.discarded = 0, true
	})
}

// settle charges the feed's memory. If that is refused, it drops the mirrors that are furthest behind. It needs mu held.
func (f *feed) settle() {
	for shrunk := false; !f.discarded; shrunk = true {
		bytes := int64(f.state.Memory() + f.state.Len()*mirrorBytes)
		if bytes == f.charged || f.recharge(bytes) || shrunk && f.state.Backlog() == 0 {
			return
		} else if shrunk {
			f.state.Shed(f.state.Backlog() / 2)
			wake(&f.changed)
		}
		f.state.Shrink()
	}
}

// recharge lets a feed grow only if there is room for it twice. It is copied as it grows,
// and one whose mirror has stalled must not take the last of the memory from the others.
func (f *feed) recharge(bytes int64) bool {
	var spare int64
	if bytes > f.charged {
		spare = bytes
	}
	if !f.all.charge(bytes - f.charged + spare) {
		return false
	}
	f.all.charge(-spare)
	f.charged = bytes
	return true
}

// advance needs mu held.
func (f *feed) advance(now time.Duration) {
	if f.state.Advance(now) {
		wake(&f.changed)
	}
}

// append adds a change, unless it is empty, and returns the head.
func (f *feed) append(change []byte) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(change) > 0 {
		f.state.Append(change)
		f.settle()
		f.advance(f.all.now())
	}
	return f.state.Head()
}

func (f *feed) sync(r lease.Request) (granted time.Duration, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.all.now()
	before := f.state.Confirmed(now)
	granted, ok = f.state.Sync(r, now)
	if f.settle(); f.state.Confirmed(now) != before {
		wake(&f.confirmed)
	}
	f.advance(now)
	return granted, ok
}

func (f *feed) reportLapsed(position uint64, since time.Duration) {
	f.mu.Lock()
	clients := f.state.Lapsed(position, since, f.all.now())
	f.mu.Unlock()
	for _, client := range clients {
		f.all.lapsed(int(f.name.db), f.name.key, client)
	}
}

// await returns once left, which it calls under mu, returns 0, and reports whether a timer woke it last.
// Otherwise it sleeps for as long as left says, or until the signal.
func (f *feed) await(signal *chan struct{}, left func(now time.Duration) time.Duration) (timedOut bool) {
	for {
		f.mu.Lock()
		now := f.all.now()
		f.advance(now) // a mirror whose lease ends sends nothing
		sleep := left(now)
		if sleep <= 0 {
			f.mu.Unlock()
			return timedOut
		}
		woken := listen(signal)
		f.mu.Unlock()
		timer := time.NewTimer(sleep)
		select {
		case <-woken:
			timer.Stop()
			timedOut = false
		case <-timer.C:
			timedOut = true
		}
	}
}
