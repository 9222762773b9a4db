// Package keyspace holds the named filters, their expiry times and the memory
// budget. It is the one place where a server's state changes.
//
// A change is made in memory and handed to the [Log] as a record in one
// critical section, so the log's order is the order of the changes. Records hold
// effects, not commands: see records.go for their format, and snapshot.go for
// that of a stored filter.
//
// Three locks, taken in this order, let lookups run beside nearly everything:
//
//	writers   shared to change one filter's bits; exclusive to change anything else
//	index     shared to read; exclusive, briefly, to change which filter has which name,
//	          to free memory, and for a whole transaction
//	entry.mu  to change a filter's bits or counts, or to read its counts
//
// Whoever takes index exclusively holds writers exclusively. So either of the
// two, shared, keeps names, expiry times and bitmaps in place.
// docs/architecture.md has the order of all locks.
package keyspace

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/lease"
)

// Databases is the number of separate namespaces, as in Redis.
const Databases = 16

// The errors that callers tell apart.
var (
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("item exists")
	ErrLoading  = errors.New("filter is half loaded: send the rest of its chunks, or delete it")
	ErrMemory   = errors.New("the filter would not fit in maxmemory")
	ErrBadData  = dump.ErrBadData
)

// A Position is a place in a Log. It grows with each record.
type Position uint64

// A Log makes records durable.
type Log interface {
	// Claim sets room aside for a record, or refuses its write. No lock is held,
	// so this is where writers wait for a disk that has fallen behind.
	Claim(Claim) error
	// ClaimNow is Claim under locks. It may make room, but waits for no snapshot or other write.
	ClaimNow(Claim) error
	// Unclaim ends claims of so many bytes, once their record is appended or given up.
	Unclaim(bytes int64)
	// Room returns an error unless so many more bytes of bitmap could be stored.
	Room(bytes int64) error
	// Writable is asked before every change, under its locks. An error refuses the change.
	Writable(Purpose) error
	// Append takes a copy of a record, which must survive whole or not at all.
	// It is called under locks, and must not wait for I/O.
	Append(record []byte) Position
	// Tail returns the position of the last record.
	Tail() Position
	// Wait returns when all records up to a position are durable. No lock is held.
	Wait(Position) error
}

// Unlimited gives a [Log] that embeds it room for everything.
type Unlimited struct{}

func (Unlimited) Claim(Claim) error    { return nil }
func (Unlimited) ClaimNow(Claim) error { return nil }
func (Unlimited) Unclaim(int64)        {}
func (Unlimited) Room(int64) error     { return nil }

type noLog struct{ Unlimited }

func (noLog) Writable(Purpose) error { return nil }
func (noLog) Append([]byte) Position { return 0 }
func (noLog) Tail() Position         { return 0 }
func (noLog) Wait(Position) error    { return nil }

// Options configure a Keyspace. The zero value works.
type Options struct {
	MaxMemory int64        // 0 for no limit
	Defaults  stack.Params // for a filter that an add creates; stack.Defaults if zero
	Stored    bool         // track changes, for snapshots
	// LogDefaults makes a change of the defaults part of the stored state, as a
	// group needs. Otherwise it lasts until the process ends, as in Redis.
	LogDefaults bool
	// A simulation sets these, in place of lease.Standard and the monotonic clock.
	Leases     *lease.Terms
	LeaseClock func() time.Duration
}

// A Keyspace is used through its [Session]s, once it has been started.
type Keyspace struct {
	writers sync.RWMutex
	index   sync.RWMutex

	databases       [Databases + 1]database    // guarded by index
	byID            *btree.Map[uint64, *entry] // guarded by writers; nil unless records are being applied
	nextID          uint64                     // guarded by writers; an id that has been logged is never used again
	actor           *Session                   // guarded by index; who is changing it, for the watchers
	transaction     *transaction               // guarded by index; the one under way, or nil
	lastTransaction transaction                // reused by each transaction, so that a small one allocates nothing
	log             Log                        // set by Start
	recording       bool                       // set by Start; changes make records

	following atomic.Bool   // see Follow
	active    atomic.Bool   // see TakeActivity
	expired   atomic.Uint64 // keys, ever
	// underclaimed is the bytes by which transactions have exceeded their claims. They cannot wait for the disk
	// under the locks, so the next one claims that much more. Otherwise they could fill the log faster than snapshots empty it.
	underclaimed atomic.Int64

	defaults defaults
	budget   budget
	changes  changes
	timers   timers
	watchers watchers
	dumps    dumps
	merges   merges
	clock    clock
	census   census
	shard    sharding
	mirrored mirrored
}

