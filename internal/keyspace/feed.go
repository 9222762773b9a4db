package keyspace

import (
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/notify"
)

// A feed is a [lease.Feed] with a lock, a charge for its memory, and signals to wait on.
type feed struct {
	all  *mirrored
	name name

	mu        sync.Mutex // guards the next three. It is taken after entry.mu
	state     *lease.Feed
	charged   int64
	discarded bool

	changed, confirmed notify.Signal // wake mirrors and writers
}

// update makes any change but the frequent ones, append and sync, and wakes everybody.
func (f *feed) update(change func(*lease.Feed)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(f.state)
	f.chargeMemory()
	f.changed.Fire()
	f.confirmed.Fire()
}

func (f *feed) inherit() { f.update(func(state *lease.Feed) { state.Inherit(f.all.now()) }) }

// discard drops the mirrors and frees the memory. It keeps their leases, which writers may still be waiting out.
func (f *feed) discard() {
	f.update(func(state *lease.Feed) {
		state.End()
		state.Shrink()
		f.all.charge(-f.charged)
		f.charged, f.discarded = 0, true
	})
}

// chargeMemory charges the feed's memory. If that is refused, it drops the mirrors that are furthest behind. It needs mu held.
func (f *feed) chargeMemory() {
	for shrunk := false; !f.discarded; shrunk = true {
		bytes := int64(f.state.Memory() + f.state.Len()*mirrorBytes)
		if bytes == f.charged || f.tryCharge(bytes) || shrunk && f.state.Backlog() == 0 {
			return
		} else if shrunk {
			f.state.Shed(f.state.Backlog() / 2)
			f.changed.Fire()
		}
		f.state.Shrink()
	}
}

// tryCharge lets a feed grow only if twice its new size fits. Growing copies the buffer,
// and a feed whose mirror has stalled must leave memory for the other keys' feeds.
func (f *feed) tryCharge(bytes int64) bool {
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
		f.changed.Fire()
	}
}

var packBuffers = sync.Pool{New: func() any { return new([stack.PackBytes]byte) }}

// append adds a change, unless it is empty, and returns the head.
func (f *feed) append(filter *stack.Stack, change []byte, firstOfBatch bool) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if firstOfBatch {
		f.state.Arrive()
	}
	if len(change) > 0 {
		buffer := packBuffers.Get().(*[stack.PackBytes]byte)
		filter.Pack(change, buffer, f.state.Append)
		packBuffers.Put(buffer)
		f.chargeMemory()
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
	if f.chargeMemory(); f.state.Confirmed(now) != before {
		f.confirmed.Fire()
	}
	f.advance(now)
	return granted, ok
}

// sleep releases mu until the signal fires, or most has passed.
func (f *feed) sleep(signal *notify.Signal, most time.Duration) {
	woken := signal.Next()
	f.mu.Unlock()
	defer f.mu.Lock()
	timer := time.NewTimer(most)
	defer timer.Stop()
	select {
	case <-woken:
	case <-timer.C:
	}
}

// awaitRound returns once a mirror's request is due, or after timeout.
func (f *feed) awaitRound(r lease.Request, timeout time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for deadline := f.all.now() + timeout; timeout > 0 && !f.state.Due(r); timeout = deadline - f.all.now() {
		f.sleep(&f.changed, timeout)
	}
}

// awaitRelease reports whether a write may be acknowledged, and waits for that until a deadline: see [lease.Feed.Wait].
func (f *feed) awaitRelease(position uint64, since, deadline time.Duration) (released, waited bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state.Waiting(1)
	defer f.state.Waiting(-1)
	for ; ; waited = true {
		now := f.all.now()
		f.advance(now) // no request arrives when a lease expires, or when a round's wait for writers ends
		left := f.state.Wait(position, since, now)
		if left == 0 || now >= deadline {
			return left == 0, waited || left > 0
		}
		if until := f.state.Gathering(); until != 0 {
			left = min(left, until-now)
		}
		f.sleep(&f.confirmed, min(left, deadline-now))
	}
}

// reportLapsed is for a write that has been released. It returns whether the write waited for a lease to expire, and logs those mirrors.
func (f *feed) reportLapsed(position uint64, since time.Duration) bool {
	f.mu.Lock()
	lapsed, clients := f.state.Lapsed(position, since)
	f.mu.Unlock()
	for _, client := range clients {
		f.all.lapsed(int(f.name.db), f.name.key, client)
	}
	return lapsed
}
