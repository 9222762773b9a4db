package guard

import (
	"sync"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// Stats is a guard's counters since its start, and its present state.
type Stats struct {
	// Each lookup ends in exactly one of these.
	LocalHits  uint64 // a fresh value from this process
	SharedHits uint64 // a fresh value from Redis
	StaleHits  uint64 // an old value, during a refresh or in place of an error
	Loaded     uint64 // a value from a load, which many lookups may share
	Invalid    uint64 // not found: Options.Valid refused the key
	Filtered   uint64 // not found: the filter denied the key
	Absent     uint64 // not found: the loader said so, or its answer was cached
	Blocked    uint64 // ErrBlocked
	Failed     uint64 // any other error

	// HitRate is the share of the lookups of the last ten seconds that were hits
	// of any kind, and AbsentRate the share that were not found.
	HitRate, AbsentRate float64

	Loads              uint64 // calls of the loader or LoadMany
	LoadErrors         uint64 // of these, those that failed
	Shed               uint64 // loads refused with ErrOverloaded
	Refreshes          uint64 // keys loaded in the background
	Unfiltered         uint64 // lookups that skipped the filter, because it was missing, unreachable or not trusted
	Checks             uint64 // keys that the filter denied and that were loaded all the same: see Filter.CheckRate
	FilterMisses       uint64 // of these, the rows that exist and that the filter lacked
	Unshared           uint64 // values that were not stored in Redis, because the codec could not encode them faithfully
	CacheErrors        uint64 // keys that could not be read from Redis or stored there
	InvalidationErrors uint64 // keys whose invalidation failed at first
	Rebuilds           uint64 // of the filter, by this guard
	RebuildErrors      uint64

	PendingInvalidations int // keys whose invalidation is being retried
	LocalEntries         int
	LocalBytes           int64 // an estimate
	HotKeys              int
	BlockedCallers       int
	FilterReady          bool // the filter was trusted and reachable at the last check
	CacheTripped         bool // a circuit breaker on Redis is open
	DatabaseTripped      bool // the circuit breaker on the database is open
}

// Lookups returns the number of keys that were asked for.
func (s Stats) Lookups() uint64 { return s.hits() + s.absences() + s.Loaded + s.Blocked + s.Failed }

func (s Stats) hits() uint64     { return s.LocalHits + s.SharedHits + s.StaleHits }
func (s Stats) absences() uint64 { return s.Invalid + s.Filtered + s.Absent }

// Stats returns the guard's counters and state.
func (g *Guard[K, V]) Stats() Stats {
	s := g.counters.read()
	s.HitRate, s.AbsentRate = g.history.rates(s)
	s.PendingInvalidations = g.pendingInvalidations()
	s.LocalEntries = g.local.values.EstimatedSize() + g.local.absences.EstimatedSize()
	s.LocalBytes = g.local.bytes.Load()
	s.HotKeys = len(g.refresher.hotKeys())
	s.BlockedCallers = int(g.callers.count.Load())
	s.FilterReady = g.filterReady.Load()
	s.CacheTripped = g.shared != nil && g.shared.Tripped()
	s.DatabaseTripped = task.Tripped(g.database.breaker)
	return s
}

// history holds the counters of each of the last seconds, oldest first.
type history struct {
	mu      sync.Mutex
	seconds [10]Stats
}

func (h *history) record(s Stats) {
	h.mu.Lock()
	defer h.mu.Unlock()
	copy(h.seconds[:], h.seconds[1:])
	h.seconds[len(h.seconds)-1] = s
}

func (h *history) rates(now Stats) (hits, absences float64) {
	h.mu.Lock()
	then := h.seconds[0]
	h.mu.Unlock()
	if now.Lookups() <= then.Lookups() {
		return 0, 0
	}
	lookups := float64(now.Lookups() - then.Lookups())
	return float64(now.hits()-then.hits()) / lookups, float64(now.absences()-then.absences()) / lookups
}
