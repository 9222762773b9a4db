package cluster

import (
	"cmp"
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// Slots have no owner if their shard is lost, or was put back from a copy older than their arrival. An operator reclaims them in two rounds:
//
//  1. Each shard that remains logs which shards there are, and which are lost. From then on it takes no step of a move
//     with a lost one, so those slots stand still. Together the answers have each slot's latest owner.
//  2. Each logs that it owns its part of the slots (see [heirs]), unless it has heard of a change of shards meanwhile.
//
// The parts follow from the answers alone, so a run that is repeated, or two at once, give no slot to two shards.

// lostLead puts a version or an epoch ahead of all that a lost shard may have logged without telling the others.
const lostLead = 1 << 20

// stranded reports whether there is a move whose other side is lost.
func (s *State) stranded() bool {
	return s.Move != nil && (s.lost(s.Move.Source) || s.lost(s.Move.Target))
}

// strandedCopy reports whether such a move has left its filters here.
func (s *State) strandedCopy() bool { return s.stranded() && s.Move.complete() }

// givenUp returns the map with some shards lost.
func (m Map) givenUp(lost []ID) Map {
	for _, id := range lost {
		if shard, found := m.Shard(id); found && !shard.Lost {
			shard.Version, shard.Removed, shard.Lost = shard.Version+lostLead, true, true
			m = m.with(shard)
		}
	}
	return m
}

// nextStranded ends a move with a lost shard, unless this side has a whole copy of slots that may have no owner. That waits for a reclaim.
func (m *Machine) nextStranded(s *State) (more bool, err error) {
	switch s.Move.Phase {
	case Copying, Frozen:
		err = m.abandon(s, "the target is lost")
	case Importing:
		err = m.forget(s)
	default:
		return false, nil
	}
	return err == nil, err
}

// heirs shares out the slots of shards that are out of the cluster. states are those of all others after the first round, by id, and known is their maps merged.
// A slot goes to the shard that has the latest copy of it from a move, or else to the first.
func heirs(known Map, states []State) map[ID]*slot.Set {
	var copies []*State
	parts := map[ID]*slot.Set{}
	for i := range states {
		s := &states[i]
		if parts[s.Self] = new(slot.Set); s.strandedCopy() {
			copies = append(copies, s)
		}
	}
	slices.SortStableFunc(copies, func(a, b *State) int {
		return cmp.Or(cmp.Compare(b.Move.Epoch, a.Move.Epoch), cmp.Compare(b.Move.Serial, a.Move.Serial))
	})
	for _, r := range known.Ranges {
		for at := r.First; at <= r.Last && known.removed(r.Owner); at++ {
			heir := states[0].Self
			if i := slices.IndexFunc(copies, func(s *State) bool { return s.Move.Slots.Has(at) }); i >= 0 {
				heir = copies[i].Self
			}
			parts[heir].Add(at, at)
		}
	}
	return parts
}

// reclaim is the second round. The shard takes its part, and the slots that the others know it to have been given
// and that it lacks. It returns how many that made. They are empty, unless a move with a lost shard has left a copy here.
// A shard that is outdated serves its old filters from then on.
func (m *Machine) reclaim(known Map, part *slot.Set) (taken int, err error) {
	s, err := m.store.State()
	switch {
	case err != nil:
		return 0, err
	case s.self().Removed:
		return 0, errRemoved
	case known.Cluster != s.Cluster || !known.valid():
		return 0, errMalformedMap
	case !known.merge(s.Map, nil).sameShards(known): // another run may have seen those, and chosen other heirs
		return 0, ErrBusy
	}
	gain := Move{Target: s.Self, Epoch: max(s.Epoch(), known.Epoch()) + lostLead}
	for at := range slot.Count {
		own, latest := s.At(at), known.At(at)
		arriving := s.Move != nil && !s.stranded() && s.Move.Slots.Has(at)
		if (part.Has(at) || latest.Owner == s.Self) && own.Owner != s.Self && own.Epoch <= latest.Epoch && !arriving {
			gain.Slots.Add(at, at)
		}
	}
	next := *s
	switch {
	case s.strandedCopy():
		m.endImport()
		next.Move = nil
	case gain.Slots.Empty() && !s.Outdated:
		return 0, nil
	case gain.Slots.Empty():
	case s.Move != nil || m.store.Keys.Strays() > 0: // they may be parts of filters of these very slots
		return 0, ErrBusy
	}
	next.Map, next.Outdated = s.after(&gain), false
	return gain.Slots.Len(), m.log(next, nil)
}

// An Asker gets a committed reply from a shard's leader.
type Asker func(ID, Request) (Reply, error)

// Reclaim runs both rounds, and returns the map after them and how many slots got an owner. guess only says whom to ask first.
func Reclaim(ask Asker, guess Map, lost []ID) (final Map, taken int, err error) {
	// This changes nothing, so that a shard that is silent is found before any is given up.
	known, states, err := gather(ask, guess, lost, Request{Op: opPoll})
	for told := (Map{}); err == nil && !told.sameShards(known); {
		told = known.givenUp(lost)
		known, states, err = gather(ask, told, lost, Request{Op: opLearn, Map: new(told)})
	}
	if err != nil {
		return Map{}, 0, err
	}
	parts, final := heirs(known, states), known
	for _, state := range states {
		reply, err := ask(state.Self, Request{Op: opReclaim, Map: &known, Slots: parts[state.Self]})
		if err != nil {
			return Map{}, taken, err
		}
		taken, final = taken+reply.Taken, final.merge(*reply.Map, nil)
	}
	return final, taken, nil
}

// gather asks each shard but the lost ones, with any that the answers make known. It returns their maps merged, and their states by id.
// guess is left out of that, since it may not be committed.
func gather(ask Asker, guess Map, lost []ID, request Request) (known Map, states []State, err error) {
	for {
		shards := slices.Concat(known.Members(), guess.Members())
		i := slices.IndexFunc(shards, func(shard Shard) bool {
			return !known.removed(shard.ID) && !slices.Contains(lost, shard.ID) && !slices.ContainsFunc(states, func(s State) bool { return s.Self == shard.ID })
		})
		if i < 0 {
			break
		}
		reply, err := ask(shards[i].ID, request)
		if err != nil {
			return known, nil, err
		} else if reply.Map == nil || reply.Self != shards[i].ID {
			return known, nil, errMalformedMap
		}
		if states = append(states, State{Self: reply.Self, Map: *reply.Map, Move: reply.Move}); len(states) == 1 {
			known = *reply.Map
		}
		known = known.merge(*reply.Map, nil)
	}
	if states = slices.DeleteFunc(states, func(s State) bool { return known.removed(s.Self) }); len(states) == 0 {
		return known, nil, errors.New("no shard would remain")
	}
	slices.SortFunc(states, func(a, b State) int { return cmp.Compare(a.Self, b.Self) })
	return known, states, nil
}