// New returns an empty keyspace. Restore and apply what was stored, then Start it.
func New(options Options) *Keyspace {
	k := &Keyspace{log: noLog{}, nextID: 1}
	k.defaults.initial, k.defaults.logged = cmp.Or(options.Defaults, stack.Defaults), options.LogDefaults
	k.budget.limit.Store(options.MaxMemory)
	k.changes.init(options.Stored)
	k.timers.init()
	k.mirrored.init(options)
	return k
}

// Start opens the keyspace to sessions and starts expiry. With a nil log nothing is durable.
func (k *Keyspace) Start(log Log) {
	k.writers.Lock()
	defer k.writers.Unlock()
	if log != nil {
		k.log = log
	}
	k.recording = log != nil || k.changes.tracked
	k.byID = nil
	k.inheritLeases()
	k.dumps.restart(k.nextID, !k.following.Load())
	k.merges.orphans.Store(len(k.databases[stagingDB].entries) > 0)
	k.timers.sweeper.Go(k.sweepOnTime)
}

// Close stops expiry. A last snapshot may follow.
func (k *Keyspace) Close() {
	k.timers.stop()
	k.timers.sweeper.Wait()
}

// Follow says whether another node decides what expires and when windows move.
// While it does, this one answers from what it holds, whatever its clock says.
func (k *Keyspace) Follow(following bool) {
	k.writers.Lock()
	defer k.writers.Unlock()
	k.following.Store(following)
	// What this node knew as a leader is out of date by the time that it leads again.
	k.dumps.restart(k.nextID, !following)
	k.endTransfers()
	k.inheritLeases()
	k.clock.forgetMark()
	k.merges.orphans.Store(!following && len(k.databases[stagingDB].entries) > 0)
	k.timers.wakeup.Wake()
}

// Reset forgets everything, including what is not yet in a snapshot, so that a
// stored state can be restored. A snapshot under way fails.
func (k *Keyspace) Reset() {
	k.lockAll()
	defer k.unlockAll()
	k.changes.abandon()
	k.endTransfers()
	k.dumps.keepingNames(func() { k.flush(allDatabases) })
	k.setShard(nil)
	for n := range k.mirrored.feeds {
		k.setMirrored(n, false)
	}
	k.defaults.changed.Store(nil)
	k.changes.abandon()
}

func (k *Keyspace) lockAll() {
	k.writers.Lock()
	k.index.Lock()
}

func (k *Keyspace) unlockAll() {
	k.index.Unlock()
	k.writers.Unlock()
}

// TakeActivity reports whether a session has ended a batch since the last call. A snapshot paces itself by it.
func (k *Keyspace) TakeActivity() bool { return k.active.Swap(false) }

// SetMaxMemory changes the limit. Filters already past it stay.
func (k *Keyspace) SetMaxMemory(bytes int64) { k.budget.limit.Store(bytes) }

// Stats are a keyspace's figures.
type Stats struct {
	Keys, Expiring    [Databases]int
	Memory, MaxMemory int64
	PeakMemory        int64
	Expired           uint64 // keys, ever
	Freed             uint64 // bytes of filters deleted and layers retired, ever
	Mirrors           MirrorStats
}

// Stats returns the present figures. Inside Atomically, use [Session.Stats].
func (k *Keyspace) Stats() Stats {
	k.index.RLock()
	defer k.index.RUnlock()
	return k.stats()
}

func (k *Keyspace) stats() Stats {
	stats := Stats{
		Memory: k.budget.used.Load(), MaxMemory: k.budget.limit.Load(),
		Expired: k.expired.Load(), Freed: k.budget.freed.Load(), Mirrors: k.mirrored.stats(),
	}
	stats.PeakMemory = max(k.budget.peak.Load(), stats.Memory)
	for i := range Databases {
		stats.Keys[i], stats.Expiring[i] = k.databases[i].len(), k.databases[i].expiring
	}
	return stats
}
