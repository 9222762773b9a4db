package keyspace

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"github.com/tidwall/btree"
)

const (
	// sweepBatch is how many filters are dropped between chances for others to take the locks.
	sweepBatch = 256
	// The sweeper looks again at least this often, in case the clock has stepped,
	// and after this long when it could not finish.
	longestSleep = time.Second
	retrySleep   = 100 * time.Millisecond
)

type timer struct {
	at    int64
	entry *entry
}

type schedule = *btree.BTreeG[timer]

// timers say when keys expire, by the wall clock, and when windows move, by the keyspace's.
// Sessions heed both by themselves; the sweeper frees the memory and logs the fact.
type timers struct {
	mu                sync.Mutex
	expiries, windows schedule // guarded by mu

	sweeper sync.WaitGroup
	woken   chan struct{}
	stopped <-chan struct{}
	stop    context.CancelFunc
}

func (t *timers) init() {
	earlier := func(a, b timer) bool { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.entry.id, b.entry.id)) < 0 }
	t.expiries = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	t.windows = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	running, stop := context.WithCancel(context.Background())
	t.woken, t.stopped, t.stop = make(chan struct{}, 1), running.Done(), stop
}

// move changes an entry's time in a schedule. 0 is no time.
func (t *timers) move(in schedule, e *entry, from, to int64) {
	if from == to {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if from != 0 {
		in.Delete(timer{from, e})
	}
	if to != 0 {
		in.Set(timer{to, e})
		if first, _ := in.Min(); first.entry == e {
			t.wake()
		}
	}
}

func (t *timers) wake() {
	select {
	case t.woken <- struct{}{}:
	default:
	}
}

// due returns at most so many of the entries whose time has come.
func (t *timers) due(in schedule, now int64, most int) (entries []*entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in.Scan(func(next timer) bool {
		if next.at > now || len(entries) == most {
			return false
		}
		entries = append(entries, next.entry)
		return true
	})
	return entries
}

// untilDue returns the milliseconds until the sweeper has work.
func (k *Keyspace) untilDue() int64 {
	if k.merges.orphans.Load() {
		return 0
	}
	t := &k.timers
	t.mu.Lock()
	defer t.mu.Unlock()
	wait := int64(math.MaxInt64)
	if next, ok := t.expiries.Min(); ok {
		wait = next.at - time.Now().UnixMilli()
	}
	if next, ok := t.windows.Min(); ok {
		now := k.clock.now()
		if wait = min(wait, next.at-now); k.clock.stepped(now) {
			return 0
		}
	}
	return wait
}

func (k *Keyspace) sweepOnTime() {
	session, alarm := k.NewSession(), time.NewTimer(0)
	defer alarm.Stop()
	for woken := k.timers.woken; ; {
		select {
		case <-k.timers.stopped:
			return
		case <-woken:
		case <-alarm.C:
		}
		session.SweepMirrors()
		// A log that fails reports that itself, and keeps the records for when it works again.
		if finished := session.sweep(); session.Commit() != nil || !finished {
			woken = nil
			alarm.Reset(retrySleep)
			continue
		}
		woken = k.timers.woken
		alarm.Reset(time.Duration(min(k.untilDue(), longestSleep.Milliseconds())) * time.Millisecond)
	}
}

// Sweep drops expired keys and moves windows now, without waiting for the log.
func (k *Keyspace) Sweep() {
	if k.untilDue() <= 0 {
		k.NewSession().sweep()
	}
}

// sweep reports whether it left nothing that is due.
func (s *Session) sweep() bool {
	for s.k.untilDue() <= 0 {
		if s.k.following.Load() || s.sweepBatch() != nil {
			return false
		}
	}
	return true
}

func (s *Session) sweepBatch() (err error) {
	// What falls due after this count is left to the next batch.
	keys, windows := len(s.k.timers.due(s.k.timers.expiries, s.now(), sweepBatch)), len(s.k.timers.due(s.k.timers.windows, s.k.clock.now(), sweepBatch))
	claim := Claim{int64(keys)*deleteBytes + int64(windows)*retireBytes, Free}
	s.atomically(claim, func() {
		defer s.endWrite(exclusive)
		if err = s.beginWrite(exclusive, claim); err != nil || s.k.following.Load() {
			return
		}
		expired := s.k.dueHere(s.k.timers.expiries, s.now(), keys)
		s.remove(expired...)
		s.k.expired.Add(uint64(len(expired)))

		err = s.removeOrphans()
		now := s.k.clock.now()
		if s.k.timers.windows.Len() > 0 {
			err = cmp.Or(s.markClock(now), err)
		}
		for _, e := range s.k.dueHere(s.k.timers.windows, now, windows) {
			err = cmp.Or(s.retire(e), err)
		}
	})
	return err
}

// moveWindow is the sweep of one key, for an add that cannot wait for the sweeper to reach it.
func (s *Session) moveWindow(key []byte) (err error) {
	claim := Claim{retireBytes, Keep}
	s.atomically(claim, func() {
		defer s.endWrite(exclusive)
		if err = s.beginWrite(exclusive, claim); err != nil {
			return
		}
		if e := s.find(key); e != nil && e.due() != 0 {
			err = s.retire(e)
		}
	})
	return err
}

// retire drops the generations of a window whose time is over. It is for use inside Atomically.
func (s *Session) retire(e *entry) error {
	defer s.finish(s.alter(e))
	return s.abortIfShort(e.stack.Retire(&s.writer))
}
