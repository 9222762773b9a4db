package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// Slots have no owner if their shard is lost, or was put back from a copy older than their arrival. An operator reclaims them in two rounds:
//
//  1. Each shard that remains logs which are lost. From then on it takes no step of a move with those, so their slots stand still.
//     Together its answers have each slot's latest owner.
//  2. Each logs that it owns its part of the slots: see [heirs].
//
// The parts follow from the answers alone, so a run that is repeated, or two at once, give no slot to two shards.

// lostLead puts a version or an epoch ahead of all that a lost shard may have logged unheard.
const lostLead = 1 << 20

func (m Map) lost(id ID) bool {
	shard, _ := m.Shard(id)
	return shard.Lost
}

// stranded reports whether there is a move whose other side is lost.
func (s *State) stranded() bool {
	return s.Move != nil && (s.lost(s.Move.Source) || s.lost(s.Move.Target))
}

// strandedCopy reports whether this side of such a move has all of its filters, and does not serve them.
func (s *State) strandedCopy() bool {
	return s.stranded() && (s.Move.Phase == Released || s.Move.Phase == Received)
}

// GiveUp is the first round. Hints tell a shard the same.
func (m *Machine) GiveUp(known Map, lost []ID) error {
	for _, id := range lost {
		if shard, found := known.Shard(id); found && !shard.Lost {
			shard.Version, shard.Removed, shard.Lost = shard.Version+lostLead, true, true
			known = known.with(shard)
		}
	}
	return m.Learn(known)
}

// nextStranded ends a move with a lost shard, unless this side has a whole copy of slots that may have no owner. That waits for [Machine.Reclaim].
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

// heirs shares out the slots of lost shards. states are those of all others after the first round, by id, and known is their maps merged.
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
		for at := r.First; at <= r.Last && known.lost(r.Owner); at++ {
			heir := states[0].Self
			if i := slices.IndexFunc(copies, func(s *State) bool { return s.Move.Slots.Has(at) }); i >= 0 {
				heir = copies[i].Self
			}
			parts[heir].Add(at, at)
		}
	}
	return parts
}

// Reclaim is the second round. The shard takes its part, and the slots that the others know it to have been given
// and that it lacks. It returns how many that made. They are empty, unless a move with a lost shard has left a copy here.
func (m *Machine) Reclaim(known Map, part *slot.Set) (taken int, err error) {
	s, err := m.store.State()
	switch {
	case err != nil:
		return 0, err
	case s.self().Removed:
		return 0, errRemoved
	case known.Cluster != s.Cluster || !known.valid():
		return 0, errMalformedMap
	}
	gain := Move{Target: s.Self, Epoch: max(s.Epoch(), known.Epoch()) + lostLead}
	for at := range slot.Count {
		own, latest := s.At(at), known.At(at)
		arriving := s.Move != nil && !s.stranded() && s.Move.Slots.Has(at)
		if (part.Has(at) || latest.Owner == s.Self) && own.Owner != s.Self && own.Epoch <= latest.Epoch && !arriving {
			gain.Slots.Add(at, at)
		}
	}
	copied := s.strandedCopy()
	switch {
	case copied && !known.lost(s.Move.Source) && !known.lost(s.Move.Target): // another run has given that shard up since
		return 0, ErrBusy
	case copied:
		m.endImport()
	case gain.Slots.Empty():
		return 0, nil
	case s.Move != nil || m.store.Keys.Strays() > 0: // they may be parts of filters of these very slots
		return 0, ErrBusy
	}
	next := *s
	next.Map, next.Move = s.after(&gain), nil
	return gain.Slots.Len(), m.log(next, nil)
}

// Reclaim gives up some shards, each named by its id or eight or more of its first characters, and gives an owner
// to each slot that has none. It returns how many those were. All other shards have to answer, and none of those named may.
func (n *Node) Reclaim(names []string) (taken int, err error) {
	s, err := n.freshState()
	if err != nil {
		return 0, err
	}
	lost, err := n.confirmLost(s, names)
	if err != nil {
		return 0, err
	}
	// A first pass changes nothing, so that a shard that is silent is found before any is given up.
	known, _, err := n.gather(s, n.directory.best(s), lost, Request{Op: opPoll})
	if err != nil {
		return 0, err
	}
	known, states, err := n.gather(s, known, lost, Request{Op: opGiveUp, Map: &known, Lost: lost})
	if err != nil {
		return 0, err
	}
	parts, final := heirs(known, states), known
	for _, state := range states {
		reply, err := n.ask(s, state.Self, Request{Op: opReclaim, Map: &known, Slots: parts[state.Self]})
		if err != nil {
			return taken, err
		}
		taken, final = taken+reply.Taken, final.merge(*reply.Map, nil)
	}
	n.announce(final, "")
	return taken, nil
}

func (n *Node) confirmLost(s *State, names []string) (lost []ID, err error) {
	shards := n.directory.best(s).Shards
	for _, name := range names {
		i := slices.IndexFunc(shards, func(shard Shard) bool { return len(name) >= 8 && strings.HasPrefix(string(shard.ID), name) })
		if i < 0 {
			return nil, errNoSuchShard
		}
		id, answers := shards[i].ID, false
		if shards[i].Removed && !shards[i].Lost {
			continue
		}
		_, err := n.seekLeader(n.peersOf(s, id), 2*n.ElectionTimeout, &Request{Op: opPoll, Cluster: s.Cluster, To: id}, func(other Reply) {
			answers = answers || !other.Stranger
		})
		if !shards[i].Lost && (err == nil || answers) {
			return nil, fmt.Errorf("shard %.8s is not lost, since a node of it answers: rebuild the shard from that node, or stop it", id)
		}
		lost = append(lost, id)
	}
	return lost, nil
}

// gather asks each shard but the lost ones, with any that the answers make known. It returns their maps merged, and their states by id.
// first only says whom to ask, since it may not be committed.
func (n *Node) gather(s *State, first Map, lost []ID, request Request) (known Map, states []State, err error) {
	for members := first.Members(); ; members = known.Members() {
		members = append(members, first.Members()...)
		i := slices.IndexFunc(members, func(shard Shard) bool {
			latest, _ := known.Shard(shard.ID)
			return !latest.Removed && !slices.Contains(lost, shard.ID) && !slices.ContainsFunc(states, func(s State) bool { return s.Self == shard.ID })
		})
		if i < 0 {
			break
		}
		reply, err := n.ask(s, members[i].ID, request)
		if err != nil {
			return known, nil, err
		} else if reply.Map == nil || reply.Self != members[i].ID {
			return known, nil, errMalformedMap
		}
		if states = append(states, State{Self: reply.Self, Map: *reply.Map, Move: reply.Move}); len(states) == 1 {
			known = *reply.Map
		}
		known = known.merge(*reply.Map, nil)
	}
	if states = slices.DeleteFunc(states, func(s State) bool { return s.self().Removed }); len(states) == 0 {
		return known, nil, errors.New("no shard would remain")
	}
	slices.SortFunc(states, func(a, b State) int { return cmp.Compare(a.Self, b.Self) })
	return known, states, nil
}
