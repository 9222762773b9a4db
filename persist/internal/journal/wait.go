package journal

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

// These bound how long a sync is delayed for more writers to join it. That is less than a sync takes.
const (
	maxGatherTime   = 200 * time.Microsecond
	maxGatherRounds = 32
)

// waiters are the callers of Wait. One of them at a time leads, and writes for all.
type waiters struct {
	waiting atomic.Int32 // whose records no write has taken yet, roughly

	mu         sync.Mutex
	leading    bool // guarded by mu
	leaderDone sync.Cond

	// These belong to the leader.
	expected int32 // the writers that were waiting at the last sync, or came during it
	pacer    *disk.Pacer
}

// Wait implements [keyspace.Log].
func (j *Journal) Wait(position keyspace.Position) error {
	lazy, reached := j.lazy.Load(), &j.synced
	if lazy {
		reached = &j.written
	}
	if reached.Load() >= uint64(position) || !j.waiters.lead(reached, uint64(position)) {
		return nil
	}
	defer j.waiters.stopLeading()
	runtime.Gosched() // connections that can run now add their records to this write

	var err error
	if lazy {
		j.waiters.waiting.Store(0)
		err = j.write()
	} else {
		served := j.waiters.gather()
		err = j.Sync()
		j.waiters.expected = served + j.waiters.waiting.Load()
	}
	if reached.Load() >= uint64(position) {
		return nil
	}
	return err
}

// lead waits for the caller's turn to write, and reports false if another's write was enough.
func (w *waiters) lead(reached *atomic.Uint64, position uint64) bool {
	w.waiting.Add(1)
	w.mu.Lock()
	defer w.mu.Unlock()
	for reached.Load() < position {
		if !w.leading {
			w.leading = true
			return true
		}
		w.leaderDone.Wait()
	}
	return false
}

// gather gives the clients of the last sync a moment to come back, and returns how many wait.
// Otherwise they split into halves that take turns, and each write waits for two syncs.
func (w *waiters) gather() int32 {
	deadline := time.Now().Add(maxGatherTime)
	for round := 0; w.waiting.Load() < w.expected && round < maxGatherRounds && time.Now().Before(deadline); round++ {
		w.pacer.Yield()
	}
	return w.waiting.Swap(0)
}

func (w *waiters) stopLeading() {
	w.mu.Lock()
	w.leading = false
	w.mu.Unlock()
	w.leaderDone.Broadcast()
}
