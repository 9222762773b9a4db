package consensus

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/bloomd-io/bloomd/internal/cluster"
)

// A simOutage is the state of a shard whose directories have been lost or put back, until it serves again.
type simOutage struct {
	stopped   bool
	heard     cluster.Heard
	successor *simShard // the empty group at its address
}

func (s *simShard) stopped() bool { return s.outage != nil && s.outage.stopped }

func (s *simShard) serves() bool { return s.outage == nil && !s.committed.Outdated }

func (s *simShard) self() cluster.Shard {
	self, _ := s.committed.Shard(s.id)
	return self
}

func (s *simShard) leader() *simNode {
	if s.stopped() {
		return nil
	}
	return s.simulation.leader()
}

// survivor returns a shard that is never lost and never leaves, so that one remains.
func (c *simCluster) survivor() *simShard { return c.shards[1] }

// A simTask is work that takes many rounds. It runs only while the simulation waits for it.
type simTask struct {
	cluster *simCluster
	yield   func(struct{}) bool
	resume  func() (struct{}, bool)
	ended   bool
}

func (c *simCluster) spawn(run func(*simTask)) *simTask {
	task := &simTask{cluster: c}
	task.resume, _ = iter.Pull(func(yield func(struct{}) bool) { task.yield = yield; run(task) })
	c.tasks = append(c.tasks, task)
	return task
}

func (c *simCluster) runTasks() {
	for _, task := range slices.Clone(c.tasks) {
		_, running := task.resume()
		task.ended = !running
	}
	c.tasks = slices.DeleteFunc(c.tasks, func(task *simTask) bool { return task.ended })
}

// await reports whether something came true within so many rounds.
func (t *simTask) await(rounds int, done func() bool) bool {
	for deadline := t.cluster.now + int64(rounds); t.cluster.now < deadline; t.yield(struct{}{}) {
		if done() {
			return true
		}
	}
	return false
}

func (t *simTask) sleep(most int) {
	t.await(1+t.cluster.random.IntN(most), func() bool { return false })
}

func (t *simTask) mustAwait(what string, done func() bool) {
	if !t.await(10*clusterRounds, done) {
		panic("no end of waiting for " + what)
	}
}

var errSimSilent = errors.New("no answer")

// change runs do on a shard's leader, and waits until that is committed.
func (t *simTask) change(s *simShard, do func(*cluster.Machine) error) error {
	var result error
	asked, done := false, false
	t.await(clusterPatience, func() bool {
		if !asked && !done {
			s.lead(s.leader(), func(m *simMachine) func(bool) {
				result, asked = do(m.Machine), true
				return func(confirmed bool) { done, asked = confirmed, false }
			})
		}
		return done
	})
	if !done {
		return errSimSilent
	}
	return result
}

// ask is a [cluster.Asker]. Now and then a request is long on its way.
func (t *simTask) ask(id cluster.ID, request cluster.Request) (reply cluster.Reply, err error) {
	c := t.cluster
	if t.sleep(3); c.faulty && c.chance(15) {
		t.sleep(400)
	}
	err = t.change(c.shard(id), func(m *cluster.Machine) (err error) {
		reply, err = m.Perform(&request)
		return err
	})
	return reply, err
}

// reclaim is the operator's command. With killed it may stop between any two requests.
func (t *simTask) reclaim(lost []cluster.ID, killed bool) error {
	c := t.cluster
	// Each member polls the others, so any node knows of all.
	var heard cluster.Heard
	for _, s := range c.shards {
		heard.Add(s.committed, s.committed.Map)
	}
	_, taken, err := cluster.Reclaim(func(id cluster.ID, request cluster.Request) (cluster.Reply, error) {
		if killed && c.chance(3*len(c.shards)) {
			c.counts["reclaims killed"]++
			return cluster.Reply{}, errSimSilent
		}
		return t.ask(id, request)
	}, heard.Hints(), lost)
	c.counts["slots reclaimed"] += taken
	return err
}

// vet does for a shard that has started what a node's admission does, with no limit to its wait.
func (t *simTask) vet(s *simShard) {
	c, heard := t.cluster, &s.outage.heard
	t.mustAwait("a shard to hear from all", func() bool {
		for _, other := range heard.Best(s.committed).Members() {
			if other.ID == s.id || c.fault == unvettedCopy {
				continue
			}
			if reply, err := t.ask(other.ID, *s.committed.Poll(s.committed.Map, other.ID)); err == nil {
				heard.AddAnswer(s.committed, reply)
			}
			theirs := c.shard(other.ID).committed
			_, _ = t.ask(s.id, *theirs.Poll(theirs.Map, s.id))
		}
		err := t.change(s, func(m *cluster.Machine) error { return m.Learn(heard.Hints()) })
		return err == nil && (c.fault == unvettedCopy || heard.FromAll(s.committed) && !heard.Supersedes(s.committed))
	})
	if s.outage = nil; s.serves() {
		c.checkOnlyOwner(s, s.served())
	} else {
		c.counts["copies found outdated"]++
	}
}

// copyDisks returns a function that puts the shard back as it is now.
func (s *simShard) copyDisks() (putBack func()) {
	committed := s.committed
	var disks []*simDisk
	for _, disk := range s.disks {
		kept := *disk
		kept.records = slices.Clone(disk.records)
		kept.crash(0)
		disks = append(disks, &kept)
	}
	return func() { s.disks, s.committed, s.leaders, s.restored = disks, committed, map[uint64]ID{}, true }
}

