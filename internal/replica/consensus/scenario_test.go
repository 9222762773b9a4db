package consensus

import (
	"errors"
	"testing"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// settle delivers all messages and does all work, with no tick and no snapshot.
func (s *simulation) settle() {
	for range 100 {
		for len(s.network) > 0 {
			s.deliver()
		}
		for _, n := range s.nodes {
			s.work(n)
		}
	}
}

// steadyGroup returns a group whose first node leads, with all members in step.
func steadyGroup(t *testing.T, size int) (s *simulation, leader *simNode) {
	s = newSimulation(t, 1, size, nil)
	s.settle()
	leader = s.nodes[0]
	for range 2 {
		leader.Tick()
		s.settle()
	}
	if !leader.Leadership().Active() || s.nodes[size-1].Applied() != leader.Applied() {
		t.Fatalf("the group has not formed:\n%v", s)
	}
	return s, leader
}

func (n *simNode) add(item int) {
	call := &simCall{node: n, request: simRequest{kind: simAdd, key: byte(item % simKeys), items: 1 << (item / simKeys)}}
	n.RunAsLeader(&call.ticket, call.run)
	call.ticket.Close()
	n.sim.settle()
}

func TestANodeThatRestartsRemembersThatAMemberWasRemoved(t *testing.T) {
	s, leader := steadyGroup(t, 2)
	members := leader.Status().Members
	s.check(leader.ChangeMembers(members, members.Without(simID(1))))
	s.settle()
	s.cutOff[1] = true
	s.restart(leader)
	s.nodes[0].Tick()
	if s.settle(); !s.nodes[0].Leadership().Active() {
		t.Errorf("the only member does not lead at once:\n%v", s)
	}
}

func TestAMemberThatIsBeingRemovedGetsNoLaterEntry(t *testing.T) {
	s, leader := steadyGroup(t, 2)
	members, removed := leader.Status().Members, s.nodes[1]
	s.check(leader.ChangeMembers(members, members.Without(removed.ID)))
	change := leader.last
	call := &simCall{node: leader, request: simRequest{kind: simAdd, items: 1}}
	leader.RunAsLeader(&call.ticket, func() {
		for range 4 { // enough to fill an entry, which waits for no other
			call.request.items <<= 1
			call.run()
		}
	})
	s.settle()
	if removed.last != change || call.ticket.Committed() != Confirmed {
		t.Errorf("the change is entry %d, and the adds have outcome %d:\n%v", change, call.ticket.Committed(), s)
	}
}

func TestOneOfTwoVotersGetsNoFirstEntryThatItsLeaderCouldLose(t *testing.T) {
	s, leader := steadyGroup(t, 2)
	next, last := s.nodes[1], leader.last
	leader.Transfer(next.ID)
	for range 100 {
		for len(s.network) > 0 {
			s.deliver()
		}
		if s.work(leader); next.state.RaftState != raft.StateLeader {
			s.work(next)
		}
	}
	if next.last != last+1 || leader.last != last {
		t.Fatalf("while the new leader's disk stands still:\n%v", s)
	}
	s.settle()
	next.Tick()
	if s.settle(); !next.Leadership().Active() {
		t.Errorf("the new leader does not go on:\n%v", s)
	}
}

func TestAMemberThatComesBackVotesOnlyOnceItHasTheEntryThatAddedIt(t *testing.T) {
	s, leader := steadyGroup(t, 2)
	both := leader.Status().Members
	alone := both.Without(simID(1))
	learning := alone.With(Member{ID: simID(1)})
	s.check(leader.ChangeMembers(both, alone))
	s.settle()
	s.cutOff[1] = true
	s.check(leader.ChangeMembers(alone, learning))
	if s.settle(); !errors.Is(leader.ChangeMembers(learning, both), ErrNotNow) {
		t.Fatalf("it was given a vote:\n%v", s)
	}
	s.heal()
	leader.Tick()
	s.settle()
	s.check(leader.ChangeMembers(learning, both))
}

func TestAFollowerWithAFullDiskQueuesABoundedNumberOfWrites(t *testing.T) {
	s, leader := steadyGroup(t, 3)
	follower := s.nodes[1]
	follower.disk.full = true
	leader.add(0)
	for range 2 * maxWrites {
		for leader.Tick(); len(s.network) > 0; {
			s.deliver()
		}
	}
	if len(follower.writes) > maxWrites {
		t.Errorf("%d writes wait", len(follower.writes))
	}
	s.heal()
	s.settle()
	leader.add(1)
	s.await("the follower", func() bool { return follower.Applied() == leader.Applied() })
}

func TestAFollowerPassesNothingOnUnderAnotherName(t *testing.T) {
	s, _ := steadyGroup(t, 3)
	_, err := s.nodes[1].Step(&pb.Message{Type: pb.MsgReadIndex.Enum(), From: new(uint64(3)), To: new(uint64(2)), Entries: []*pb.Entry{{}}})
	s.check(err)
	if s.nodes[1].Transfer(simID(2)); len(s.network) > 0 {
		t.Errorf("it sent %v", s.network[0].message)
	}
}

func TestReadsDoNotScanTheJournalForAMemberThatAnswersNoProbe(t *testing.T) {
	s, leader := steadyGroup(t, 3)
	s.nodes[1].disk.full = true
	for item := range 12 { // more than the cache holds
		leader.add(item)
	}
	leader.ReportUnreachable(2)
	before := leader.disk.scans
	for range 10 {
		read, _ := leader.JoinRead()
		leader.SendRead(read)
		s.settle()
	}
	if scans := leader.disk.scans - before; scans != 1 {
		t.Errorf("ten reads took %d scans", scans)
	}
}

func TestAFollowerStopsWhenItsLeaderContradictsWhatItHasApplied(t *testing.T) {
	forms := map[string]func(Summary) *pb.Message{
		"the entry before": func(at Summary) *pb.Message {
			return &pb.Message{Type: pb.MsgApp.Enum(), LogTerm: &at.Last.Term, Index: &at.Last.Index}
		},
		"an entry": func(at Summary) *pb.Message {
			return &pb.Message{Type: pb.MsgApp.Enum(), Entries: []*pb.Entry{{Term: &at.Last.Term, Index: &at.Last.Index}}}
		},
		"a snapshot": func(at Summary) *pb.Message {
			return &pb.Message{Type: pb.MsgSnap.Enum(), Snapshot: Label{Summary: at}.Snapshot()}
		},
	}
	for name, form := range forms {
		// The sender's term and the entry that it names are relative to the entry that was applied last.
		for _, test := range []struct {
			sender, term, index int64
			want                error
		}{{1, 1, 0, ErrDiverged}, {1, 1, -1, ErrDiverged}, {1, -1, 1, ErrDiverged}, {1, 0, 0, nil}, {1, 1, 1, nil}, {-1, -1, 1, nil}} {
			s, leader := steadyGroup(t, 3)
			leader.add(0)
			follower := s.nodes[1]
			at := *follower.machine.boundary.Load()
			sender := at.Last.Term + uint64(test.sender)
			at.Last = Point{at.Last.Term + uint64(test.term), at.Last.Index + uint64(test.index)}
			m := form(at)
			m.From, m.To, m.Term = new(uint64(3)), new(uint64(2)), &sender
			if _, err := follower.Step(m); !errors.Is(err, test.want) {
				t.Errorf("%s at %+v: %v", name, test, err)
			}
		}
	}
}

func TestALogThatCannotBeReadStopsTheReplicaWithoutAPanic(t *testing.T) {
	s, leader := steadyGroup(t, 3)
	s.cutOff[1] = true
	for item := range 12 { // more than the cache holds
		leader.add(item)
	}
	s.heal()
	leader.disk.damaged = true
	leader.ReportUnreachable(2)
	for leader.Tick(); len(s.network) > 0; {
		s.deliver()
	}
	if leader.Tick(); !errors.Is(leader.failure, errUnreadable) || len(s.network) > 0 {
		t.Errorf("the leader failed with %v, and then sent %d messages", leader.failure, len(s.network))
	}
}

func TestOnlyAReplicaThatAMajorityHasPassedRetires(t *testing.T) {
	s, leader := steadyGroup(t, 3)
	s.nodes[1].disk.full = true
	leader.add(0)
	committed := leader.Applied().Index
	if s.nodes[2].Retire(committed) || !s.nodes[1].Retire(committed) {
		t.Fatal("the wrong one has retired")
	}
	s.heal()
	leader.Tick()
	if s.settle(); leader.Progress()[2].Match >= committed || s.nodes[1].Loaded() {
		t.Error("it goes on after it has retired")
	}
}

func TestCompactionKeepsTheEntriesThatALoadIsAboutToReplay(t *testing.T) {
	s, leader := steadyGroup(t, 1)
	leader.add(0)
	s.settle()
	stored, _ := leader.Log.labelFor(*leader.machine.boundary.Load())
	compacted := make(chan struct{})
	leader.machine.load = func(keys *keyspace.Keyspace) (Label, error) {
		go func() {
			leader.Compact(stored, 0, 0)
			close(compacted)
		}()
		select {
		case <-compacted:
		case <-time.After(50 * time.Millisecond): // it waits, as it should
		}
		return leader.disk.load(keys)
	}
	leader.machine.mu.Lock()
	leader.machine.stepDown()
	err := leader.machine.reload(stored.Last.Index)
	leader.machine.mu.Unlock()
	if <-compacted; err != nil {
		t.Error(err)
	}
}
