package consensus

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

const (
	clusterShards, clusterKeys = 20, 6
	clusterRounds              = 4000
	clusterPatience            = 300 // rounds that a message waits for its answer
)

// A simCluster is simulated groups that move slots among them. In each round every busy group takes a step.
type simCluster struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	fault  plantedFault
	faulty bool
	now    int64
	// With losses, shards lose their directories: see simloss_test.go. No move begins while one is being repaired.
	losses, repairing bool
	tasks             []*simTask

	shards        []*simShard
	network, late []*simMoveMessage
	mirrors       *simMirrors // nil if there are none
	counts        map[string]int
}

func (c *simCluster) chance(oneIn int) bool { return c.random.IntN(oneIn) == 0 }

func (c *simCluster) any() *simShard { return c.shards[c.random.IntN(len(c.shards))] }

func (c *simCluster) shard(id cluster.ID) *simShard {
	return c.shards[slices.IndexFunc(c.shards, func(s *simShard) bool { return s.id == id })]
}

func slotOf(key byte) int { return slot.Of(string([]byte{key})) }

// owner returns a shard that was last known to have a slot, or to have released it.
func (c *simCluster) owner(at int) *simShard {
	latest := slices.MaxFunc(c.shards, func(a, b *simShard) int { return cmp.Compare(a.committed.At(at).Epoch, b.committed.At(at).Epoch) })
	return c.shard(latest.committed.At(at).Owner)
}

func simulateCluster(t *testing.T, seed uint64, fault plantedFault, losses bool) (*simCluster, error) {
	c := &simCluster{t: t, seed: seed, fault: fault, losses: losses}
	return c, c.simulate()
}

func simulateClusterWith(t *testing.T, seed uint64, fault plantedFault, mirrors *simMirrors) (*simCluster, error) {
	c := &simCluster{t: t, seed: seed, fault: fault, mirrors: mirrors}
	mirrors.groupOf = func(key byte) *simulation { return c.owner(slotOf(key)).simulation }
	return c, c.simulate()
}

func (c *simCluster) simulate() (err error) {
	seed, losses := c.seed, c.losses
	c.random, c.counts = rand.New(rand.NewPCG(seed, 1)), map[string]int{}
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v, in round %d\n%s", failure, c.now, debug.Stack())
		}
	}()
	size := clusterShards
	if losses && seed%10 != 0 { // among a few, more moves meet a loss
		size = 3 + int(seed%3)
	}
	for i := range size {
		if s := c.addGroup(); i == 0 {
			s.change(func(m *cluster.Machine) error { return m.Found(cluster.Shard{ID: s.id}) })
		} else {
			s.change(func(m *cluster.Machine) error { return m.Join(cluster.Shard{ID: s.id}, c.shards[i-1].committed.Map) })
		}
	}
	for _, s := range c.shards {
		s.change(func(m *cluster.Machine) error { return m.Learn(c.shards[size-1].committed.Map) })
	}
	for c.faulty = true; c.now < clusterRounds || losses && c.now < 2*clusterRounds; c.round() {
		if losses && len(c.tasks) == 0 {
			c.spawn((*simTask).loseShard)
		}
	}
	return c.finish()
}

func (c *simCluster) addGroup() *simShard {
	i := len(c.shards)
	group := newSimulation(c.t, c.seed*clusterShards+uint64(i), []int{3, 1, 3, 3, 5}[i%5], c.mirrors)
	group.shard, group.fault = true, c.fault
	s := &simShard{simulation: group, id: cluster.ID(fmt.Sprintf("%02d", i)), cluster: c, machines: make([]*simMachine, len(group.nodes))}
	c.shards = append(c.shards, s)
	return s
}

func (c *simCluster) round() {
	c.now++
	c.mirrors.step()
	c.runTasks()
	for _, s := range c.shards {
		if s.stopped() {
			continue
		}
		if s.faulty && c.now > s.faultsEnd {
			s.faulty = false
			s.heal()
		}
		if s.busy() || c.chance(20) {
			s.now = c.now
			s.step()
			s.settle()
			s.drive(s.leader())
		}
	}
	if len(c.network) > 0 {
		i := c.random.IntN(len(c.network))
		packet := c.network[i]
		if c.network = slices.Delete(c.network, i, i+1); c.faulty && c.chance(4) { // it comes again, much later
			c.late = append(c.late, packet)
		}
		if !c.faulty || !c.chance(150) {
			c.deliver(packet)
		}
	}
	switch from, to := c.any(), c.any(); {
	case c.chance(25):
		to.lead(to.leader(), func(m *simMachine) func(bool) { _ = m.Learn(from.committed.Map); return nil })
	case !c.faulty:
	case c.chance(3):
		c.call(byte(c.random.IntN(clusterKeys)))
	case c.chance(15) && !c.repairing:
		c.operate(from, to)
	case c.chance(10) && len(c.late) > 0:
		c.network = append(c.network, c.late[c.random.IntN(len(c.late))])
	case c.chance(100):
		c.startFaults(from)
	}
}

