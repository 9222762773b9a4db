package keyspace

import (
	"cmp"
	"math"
	"time"
)

const (
	// sweepBatch is how many filters are dropped between chances for others to take the locks.
	sweepBatch = 256
	// The sweeper looks again at least this often, in case the clock has stepped,
	// and after this long when it could not finish.
	longestSleep = time.Second
	retrySleep   = 100 * time.Millisecond
)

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

// sweepOnTime is the sweeper. It runs from Start until Close.
func (k *Keyspace) sweepOnTime() {
	session, alarm := k.NewSession(), time.NewTimer(0)
	defer alarm.Stop()
	for woken := k.timers.wakeup; ; {
		select {
		case <-k.timers.stopped:
			return
		case <-woken:
		case <-alarm.C:
		}
		session.SweepMirrors()
		// A log that fails reports that itself, and keeps the records for when it works again.
		if finished := session.sweep(); session.Commit() != nil || !finished {
			woken = nil // the work is still due, so wakeups must not cut the pause short
			alarm.Reset(retrySleep)
			continue
		}
		woken = k.timers.wakeup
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

// sweepBatch deletes a batch of expired keys, and moves a batch of windows, in one record.
func (s *Session) sweepBatch() error {
	k, timers := s.k, &s.k.timers
	// The claim is for what is due now. What falls due while it waits is left to the next batch.
	keys := len(timers.due(timers.expiries, s.now(), sweepBatch))
	windows := len(timers.due(timers.windows, k.clock.now(), sweepBatch))
	return s.writeAlone(Claim{int64(keys)*deleteBytes + int64(windows)*retireBytes, Free}, func() error {
		if k.following.Load() {
			return nil
		}
		expired := k.dueHere(timers.expiries, s.now(), keys)
		s.remove(expired...)
		k.expired.Add(uint64(len(expired)))

		err := s.removeOrphans()
		now := k.clock.now()
		if timers.windows.Len() > 0 {
			err = cmp.Or(s.markClock(now), err)
		}
		for _, e := range k.dueHere(timers.windows, now, windows) {
			err = cmp.Or(s.retire(e), err)
		}
		return err
	})
}

// moveWindow is the sweep of one key, for an add that cannot wait for the sweeper to reach it.
func (s *Session) moveWindow(key []byte) error {
	return s.writeAlone(Claim{retireBytes, Keep}, func() error {
		if e := s.find(key); e != nil && e.due() != 0 {
			return s.retire(e)
		}
		return nil
	})
}

// retire drops the generations of a window whose time is over. It is for use inside Atomically.
func (s *Session) retire(e *entry) error {
	defer s.finish(s.alter(e))
	return s.abortIfShort(e.stack.Retire(&s.writer))
}
