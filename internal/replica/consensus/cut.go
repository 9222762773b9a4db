package consensus

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// ErrReloaded fails a snapshot of a keyspace that is being loaded, or has been since it began.
var ErrReloaded = errors.New("the keyspace was loaded anew")

// A Cut is a snapshot under way. None may be while a received one is installed.
type Cut struct {
	*keyspace.Snapshot
	r       *Replica
	summary Summary
	loads   uint64
}

// Cut begins a snapshot.
func (r *Replica) Cut() (*Cut, error) {
	m := &r.machine
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.whole.Load() {
		return nil, ErrReloaded
	}
	cut := &Cut{Snapshot: m.keys.Snapshot(), r: r, summary: *m.boundary.Load(), loads: m.loads.Load()}
	cut.summary.Records = uint64(cut.Position)
	return cut, nil
}

// Copied returns a ticket that is [Ticket.Committed] once all that has been copied so far is, or nil if that is so already.
// Call Check after that.
func (c *Cut) Copied() *Ticket {
	if l := c.r.Leadership(); l != nil {
		return &Ticket{leadership: l, seen: l.tail.Load()}
	}
	return nil
}

// Check fails if the keyspace has held records that were never committed.
func (c *Cut) Check() error {
	if c.r.machine.loads.Load() != c.loads {
		return ErrReloaded
	}
	return nil
}

// Label returns the snapshot's label, and where its replay starts. The journal must be synced before it is stored.
func (c *Cut) Label() (Label, uint64) {
	// Where nothing came after the cut, it covers the entries that were on their way too.
	if now := c.r.machine.boundary.Load(); now.Records == c.summary.Records {
		c.summary = *now
	}
	return c.r.Log.labelFor(c.summary)
}

// spareEntries stay in the log before a snapshot, for a member that is just behind when this node comes to lead.
const spareEntries = 256

// Compact follows the storing of a snapshot, and returns the position from which on the journal
// is still needed. Up to spare bytes of the entries that it covers stay, for members that lack them.
// All members are known to have the entries up to shared.
func (r *Replica) Compact(stored Label, shared, spare uint64) (position uint64) {
	// Whoever applies entries or loads the keyspace may still need some that the snapshot covers.
	r.machine.mu.Lock()
	defer r.machine.mu.Unlock()
	keep := max(stored.Last.Index-min(stored.Last.Index, spareEntries), shared)
	if progress := r.Progress(); len(progress) > 0 {
		keep = stored.Last.Index
		for _, member := range progress {
			if needs := max(member.Match, member.PendingSnapshot); needs > 0 && r.Log.reaches(needs, stored.Last.Index, spare) {
				keep = min(keep, needs)
			}
		}
	}
	// The library must not see the log change within one of its steps.
	r.do(func() { position = r.Log.compact(stored, keep, spare) })
	return position
}
