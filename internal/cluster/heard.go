package cluster

import "slices"

// Heard is what a node has heard from the other shards since it started. Its zero value is nothing.
// Only committed maps get here, so it is fresher than the map in the log, and as true.
type Heard struct {
	hints   Map          // merged from all
	answers map[ID]Reply // the latest of each shard that has answered a poll

	// These follow from hints and the state in cachedFor.
	cachedFor  *State
	best       Map
	supersedes bool
}

// Add takes another shard's map.
func (h *Heard) Add(s *State, other Map) {
	if other.Cluster != s.Cluster || !other.valid() {
		return
	}
	if h.hints.Cluster != s.Cluster {
		h.hints = other
	}
	h.hints, h.cachedFor = h.hints.merge(other, nil), nil
}

// AddAnswer takes a leader's reply to a poll, which has no map if nothing has changed since the last.
func (h *Heard) AddAnswer(s *State, reply Reply) {
	if reply.Map == nil {
		return
	}
	if h.Add(s, *reply.Map); h.answers == nil {
		h.answers = map[ID]Reply{}
	}
	h.answers[reply.Self] = Reply{Map: &Map{Shards: reply.Map.Shards}, Move: reply.Move}
}

// Hints returns what a leader passes to [Machine.Learn].
func (h *Heard) Hints() Map { return h.hints }

// Best returns the most that the node knows of the cluster.
func (h *Heard) Best(s *State) Map {
	if h.cachedFor != s {
		h.cachedFor, h.best = s, s.merge(h.hints, nil)
		self, _ := h.best.Shard(s.Self)
		h.supersedes = self.Lost != s.self().Lost || self.Group != s.self().Group || !s.Outdated && s.olderThan(h.best)
	}
	return h.best
}

// OwnerOf returns a slot's owner by [Heard.Best], and whether that shard has answered a poll.
func (h *Heard) OwnerOf(s *State, at int) (owner ID, answered bool) {
	owner = h.Best(s).At(at).Owner
	_, answered = h.answers[owner]
	return owner, answered
}

// Supersedes reports whether the shard must not serve until its leader has learned the hints.
func (h *Heard) Supersedes(s *State) bool {
	h.Best(s)
	return h.supersedes
}

// Informs reports whether every other shard has answered, and the state has all that they know of its slots.
func (h *Heard) Informs(s *State) bool {
	return !h.Supersedes(s) && h.everyAnswer(s, func(Reply) bool { return true })
}

func (h *Heard) everyAnswer(s *State, counts func(Reply) bool) bool {
	return !slices.ContainsFunc(h.Best(s).Members(), func(shard Shard) bool {
		answer, answered := h.answers[shard.ID]
		return shard.ID != s.Self && (!answered || !counts(answer))
	})
}

// FromAll reports whether every other shard has answered, so that [Heard.Best] has every slot that this shard has ever handed over.
// Two kinds of answers do not count yet:
//
//   - That shard has received slots which this one serves. If this state is an old copy, their release may still be on its way.
//   - It takes a former group for this shard.
func (h *Heard) FromAll(s *State) bool {
	self := s.self()
	return h.everyAnswer(s, func(answer Reply) bool {
		theirs, known := answer.Map.Shard(s.Self)
		former := known && theirs.Group != self.Group && theirs.Version < self.Version
		received := answer.Move != nil && answer.Move.Phase == Received && answer.Move.Slots.Overlaps(s.served())
		return !former && !received
	})
}
