package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/wire"
)

const (
	// pollWait is how long the server may wait for a change. A lease is then renewed with more than half of it left.
	pollWait = 100 * time.Millisecond
	// The server sets memory aside for what is asked, so a mirror asks for much only while there is much.
	minChanges, maxChanges = 32 << 10, 4 << 20
	// The parts of a copy grow for as long as each takes less than partTime, so that none times out on a slow link.
	minPart, maxPart = 32 << 10, 1 << 20
	partTime         = replyTimeout / 8
	// syncTimeout is when a mirror takes its server for lost. Its lease is over by then.
	syncTimeout = time.Second

	minPause, maxPause = 5 * time.Millisecond, time.Second
	// longPause follows a refusal that is not likely to pass.
	longPause = 5 * time.Second
)

// run makes one copy after another, until Close.
func (m *Mirror) run() {
	defer close(m.ended)
	m.own = connect(m.life, m.client)
	defer m.own.Close()
	var first sync.Once
	tried := func(err error) {
		first.Do(func() {
			m.firstErr = err
			close(m.tried)
		})
	}
	for pause := minPause; m.life.Err() == nil; pause = min(2*pause, maxPause) {
		f := &follower{mirror: m, size: minChanges}
		began := time.Now()
		err := f.follow(func() { tried(nil) })
		bytes := f.leave(err)
		tried(err)
		if m.life.Err() != nil {
			go collect(bytes) // Close does not wait for it
			return
		}
		collect(bytes)
		if !isExpected(err) {
			m.reroute(m.own, m.client)
		}
		if isUnsupported(err) || errors.Is(err, ErrTooLarge) {
			pause = longPause
		} else if f.whole && time.Since(began) > maxPause {
			pause = minPause
		}
		m.sleep(pause)
	}
}

// sleep is jittered, since all mirrors of a key lose their copies at the same moment.
func (m *Mirror) sleep(about time.Duration) {
	select {
	case <-time.After(about/2 + rand.N(about/2)):
	case <-m.life.Done():
	}
}

// A follower is one copy, from BF.MIRROR to BF.UNMIRROR. It is also the budget of its filter.
type follower struct {
	mirror *Mirror
	token  string
	filter *stack.Stack
	holder lease.Holder
	whole  bool // it has all bits
	size   int  // of the changes to ask for

	roundTrip time.Duration // of the last request that did not wait
	retired   int64         // bytes of layers, in the change that is being applied
	unmirror  func()        // nil until there is a token
}

// follow returns why the copy has ended. It calls ready each time that it has asked for a lease.
func (f *follower) follow(ready func()) error {
	if err := f.copy(); err != nil {
		return err
	}
	m := f.mirror
	view := View{f.filter, m.copies.Add(1)}
	for wait, pause := time.Duration(0), minPause; m.life.Err() == nil; {
		reply, asked, err := f.fetch(wait)
		if err != nil && !errors.Is(err, errDropped) && !isUnsupported(err) && !redis.IsPermissionError(err) {
			// The copy and its lease stand. If the server has been replaced, the next one says so.
			m.publish(m.leased.Load(), err)
			m.reroute(m.own, m.client)
			ready()
			m.sleep(pause)
			pause = min(2*pause, maxPause)
			continue
		}
		if err == nil {
			err = f.holder.Receive(asked, reply, f.apply)
		}
		if err != nil {
			return err
		}
		m.publish(&leasedCopy{view, lease.Timer{Deadline: f.holder.Deadline}}, f.explain(asked))
		ready()
		wait, pause = pollWait, minPause
	}
	return ErrClosed
}

// explain returns why there was no lease at a time, or nil if there was one.
func (f *follower) explain(at time.Duration) error {
	switch prompt := lease.Standard.Prompt; {
	case at < f.holder.Deadline:
		return nil
	case f.roundTrip > prompt:
		return fmt.Errorf("%w: a round trip to the server takes %v, and may take %v", ErrNoLease, f.roundTrip.Round(time.Millisecond), prompt)
	}
	return errLate
}

var errLate = fmt.Errorf("%w: it is catching up, or has of late taken over %v to answer", ErrNoLease, lease.Standard.Prompt)

