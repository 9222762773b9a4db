package consensus

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/cryptotest"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

const (
	simSteps    = 2500
	simPatience = 600 // steps that a client waits
)

// A plantedFault is a mistake that the simulation has to find.
type plantedFault uint8

const (
	noFault plantedFault = iota
	unsyncedVote
	noReadIndex
	// These are a cluster's.
	uncommittedRelease
	uncommittedReceipt
	frozenTakesWrites
	uncheckedLookup
	unvettedCopy
	// These are those of mirrors.
	unawaitedMirrors
	noMargin
	timedFromReply
	unseenSuspend
	uninheritedLeases
	leftWithLease
)

// A simulation is a group, its network and its clients, all driven by one seed in one goroutine.
type simulation struct {
	random *rand.Rand
	fault  plantedFault
	faulty bool // faults are being injected
	shard  bool // its cluster makes the calls
	now    int64
	depth  int // of steps within steps

	disks   []*simDisk
	nodes   []*simNode
	cutOff  []bool // by node: it reaches only those like it
	network []simPacket
	late    []simPacket
	calls   []*simCall
	mirrors *simMirrors // nil if there are none

	history []porcupine.Operation
	leaders map[uint64]ID // by term
	counts  simCounts
}

// simCounts show that the seeds reach what they are meant to.
type simCounts struct{ answers, followerReads, installs, reloads, terms, changes int }

type simPacket struct {
	message  *pb.Message
	snapshot simSnapshot
	sender   *simNode // of a snapshot
}

func (p simPacket) lost() {
	if p.sender != nil && !p.sender.crashed {
		p.sender.ReportSnapshot(p.message.GetTo(), raft.SnapshotFailure)
	}
}

func (s *simulation) check(err error) {
	if err != nil {
		panic(err)
	}
}

func (s *simulation) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

// simulate runs one seed, and returns what went wrong.
func simulate(t *testing.T, seed uint64, fault plantedFault) (*simulation, error) {
	return simulateWith(t, seed, fault, nil)
}

func simulateWith(t *testing.T, seed uint64, fault plantedFault, mirrors *simMirrors) (s *simulation, err error) {
	if s = newSimulation(t, seed, []int{1, 3, 3, 5}[seed%4], mirrors); mirrors != nil {
		mirrors.groupOf = func(byte) *simulation { return s }
	}
	s.fault, s.faulty = fault, true
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v, at step %d\n%v%s", failure, s.now, s, debug.Stack())
		}
	}()
	for s.now < simSteps {
		s.step()
	}
	return s, s.finish()
}

// newSimulation founds a group, with two more nodes that may join it.
func newSimulation(t *testing.T, seed uint64, size int, mirrors *simMirrors) *simulation {
	cryptotest.SetGlobalRandom(t, seed) // the library draws its election timeouts from there
	s := &simulation{random: rand.New(rand.NewPCG(seed, 0)), leaders: map[uint64]ID{}, mirrors: mirrors}
	var members Members
	for i := range size {
		members = append(members, Member{ID: simID(i), Voter: true})
	}
	s.nodes, s.cutOff = make([]*simNode, size+2), make([]bool, size+2)
	for i := range s.nodes {
		if s.disks = append(s.disks, new(simDisk)); i == 0 {
			s.disks[0].label = Found(members)
		}
		s.start(i)
	}
	s.nodes[0].Campaign()
	return s
}

func (s *simulation) String() (text string) {
	for _, n := range s.nodes {
		if n != nil {
			text += fmt.Sprintf("%v, applied %v, last %d, snapshot %v, members %v\n", n.raw.Status(), n.Applied(), n.last, n.disk.label.Last, n.configuration)
		}
	}
	return text
}

// meanwhile lets a few things happen in the middle of another.
func (s *simulation) meanwhile() {
	if s.depth++; s.depth == 1 && s.faulty {
		for range s.random.IntN(6) {
			s.step()
		}
	}
	s.depth--
}

func (s *simulation) step() {
	if s.now++; !s.shard {
		s.mirrors.step()
	}
	i := s.random.IntN(len(s.nodes))
	n := s.nodes[i]
	switch choice := s.random.IntN(100); {
	case choice < 30:
		for range 1 + len(s.network)/3 {
			s.deliver()
		}
	case choice < 45:
		s.work(n)
	case choice < 60:
		for _, n := range s.nodes {
			s.work(n)
		}
	case choice < 70:
		n.Tick()
	case choice < 73:
		for _, n := range s.nodes {
			n.Tick()
		}
	case choice < 90:
		s.calls = slices.DeleteFunc(s.calls, (*simCall).advance)
	case choice < 95 && s.faulty:
		s.call(n)
	case choice < 96 || n.wantsSnapshot || n.saving != nil:
		n.save()
	case s.faulty && s.chance(3):
		s.disturb(i)
	}
}

