package keyspace

import (
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/lease"
)

// A feed is a [lease.Feed] with its lock, its memory and those who wait for it.
type feed struct {
	all *mirrored

	mu      sync.Mutex // guards the rest. It is taken after entry.mu
	state   *lease.Feed
	charged int64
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

func (f *feed) inherit() { f.update(func(state *lease.Feed) { state.Inherit(uptime()) }) }

// discard leaves the leases, for the writers that still wait.
func (f *feed) discard() {
	f.update((*lease.Feed).End)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all.charge(-f.charged)
	f.charged, f.all = 0, nil
}

// settle charges the feed's memory. If that is refused, it drops the mirrors that are furthest behind. It needs mu held.
func (f *feed) settle() {
	for f.all != nil {
		// The stream is copied as it grows.
		bytes := int64(2*f.state.Backlog() + f.state.Len()*mirrorBytes)
		if bytes == f.charged || f.all.charge(bytes-f.charged) {
			f.charged = bytes
			return
		} else if f.state.Backlog() == 0 {
			return
		}
		f.state.Shed(f.state.Backlog() / 2)
	}
}

// append adds a change, unless it is empty, and returns the head.
func (f *feed) append(change []byte) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(change) > 0 {
		f.state.Append(change)
		f.settle()
		wake(&f.changed)
	}
	return f.state.Head()
}

func (f *feed) sync(r lease.Request) (lease.Reply, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := uptime()
	before := f.state.Confirmed(now)
	reply, ok := f.state.Sync(r, now)
	if f.settle(); f.state.Confirmed(now) != before {
		wake(&f.confirmed)
	}
	return reply, ok
}

// awaitChange returns once there is something to tell a mirror, or after patience.
func (f *feed) awaitChange(r lease.Request, patience time.Duration) {
	for timeout := time.After(patience); ; {
		f.mu.Lock()
		news, changed := f.state.Head() != r.Position || !f.state.Follows(r.Token), listen(&f.changed)
		f.mu.Unlock()
		if news {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		}
	}
}

// awaitRelease returns once a write may be acknowledged: see [lease.Feed.Release].
func (f *feed) awaitRelease(position uint64, since time.Duration) (waited, timedOut bool) {
	for ; ; waited = true {
		f.mu.Lock()
		left, confirmed := f.state.Release(position, since)-uptime(), listen(&f.confirmed)
		f.mu.Unlock()
		if left <= 0 {
			return waited, timedOut
		}
		// A mirror whose lease ends sends nothing, and the others may have confirmed behind it.
		timer := time.NewTimer(min(left, recheckLeases))
		select {
		case <-confirmed:
			timer.Stop()
			timedOut = false
		case <-timer.C:
			timedOut = true
		}
	}
}

const recheckLeases = 10 * time.Millisecond