func (f *follower) copy() error {
	m := f.mirror
	reply, err := m.call(m.life, "BF.MIRROR").Slice()
	if errors.Is(err, errDropped) {
		return ErrNoFilter
	}
	f.token, f.holder.Position = field[string](reply, 0, &err), uint64(field[int64](reply, 1, &err))
	r := wire.NewReader([]byte(field[string](reply, 2, &err)))
	if err != nil {
		return err
	}
	f.expectClose()
	// Without this right the mirror would work until it first had to ask the server.
	if err := m.call(m.life, "BF.MEXISTS", "").Err(); redis.IsPermissionError(err) {
		return err
	}
	description, err := stack.ReadDescription(r, nil)
	if err = cmp.Or(err, r.End()); err != nil {
		return fmt.Errorf("reading the filter's description: %w", err)
	}
	f.filter = new(stack.Stack)
	if err := f.filter.Restore(description, &stack.Writer{Budget: f}); err != nil {
		return err
	}
	// Bits only go from 0 to 1, so parts and changes may come in any order. Later layers come whole as changes.
	buffer := make([]byte, min(description.Bytes(), maxPart))
	for _, state := range description.Layers {
		if err := f.copyLayer(state, buffer); err != nil {
			return err
		}
	}
	f.whole = true
	return nil
}

func (f *follower) copyLayer(state stack.LayerState, buffer []byte) error {
	m := f.mirror
	for offset, part := uint64(0), uint64(minPart); offset < state.Bytes && f.filter.Level(state.Number) != nil; {
		size, began := min(part, state.Bytes-offset), time.Now()
		read := redis.NewZeroCopyStringCmd(m.life, buffer[:size], "BF.MIRRORREAD", m.key, f.token, state.Number, offset, size)
		if err := m.send(m.life, read); err != nil {
			return err
		}
		if offset, part = offset+size, min(2*part, maxPart); time.Since(began) > partTime {
			part = max(size/2&^7, minPart)
		}
		f.filter.Level(state.Number).Or(buffer[:read.Val()], offset-size)
		if err := f.catchUp(); err != nil {
			return err
		}
	}
	return nil
}

// catchUp takes the changes so far, which the server would not keep for the whole of a long copy.
func (f *follower) catchUp() error {
	for {
		size := f.size
		reply, asked, err := f.fetch(0)
		if err == nil {
			err = f.holder.Receive(asked, reply, f.apply)
		}
		if err != nil || len(reply.Changes) < size {
			return err
		}
	}
}

// fetch confirms what has been applied, and asks for more.
func (f *follower) fetch(wait time.Duration) (_ lease.Reply, asked time.Duration, err error) {
	args := []any{f.token, f.holder.Position, f.size, wait.Milliseconds()}
	ctx := f.mirror.life
	if f.whole {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, syncTimeout)
		defer cancel()
		args = append(args, "LEASE")
	}
	asked = elapsed()
	reply, err := f.mirror.call(ctx, "BF.MIRRORSYNC", args...).Slice()
	granted, changes := field[int64](reply, 0, &err), field[string](reply, 1, &err)
	if err == nil && wait == 0 {
		f.roundTrip = elapsed() - asked
	}
	if f.size = min(max(4*len(changes), f.size/2, minChanges), maxChanges); changes == "" {
		f.size = minChanges
	}
	return lease.Reply{Lease: time.Duration(granted) * time.Millisecond, Changes: readOnly(changes)}, asked, err
}

// apply runs beside lookups. So it frees nothing: the collector takes a retired layer once the last has left it.
func (f *follower) apply(change []byte) error {
	r := wire.NewReader(change)
	if err := f.filter.Apply(r, &stack.Writer{Budget: f, Unmarked: true}); errors.Is(err, ErrTooLarge) {
		return errors.Unwrap(err) // which effect it was is of no interest
	} else if err != nil {
		return err
	}
	if f.retired > 0 {
		go collect(f.retired)
		f.retired = 0
	}
	return r.End()
}

// expectClose has Close tell the server at once, which also ends a wait for changes.
func (f *follower) expectClose() {
	m, token := f.mirror, f.token
	tell := sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), lease.Standard.Hold)
		defer cancel()
		m.call(ctx, "BF.UNMIRROR", token) // if this fails, the lease runs out
	})
	stop := context.AfterFunc(m.life, func() {
		m.publish(nil, ErrClosed)
		tell()
	})
	f.unmirror = func() {
		stop()
		tell()
	}
}

// leave stops the use of the copy, and only then tells the server, whose writers need not wait out the lease.
func (f *follower) leave(cause error) (dropped int64) {
	f.mirror.publish(nil, cause)
	dropped = f.mirror.bytes.Swap(0)
	if f.filter = nil; f.unmirror != nil {
		f.unmirror()
	}
	return dropped
}

func (f *follower) Take(bytes int64) error {
	if m := f.mirror; bytes > m.maxBytes-m.bytes.Load() {
		return fmt.Errorf("%w: it takes %d bytes, and the limit is %d", ErrTooLarge, m.bytes.Load()+bytes, m.maxBytes)
	}
	f.Hold(bytes)
	return nil
}

func (f *follower) Give(bytes int64) {
	f.Hold(-bytes)
	f.retired += bytes
}

func (f *follower) Hold(bytes int64) { f.mirror.bytes.Add(bytes) }