func (s *simulation) work(n *simNode) {
	if !s.chance(4) {
		loads := n.machine.loads.Load()
		s.check(errors.Join(n.Apply(), n.failure))
		s.counts.reloads += int(n.machine.loads.Load()-loads) / 2
	}
	if n.state.RaftState == raft.StateLeader {
		if other := cmp.Or(s.leaders[n.term], n.ID); other != n.ID {
			panic(fmt.Sprintf("%s and %s both lead in term %d", other, n.ID, n.term))
		}
		s.leaders[n.term] = n.ID
	}
	if s.mirrors.sweep(n); !s.chance(3) {
		n.Propose(false)
		n.SendRead(n.reads.next)
	}
	n.store()
}

// deliver takes a message off the network, mostly the oldest.
func (s *simulation) deliver() {
	if len(s.network) == 0 {
		return
	}
	i := 0
	if s.faulty && s.chance(5) {
		i = s.random.IntN(len(s.network))
	}
	packet := s.network[i]
	s.network = slices.Delete(s.network, i, i+1)
	from, to := packet.message.GetFrom()-1, packet.message.GetTo()-1
	if s.faulty && s.chance(30) { // it comes again, or only, much later
		s.late = append(s.late, simPacket{proto.CloneOf(packet.message), packet.snapshot, packet.sender})
		if s.chance(2) {
			packet.lost()
			return
		}
	}
	if s.cutOff[from] != s.cutOff[to] || s.faulty && s.chance(40) {
		packet.lost()
		return
	}
	s.nodes[to].receive(packet)
}

func (s *simulation) leader() *simNode {
	for _, i := range s.random.Perm(len(s.nodes)) {
		if s.nodes[i].Leadership().Active() && s.now >= s.nodes[i].ticksFrom {
			return s.nodes[i]
		}
	}
	return nil
}

func (s *simulation) call(n *simNode) {
	request := simRequest{kind: simLookup, key: byte(s.random.IntN(simKeys)), items: 1<<simItems - 1}
	if leader := s.leader(); leader != nil && s.chance(2) {
		n, request.kind, request.items = leader, simAdd, 1<<s.random.IntN(simItems)
		if s.chance(5) {
			request.kind, request.items = simDelete, 0
		} else if s.chance(4) {
			request.items |= uint16(s.random.IntN(1 << simItems))
		}
	}
	if len(s.calls) < 8 && !s.shard {
		s.calls = append(s.calls, &simCall{node: n, request: request, began: s.now})
	}
}

func (s *simulation) restart(n *simNode) {
	n.crash()
	s.start(slices.Index(s.nodes, n))
}

func (s *simulation) disturb(i int) {
	n, leader := s.nodes[i], s.leader()
	switch choice := s.random.IntN(16); {
	case choice < 2:
		s.restart(n)
	case choice < 3 && leader != nil:
		s.restart(leader)
	case choice < 4:
		s.cutOff[i] = true
	case choice < 5 && leader != nil:
		s.cutOff[slices.Index(s.nodes, leader)] = true
	case choice < 7:
		s.heal()
	case choice < 8:
		n.disk.full = true
	case choice < 10:
		// The others' clocks run on while the leader's stands still, as in a pause.
		for range 2 * ElectionTicks {
			for _, n := range s.nodes {
				if n != leader {
					n.Tick()
				}
			}
		}
	case choice < 11:
		s.network, s.late = append(s.network, s.late...), nil
	case leader == nil:
	case choice < 12:
		leader.Transfer(n.ID)
	default:
		s.changeMembers(leader, n.ID)
	}
}

// changeMembers takes a node one step through the life of a member.
func (s *simulation) changeMembers(leader *simNode, id ID) {
	from := leader.Status().Members
	member, known := from.Find(id.Raft())
	to := from.With(Member{ID: id, Voter: known})
	if member.Voter {
		to = from.Without(id)
	}
	if id != leader.ID && leader.ChangeMembers(from, to) == nil {
		s.counts.changes++
	}
}

func (s *simulation) heal() {
	clear(s.cutOff)
	for _, disk := range s.disks {
		disk.full = false
	}
}

