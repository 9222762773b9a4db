package keyspace

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// NoSlot is the slot of a request without keys.
const NoSlot = -1

// A Need is what a request asks of its shard.
type Need struct {
	Slot  int
	Write bool
	// Whole says that it may write to any slot and cannot be taken back, as a flush does.
	Whole bool
}

// An Admission says what is to become of a request on a shard.
type Admission uint8

// The admissions.
const (
	Admitted  Admission = iota
	Held                // it has to wait: its slot is changing hands, or an export of it has fallen behind
	Elsewhere           // another shard has its slot
)

var errSlotChanged = errors.New("the key's slot is moving")

func (k *Keyspace) admit(s *Slots, need Need) Admission {
	switch {
	case need.Slot != NoSlot && !s.Served.Has(need.Slot) && !s.Arriving.Has(need.Slot):
		return Elsewhere
	case need.Slot != NoSlot && (!s.Served.Has(need.Slot) || need.Write && s.Frozen.Has(need.Slot)):
		return Held
	case need.Whole && (s.Frozen != slot.Set{} || s.Arriving != slot.Set{} && k.shard.stalled.Load() != s):
		return Held
	}
	return Admitted
}

// A visit is the state of one request from Enter to Leave. Admission takes no lock, so
// the shard's slots may change while the request runs. It is therefore checked twice:
//
//   - A write is checked again once it holds its locks, under which the slots cannot change.
//   - A read is checked again in Leave. Keys are dropped only after their slot has left, so
//     if the slots are unchanged, the read has missed no key.
type visit struct {
	open    bool   // between Enter and Leave
	slots   *Slots // those that admitted it
	need    Need
	locked  bool // it has been checked under the locks
	refused bool // by that check
	added   bool // it has added items, so it must not run again even if a later add of its run is refused
}

// Enter begins a request, and reports whether it has to pass [Session.Admit]. Call [Session.Leave] after it.
func (s *Session) Enter() (clustered bool) {
	s.visit = visit{open: true, slots: s.k.shard.slots.Load()}
	return s.visit.slots != nil
}

// Admit says whether the request that has entered may run.
func (s *Session) Admit(need Need) Admission {
	s.visit.need = need
	admission := s.k.admit(s.visit.slots, need)
	if admission != Admitted || !need.Write {
		return admission
	}
	if behind := s.k.shard.backlogged.Load(); behind != nil && (need.Whole || need.Slot == NoSlot || behind.Has(need.Slot)) {
		// A held write may run once the export has caught up, even if it has fallen behind again since.
		// Otherwise a forwarded write, which tries again only now and then, could starve.
		if s.turn == 0 {
			s.turn = s.k.Openings() + 1
		}
		if s.k.Openings() < s.turn {
			return Held
		}
	}
	s.turn = 0
	return Admitted
}

// Openings counts the times that an export has caught up, and let in the writers that it held.
func (k *Keyspace) Openings() uint64 { return k.shard.openings.Load() }

// Backlog returns the bytes of changes that an export has yet to send.
func (k *Keyspace) Backlog() int64 { return k.shard.backlog.Load() }

// AdmitFlushes lets flushes run although slots are arriving, for when their source has gone silent. They spare those slots.
func (k *Keyspace) AdmitFlushes() {
	if slots := k.shard.slots.Load(); k.shard.stalled.Swap(slots) != slots {
		k.shard.changed.Fire()
	}
}

// Admits says what would become of a request now.
func (k *Keyspace) Admits(need Need) Admission {
	if slots := k.shard.slots.Load(); slots != nil {
		return k.admit(slots, need)
	}
	return Admitted
}

// Stays reports whether the request is still admitted. It needs writers held, as they are inside Atomically.
func (s *Session) Stays() bool {
	v := &s.visit
	if now := s.k.shard.slots.Load(); now != v.slots && v.open {
		// One that entered before there was a cluster has not said what it needs.
		v.refused = v.refused || now != nil && (v.slots == nil || s.k.admit(now, v.need) != Admitted)
		v.slots = now
	}
	v.locked = true
	return !v.refused
}

// Displaced reports whether [Session.Stays] has said no.
func (s *Session) Displaced() bool { return s.visit.refused }

// Leave ends a request. If it returns false, the request has changed nothing, and its replies are void.
func (s *Session) Leave() (stands bool) {
	v := &s.visit
	stands = v.added || !v.refused && (v.locked || v.slots == s.k.shard.slots.Load())
	v.open, v.refused = false, false
	return stands
}