// stop crashes all of a shard's nodes, and returns the keys that may lose items with it.
func (s *simShard) stop() (atRisk []byte) {
	for key := range byte(clusterKeys) {
		if !slices.ContainsFunc(s.cluster.shards, func(other *simShard) bool {
			move := other.committed.Move
			return other != s && other.serves() && other.served().Has(slotOf(key)) && (move == nil || move.Target != s.id || !move.Slots.Has(slotOf(key)))
		}) {
			atRisk = append(atRisk, key)
		}
	}
	for _, n := range s.nodes {
		n.crash()
	}
	s.now, s.outage = s.cluster.now, &simOutage{stopped: true}
	s.calls, s.network, s.late = slices.DeleteFunc(s.calls, (*simCall).advance), nil, nil
	s.settle()
	return atRisk
}

func (s *simShard) startAll() {
	s.outage = new(simOutage)
	for i := range s.nodes {
		s.start(i)
	}
}

// loseShard has one shard lose its directories, or come back from a copy, and then repairs the cluster.
func (t *simTask) loseShard() {
	c := t.cluster
	kind := []string{"restored", "restored", "emptied", "lost"}[c.random.IntN(4)]
	// The victim is a shard at some step of a move, or with phase 0 a key's owner.
	victim, phase := c.owner(slotOf(byte(c.random.IntN(clusterKeys)))), cluster.Phase(c.random.IntN(int(cluster.Received)+1))
	t.await(1000, func() bool {
		i := slices.IndexFunc(c.shards, func(s *simShard) bool {
			return s.serves() && s != c.survivor() && s.committed.Move != nil && s.committed.Move.Phase == phase
		})
		if i >= 0 {
			victim = c.shards[i]
		}
		return i >= 0 || phase == 0 && c.chance(200)
	})
	when, putBack := "at rest", func() {}
	if move := victim.committed.Move; move != nil {
		when = move.Phase.String()
	}
	if kind == "restored" {
		putBack = victim.copyDisks()
		t.sleep([]int{40, 800}[c.random.IntN(2)])
	}
	survivor := c.survivor()
	if victim == survivor || victim.self().Removed {
		t.sleep(50)
		return
	}
	c.counts[kind]++
	c.counts["a loss when "+when]++
	began, atRisk, lost := c.now, victim.stop(), []cluster.ID{victim.id}
	var others []*simTask
	switch kind {
	case "restored":
		putBack()
		victim.startAll()
		lost, others = nil, append(others, c.spawn(func(t *simTask) { t.vet(victim) }))
	case "emptied":
		s := c.addGroup()
		s.change(func(m *cluster.Machine) error {
			return m.Heed(cluster.Shard{ID: s.id}, victim.id, survivor.committed.Map)
		})
		victim.outage.successor = s
	}
	for range c.random.IntN(3) {
		others = append(others, c.spawn(func(t *simTask) { t.sleep(300); _ = t.reclaim(lost, c.chance(2)) }))
	}
	t.sleep(600)
	t.mustAwait("a reclaim", func() bool { return t.reclaim(lost, false) == nil })
	t.mustAwait("other tasks", func() bool { return !slices.ContainsFunc(others, func(task *simTask) bool { return !task.ended }) })

	c.repairing = true
	t.mustAwait("the moves to end", c.atRest)
	if kind == "restored" { // a move to the shard may have been decided since
		t.mustAwait("a second reclaim", func() bool { return t.reclaim(nil, false) == nil })
	}
	if err := c.checkOwners(); err != nil {
		panic(fmt.Errorf("after %s was %s: %w", victim.id, kind, err))
	}
	for _, key := range atRisk {
		victim.history = append(victim.history, porcupine.Operation{Input: simRequest{kind: simLoss, key: key}, Output: simReply{}, Call: began, Return: c.now})
	}
	if c.repairing = false; kind == "lost" && c.chance(2) {
		victim.startAll()
		t.vet(victim)
		c.counts["came back"]++
	}
}

// simLoss is no request: it stands in the history for a time in which a key may have lost items.
const simLoss = simDelete + 1

// lossModel is simModel with items that may or may not be held after a loss, until a reply shows which.
var lossModel = porcupine.Model{
	Partition: simModel.Partition,
	Init:      func() any { return lossState{} },
	Step: func(state, input, output any) (bool, any) {
		s, request, reply := state.(lossState), input.(simRequest), output.(simReply)
		shown := s.unsure & request.items
		switch {
		case request.kind == simLoss:
			return true, lossState{unsure: 1<<simItems - 1}
		case request.kind == simDelete && s.unsure != 0:
			return true, lossState{}
		case request.kind == simLookup:
			s.held |= shown & reply.items
		case request.kind == simAdd:
			s.held |= shown &^ reply.items
		}
		legal, held := simModel.Step(s.held, input, output)
		return legal, lossState{held.(uint16), s.unsure &^ shown}
	},
}

type lossState struct{ held, unsure uint16 }

func TestSimulatedClustersThatLoseShardsHaveOneOwnerOfEachSlot(t *testing.T) {
	all := simulateClusters(t, 30, true)
	wanted := []string{"restored", "emptied", "lost", "came back", "reclaims killed", "copies found outdated"}
	for phase := cluster.Copying; phase <= cluster.Received; phase++ {
		wanted = append(wanted, "a loss when "+phase.String())
	}
	for _, event := range wanted {
		if all["seeds"] >= 30 && all[event] == 0 {
			t.Errorf("no seed has %q", event)
		}
	}
}

func TestTheSimulatedClusterFindsACopyThatServesUnvetted(t *testing.T) {
	for seed := range uint64(100) {
		if _, err := simulateCluster(t, seed, unvettedCopy, true); err != nil && strings.Contains(err.Error(), "two owners") {
			return
		}
	}
	t.Error("it goes unnoticed")
}