func (c *simCluster) startFaults(s *simShard) {
	s.faulty, s.faultsEnd = true, c.now+c.random.Int64N(200)
}

// call sends a request to a node of a key's owner, of the other side of its move, or of any shard.
func (c *simCluster) call(key byte) {
	s := c.owner(slotOf(key))
	if move := s.committed.Move; move != nil && c.chance(3) {
		s = c.shard([]cluster.ID{move.Source, move.Target}[c.random.IntN(2)])
	} else if c.chance(20) {
		s = c.any()
	}
	n, request := s.nodes[c.random.IntN(len(s.nodes)-2)], simRequest{simLookup, key, 1<<simItems - 1}
	if leader := s.leader(); leader != nil && c.chance(2) {
		if n, request.kind, request.items = leader, simAdd, 1<<c.random.IntN(simItems); c.chance(8) {
			request.kind, request.items = simDelete, 0
		}
	}
	if len(s.calls) < 4 && s.serves() {
		s.calls = append(s.calls, &simCall{node: n, request: request, began: c.now})
	}
}

// operate does what an operator might, and overlooks a refusal.
func (c *simCluster) operate(from, to *simShard) {
	at := slotOf(byte(c.random.IntN(clusterKeys)))
	if !c.chance(5) {
		from = c.owner(at)
	}
	from.lead(from.leader(), func(m *simMachine) func(bool) {
		switch slots := new(slot.Set); {
		case c.chance(20):
			_ = m.Cancel("")
		case from.committed.Ranges[0].Owner != from.id && from != c.survivor() && c.chance(8):
			_ = m.Leave()
		case len(from.committed.RangesOf(from.id)) == 0:
			_ = m.Join(cluster.Shard{ID: from.id}, to.committed.Map)
		case c.losses && !c.knownToAll(to):
			for _, s := range c.shards {
				if s != from {
					s.lead(s.leader(), func(m *simMachine) func(bool) { _ = m.Learn(to.committed.Map); return nil })
				}
			}
		default:
			slots.Add(max(at-c.random.IntN(2), 0), min(at+c.random.IntN(2), slot.Count-1))
			_ = m.Start(slots, to.id)
		}
		return nil
	})
}

// knownToAll reports whether add-shard has told every member of a shard. If only one knows of it, the loss of that one hides it.
func (c *simCluster) knownToAll(shard *simShard) bool {
	return !shard.self().Removed && !slices.ContainsFunc(c.shards, func(s *simShard) bool {
		known, _ := s.committed.Shard(shard.id)
		return !s.stopped() && !s.self().Removed && known.Version < shard.self().Version
	})
}

func (c *simCluster) checkOnlyOwner(s *simShard, slots *slot.Set) {
	for _, other := range c.shards {
		if other != s && other.serves() && slots.Overlaps(other.served()) {
			panic(fmt.Sprintf("two owners: %s takes slots that %s has not released", s.id, other.id))
		}
	}
}

// changed checks a leader's step, and may inject a fault just then.
func (c *simCluster) changed(s *simShard, n *simNode, before, after *cluster.State) {
	gained := after.SlotsOf(s.id).Without(before.SlotsOf(s.id))
	switch self, _ := after.Shard(s.id); {
	case after.Outdated && !s.restored:
		panic(fmt.Sprint(s.id, " takes itself for an old copy"))
	case s.outage != nil || after.Outdated || self.Lost: // it serves nothing
		return
	case before.Outdated:
		c.checkOnlyOwner(s, after.SlotsOf(s.id))
	case !gained.Empty():
		c.checkOnlyOwner(s, gained)
	}
	var step string
	move := cmp.Or(after.Move, before.Move)
	switch {
	case move == nil:
		return
	case !gained.Empty():
		step = "owned"
	case after.Move != nil && (before.Move == nil || *before.Move != *after.Move):
		step = after.Move.Phase.String()
	case after.Move == nil && before.Move != nil && before.Move.Phase != cluster.Released:
		step = "abandoned"
	default:
		return
	}
	if c.counts[step]++; !c.faulty || !c.chance(5) {
		return
	}
	c.counts["a fault when "+step]++
	victim := c.shard([]cluster.ID{move.Source, move.Target, s.id}[c.random.IntN(3)])
	if victim.stopped() {
		return
	} else if victim != s {
		n = victim.leader()
	}
	if c.startFaults(victim); n != nil && c.chance(2) {
		victim.restart(n)
	} else if n != nil {
		victim.cutOff[slices.Index(victim.nodes, n)] = true
	}
}

