package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/wire"
)

const (
	// pollWait is how long the server may wait for a change. A lease is then renewed with more than half of it left.
	pollWait = 100 * time.Millisecond
	// The server sets memory aside for what is asked, so a mirror asks for much only while there is much.
	minChanges, maxChanges = 32 << 10, 4 << 20
	readSize               = 1 << 20

	minPause, maxPause = 5 * time.Millisecond, time.Second
	// longPause follows a refusal that is not likely to pass.
	longPause = 30 * time.Second
)

// run makes one copy after another, until Close.
func (m *Mirror) run() {
	defer close(m.ended)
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
		f.leave(err)
		tried(err)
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
}

// follow returns why the copy has ended. It calls ready each time that it has asked for a lease.
func (f *follower) follow(ready func()) error {
	if err := f.copy(); err != nil {
		return err
	}
	m := f.mirror
	m.copies.Add(1)
	for wait, pause := time.Duration(0), minPause; m.life.Err() == nil; {
		reply, asked, err := f.fetch(wait)
		if err != nil && wait > 0 && !errors.Is(err, errDropped) {
			// The copy and its lease stand. If the server has been replaced, the next one says so.
			m.publish(m.leased.Load(), err)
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
		m.publish(&leasedCopy{f.filter, f.holder.Deadline}, nil)
		ready()
		wait, pause = pollWait, minPause
	}
	return ErrClosed
}

func (f *follower) copy() error {
	m := f.mirror
	reply, err := m.call(m.life, "BF.MIRROR").Slice()
	f.token, f.holder.Position = field[string](reply, 0, &err), uint64(field[int64](reply, 1, &err))
	r := wire.NewReader([]byte(field[string](reply, 2, &err)))
	if err != nil {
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
	for _, state := range description.Layers {
		for offset := uint64(0); offset < state.Bytes && f.filter.Level(state.Number) != nil; offset += readSize {
			size := min(readSize, state.Bytes-offset)
			bits, err := m.call(m.life, "BF.MIRRORREAD", f.token, state.Number, offset, size).Text()
			if err != nil {
				return err
			} else if uint64(len(bits)) > size {
				return errReply
			}
			f.filter.Level(state.Number).Or(readOnly(bits), offset)
			if err := f.catchUp(); err != nil {
				return err
			}
		}
	}
	f.whole = true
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
func (f *follower) fetch(wait time.Duration) (_ lease.Reply, asked lease.Instant, err error) {
	args := []any{f.token, f.holder.Position, f.size, wait.Milliseconds()}
	if f.whole {
		args = append(args, "LEASE")
	}
	asked = now()
	reply, err := f.mirror.call(f.mirror.life, "BF.MIRRORSYNC", args...).Slice()
	granted, changes := field[int64](reply, 0, &err), field[string](reply, 1, &err)
	f.size = min(max(4*len(changes), f.size/2, minChanges), maxChanges)
	return lease.Reply{Lease: time.Duration(granted) * time.Millisecond, Changes: readOnly(changes)}, asked, err
}

// apply runs beside lookups. So it frees nothing: the collector takes a retired layer once the last has left it.
func (f *follower) apply(change []byte) error {
	r := wire.NewReader(change)
	if err := f.filter.Apply(r, &stack.Writer{Budget: f}); err != nil {
		return err
	}
	return r.End()
}

// leave stops the use of the copy, and only then tells the server, whose writers need not wait out the lease.
func (f *follower) leave(cause error) {
	m := f.mirror
	m.publish(nil, cause)
	m.bytes.Store(0)
	if f.filter = nil; f.token != "" {
		ctx, cancel := context.WithTimeout(context.Background(), lease.Standard.Hold)
		defer cancel()
		m.call(ctx, "BF.UNMIRROR", f.token) // if this fails, the lease runs out
	}
}

func (f *follower) Take(bytes int64) error {
	if m := f.mirror; bytes > m.maxBytes-m.bytes.Load() {
		return fmt.Errorf("%w: it takes %d bytes, and the limit is %d", ErrTooLarge, m.bytes.Load()+bytes, m.maxBytes)
	}
	f.Hold(bytes)
	return nil
}

func (f *follower) Give(bytes int64) { f.Hold(-bytes) }
func (f *follower) Hold(bytes int64) { f.mirror.bytes.Add(bytes) }
