package guard

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"sync"
	"time"
)

const (
	maxFailing = 10_000
	// A key's back-off doubles to at most 1<<maxDoublings times Breaker.Cooldown.
	maxDoublings = 3
)

// A loadID stands for the set of keys that a load reads.
type loadID uint64

// failures holds the loads whose last attempt failed. Each has its own back-off.
type failures struct {
	policy Breaker
	seed   maphash.Seed

	mu    sync.Mutex
	loads map[loadID]failure
}

type failure struct {
	err   error
	count int // in a row
	at    time.Time
}

func newFailures(policy Breaker) *failures {
	return &failures{policy: policy, seed: maphash.MakeSeed(), loads: map[loadID]failure{}}
}

// id returns the id of a load of one key. That of several is the sum of theirs.
func (f *failures) id(name string) loadID { return loadID(maphash.String(f.seed, name)) }

// status reports whether a load failed last time, and returns its error while it is backed off.
func (f *failures) status(id loadID) (failing bool, backedOff error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, failing := f.loads[id]
	if over := last.count - f.policy.Failures; over >= 0 && time.Since(last.at)>>min(over, maxDoublings) < f.policy.Cooldown {
		return true, last.err
	}
	return failing, nil
}

func (f *failures) holds(name string) bool {
	failing, _ := f.status(f.id(name))
	return failing
}

// lastTimeout returns the error of a key's last load if that ran out of time, or else nil.
func (f *failures) lastTimeout(name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.loads[f.id(name)].err; errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrBusy) {
		return err
	}
	return nil
}

func (f *failures) add(id loadID, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if last, known := f.loads[id]; known || len(f.loads) < maxFailing {
		f.loads[id] = failure{err, last.count + 1, time.Now()}
	}
}

func (f *failures) remove(id loadID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.loads, id)
}

func (f *failures) forget(name string) { f.remove(f.id(name)) }

func (f *failures) clear() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.loads)
}

// sweep forgets the loads that nobody has tried for a minute beyond the longest back-off.
func (f *failures) sweep() {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.loads, func(_ loadID, last failure) bool {
		return (time.Since(last.at)-time.Minute)>>maxDoublings > f.policy.Cooldown
	})
}