func (s *simulation) await(what string, done func() bool) {
	for deadline := s.now + 20*simSteps; !done(); s.step() {
		if s.now > deadline {
			panic("no end of waiting for " + what)
		}
	}
}

// finish ends the faults. The group must then answer on every member, and all must hold the same bits.
func (s *simulation) finish() error {
	s.faulty = false
	s.heal()
	s.mirrors.stop()
	ask := func(choose func() *simNode, request simRequest) {
		s.await("earlier calls", func() bool { return len(s.calls) == 0 })
		before := s.counts.answers
		s.await(fmt.Sprint("an answer to ", request), func() bool {
			if len(s.calls) == 0 && s.counts.answers == before {
				if n := choose(); n != nil {
					s.calls = append(s.calls, &simCall{node: n, request: request, began: s.now})
				}
			}
			return s.counts.answers > before
		})
	}
	ask(s.leader, simRequest{kind: simAdd, items: 1})
	for key := range byte(simKeys) {
		ask(s.leader, simRequest{simLookup, key, 1<<simItems - 1})
	}
	var members []*simNode
	s.await("all members to catch up", func() bool {
		leader := s.leader()
		if members = nil; leader == nil || !leader.Leadership().Idle() {
			return false
		}
		for _, member := range leader.Status().Members {
			members = append(members, s.nodes[member.ID.Raft()-1])
		}
		return !slices.ContainsFunc(members, func(n *simNode) bool { return n.Applied() != Point{leader.term, leader.last} })
	})

	want, err := image(members[0].Keys)
	for _, n := range members[1:] {
		if got, imageErr := image(n.Keys); imageErr != nil || !bytes.Equal(got, want) {
			err = errors.Join(err, fmt.Errorf("the filters of %s differ from those of %s", n.ID, members[0].ID), imageErr)
		}
	}
	if s.counts.terms = len(s.leaders); !porcupine.CheckOperations(simModel, s.history) {
		err = errors.Join(err, errors.New("the history is not linearizable"))
	}
	return err
}

// seedRange returns the first seed and how many to run. BLOOMD_TEST_SEED and BLOOMD_TEST_SEEDS set them.
func seedRange(t *testing.T, short, full uint64) (first, seeds uint64) {
	seeds, err := strconv.ParseUint(cmp.Or(os.Getenv("BLOOMD_TEST_SEEDS"), "0"), 10, 64)
	if err != nil {
		t.Fatalf("BLOOMD_TEST_SEEDS: %v", err)
	}
	if testing.Short() {
		seeds = cmp.Or(seeds, short)
	}
	return testenv.Seeds(t, 0)[0], cmp.Or(seeds, full)
}

func TestSimulatedGroupsAreLinearizableAndEndAlike(t *testing.T) {
	first, seeds := seedRange(t, 50, 1000)
	var all simCounts
	for seed := first; seed < first+seeds; seed++ {
		s, err := simulate(t, seed, noFault)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		c := s.counts
		all = simCounts{all.answers + c.answers, all.followerReads + c.followerReads, all.installs + c.installs, all.reloads + c.reloads, all.terms + c.terms, all.changes + c.changes}
	}
	if t.Logf("%d seeds: %+v", seeds, all); seeds >= 50 && min(all.followerReads, all.installs, all.reloads, all.changes) == 0 {
		t.Error("the seeds miss something that they are meant to reach")
	}
}

func TestASeedAlwaysGivesTheSameRun(t *testing.T) {
	for seed := range uint64(8) {
		first, _ := simulate(t, seed, noFault)
		if second, _ := simulate(t, seed, noFault); first.now != second.now || !slices.Equal(first.history, second.history) {
			t.Errorf("two runs of seed %d differ", seed)
		}
	}
}

func TestTheSimulationFindsPlantedFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs hundreds of seeds")
	}
	for name, fault := range map[string]plantedFault{"a vote that is not synced": unsyncedVote, "a read without ReadIndex": noReadIndex} {
		var err error
		seed := uint64(0)
		for ; err == nil && seed < 1000; seed++ {
			_, err = simulate(t, seed, fault)
		}
		if err == nil || !strings.Contains(err.Error(), "both lead") && !strings.Contains(err.Error(), "not linearizable") {
			t.Errorf("%s goes unnoticed: %v", name, err)
		}
		t.Logf("%s shows at seed %d: %.100v", name, seed-1, err)
	}
}