// atRest reports whether no shard that runs has a move, keys to drop, or a change that is not committed.
func (c *simCluster) atRest() bool {
	return !slices.ContainsFunc(c.shards, func(s *simShard) bool {
		if s.stopped() || s.self().Lost {
			return false
		}
		leader := s.leader()
		if s.committed.Move != nil || leader == nil || leader.Keys.Strays() > 0 {
			return true
		}
		state, _ := (&cluster.Store{Keys: leader.Keys}).State()
		return state.Revision != s.committed.Revision
	})
}

func (c *simCluster) checkOwners() error {
	owned, count := new(slot.Set), 0
	for _, s := range c.shards {
		if s.serves() {
			owned, count = owned.With(s.served()), count+s.served().Len()
		}
	}
	if owned.Len() != slot.Count || count != slot.Count {
		return fmt.Errorf("not one owner each: %d slots have an owner, and the shards own %d", owned.Len(), count)
	}
	return nil
}

// finish ends the faults. Every move must then end, and leave each slot with one owner that has all its items.
func (c *simCluster) finish() error {
	c.faulty = false
	c.mirrors.stop()
	await := func(what string, done func() bool) {
		for deadline := c.now + 20*clusterRounds; !done(); c.round() {
			if c.now > deadline {
				panic("no end of waiting for " + what)
			}
		}
	}
	await("the moves to end", func() bool {
		return len(c.network)+len(c.tasks) == 0 && c.atRest() && !slices.ContainsFunc(c.shards, func(s *simShard) bool { return !s.stopped() && s.busy() })
	})
	if err := c.checkOwners(); err != nil {
		return err
	}
	for key := range byte(clusterKeys) {
		s := c.owner(slotOf(key))
		before := s.counts.answers
		await("a lookup", func() bool {
			if leader := s.leader(); len(s.calls) == 0 && leader != nil && s.counts.answers == before {
				s.calls = append(s.calls, &simCall{node: leader, request: simRequest{simLookup, key, 1<<simItems - 1}, began: c.now})
			}
			return s.counts.answers > before
		})
	}
	var history []porcupine.Operation
	for _, s := range c.shards {
		history = append(history, s.history...)
		c.counts["answers"] += s.counts.answers
		c.counts["lookups on followers"] += s.counts.followerReads
		c.counts["snapshots installed"] += s.counts.installs
	}
	if !porcupine.CheckOperations(lossModel, history) {
		return errors.New("the history is not linearizable")
	}
	return nil
}

// simulateClusters runs so many seeds, unless the environment names others, and returns the sums of their counts.
func simulateClusters(t *testing.T, usual uint64, losses bool) map[string]int {
	first, seeds := seedRange(t, 3, usual)
	all := map[string]int{"seeds": int(seeds)}
	for seed := first; seed < first+seeds; seed++ {
		c, err := simulateCluster(t, seed, noFault, losses)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for name, count := range c.counts {
			all[name] += count
		}
	}
	t.Log(all)
	return all
}

func TestSimulatedClustersLoseNothingAndEndTheirMoves(t *testing.T) {
	all := simulateClusters(t, 30, false)
	for _, step := range []string{"copying", "importing", "frozen", "received", "released", "owned", "abandoned"} {
		if all["seeds"] >= 30 && all["a fault when "+step] == 0 {
			t.Errorf("no fault struck a move that was %s", step)
		}
	}
}

func TestASeedAlwaysGivesTheSameCluster(t *testing.T) {
	first, _ := simulateCluster(t, 1, noFault, true)
	if second, _ := simulateCluster(t, 1, noFault, true); first.now != second.now || !maps.Equal(first.counts, second.counts) {
		t.Errorf("two runs differ: %v and %v", first.counts, second.counts)
	}
}

func TestTheSimulatedClusterFindsPlantedFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs dozens of seeds")
	}
	for name, planted := range map[string]struct {
		fault   plantedFault
		symptom string
	}{
		"a release that is told before it is committed": {uncommittedRelease, "two owners"},
		"a receipt that is told before it is committed": {uncommittedReceipt, "not one owner each"},
		"a frozen slot that takes writes":               {frozenTakesWrites, "not linearizable"},
		"a lookup whose slot is not checked":            {uncheckedLookup, "not linearizable"},
	} {
		var err error
		seed := uint64(0)
		for ; (err == nil || !strings.Contains(err.Error(), planted.symptom)) && seed < 200; seed++ {
			_, err = simulateCluster(t, seed, planted.fault, false)
		}
		if err == nil || !strings.Contains(err.Error(), planted.symptom) {
			t.Errorf("%s goes unnoticed: %v", name, err)
		}
		t.Logf("%s shows at seed %d: %.70v", name, seed-1, err)
	}
}
