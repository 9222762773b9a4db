package consensus

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

const (
	// ElectionTicks is how many ticks a silent leader is waited for, at least. It sends a heartbeat at each.
	ElectionTicks = 10
	// maxUncommitted is how many full entries may be on their way at once.
	maxUncommitted = 4
	// maxInflight is how many messages of entries may be on their way to one member.
	maxInflight = 256
	// maxWrites is how many writes may wait for the disk before the messages that would add to them are dropped.
	maxWrites = 4 * maxInflight
)

// ErrOldCopy says that this node has lost what it once stored.
var ErrOldCopy = errors.New("this directory is an old copy: the group has seen this node with more than it holds")

// ErrDiverged says that the group has lost entries that this node has applied.
// An old copy that no peer could tell brings that about, by voting for a leader that lacks them.
var ErrDiverged = errors.New("the group's leader lacks writes that were acknowledged, and this directory holds them")

// A Host does a replica's I/O. It is called under locks, so it must be quick and must not call back.
type Host interface {
	// Send sends a message, or drops it. For MsgSnap it sends the stored snapshot, and then calls ReportSnapshot.
	Send(*pb.Message)
	// WantWrite asks for NextWrite, WantApply for Apply, and WantSnapshot for a Cut.
	WantWrite()
	WantApply()
	WantSnapshot()
	// Changed says that the Status has.
	Changed()
	// Fail says that the log could not be read, and that the replica has stopped.
	Fail(error)
}

// Config describes a replica.
type Config struct {
	ID      ID
	Host    Host
	Log     *Log // replayed
	Journal Journal
	// Keys has been started on a log that calls Append and Tail, and follows.
	Keys   *keyspace.Keyspace
	Load   Loader
	Logger raft.Logger
	// Nonce differs each time that a node starts, so that a late answer to its former self is not taken for one to it.
	Nonce uint64
}

// A Replica is one node's part in a group. It is safe for concurrent use.
type Replica struct {
	Config
	machine machine
	status  atomic.Pointer[Status]
	durable atomic.Uint64 // the last term that has been synced
	written HardState     // belongs to the writer; what the next record will hold

	mu            sync.Mutex // guards the rest
	raw           *raft.RawNode
	stopped       bool // it has failed or retired, and does nothing more
	state         raft.SoftState
	term          uint64
	last          uint64 // the index of the last entry, stored or not
	storedTerm    uint64 // of the last entry that has been synced since the start
	silence       int    // ticks since the leader was heard
	configuration Configuration
	changing      bool // a change of members has been proposed, and not applied
	leadership    *Leadership
	writes        []*pb.Message
	applies       []*pb.Message
	reads         reads
}

// Status is the group as one node knows it.
type Status struct {
	Term   uint64
	Leader uint64 // as the library knows it; 0 if none has been heard of late
	Configuration
}

// New loads the keyspace, and returns its replica.
func New(config Config) (r *Replica, err error) {
	config.Log.journal = config.Journal
	label := config.Log.stored()
	r = &Replica{Config: config, configuration: label.configuration(), last: config.Log.last, written: config.Log.state}
	r.term, r.machine.keys, r.machine.log, r.machine.load = r.written.Term, config.Keys, config.Log, config.Load
	r.durable.Store(r.term)
	r.machine.loads.Store(config.Nonce) // so that a ticket of a retired replica does not count here
	if err := r.machine.reload(0); err != nil {
		return nil, err
	}
	r.raw, err = raft.NewRawNode(&raft.Config{
		ID: config.ID.Raft(), Storage: config.Log, Applied: label.Last.Index, Logger: config.Logger,
		ElectionTick: ElectionTicks, HeartbeatTick: 1, CheckQuorum: true, PreVote: true, StepDownOnRemoval: true,
		// The leader runs commands, and logs their effects.
		DisableProposalForwarding: true,
		// So the leader's disk works beside the followers' (thesis §10.2.1).
		AsyncStorageWrites: true,
		MaxSizePerMsg:      config.Log.limits.Entry, MaxCommittedSizePerReady: 8 * config.Log.limits.Entry,
		MaxInflightMsgs: maxInflight, MaxInflightBytes: maxUncommitted * config.Log.limits.Entry,
	})
	if err != nil {
		return nil, err
	}
	r.publish()
	return r, nil
}

// do uses the library, and passes on all that comes of it.
func (r *Replica) do(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return
	}
	defer func() {
		// The library has no way but a panic to pass on an error of its storage.
		cause := recover()
		if err, ok := cause.(error); ok && errors.Is(err, errUnreadable) {
			r.stopped = true
			r.Host.Fail(err)
		} else if cause != nil {
			panic(cause)
		}
	}()
	use()
	r.drain()
}

// Retire stops the replica for good, and lets go of the keyspace, if its log lacks an entry that is known to be
// committed. A majority without this node then holds all that the group has ever counted on it for.
func (r *Replica) Retire(committed uint64) (retired bool) {
	m := &r.machine
	m.mu.Lock()
	defer m.mu.Unlock()
	r.do(func() {
		if last, _ := r.Log.LastIndex(); last < committed {
			retired, r.stopped = true, true
		}
	})
	if retired {
		m.stepDown()
		m.exclusively(func() { m.setWhole(false) })
	}
	return retired
}

func (r *Replica) drain() {
	for r.raw.HasReady() {
		ready := r.raw.Ready()
		r.noteState(ready)
		for _, m := range ready.Messages {
			r.route(m)
		}
		for _, state := range ready.ReadStates {
			r.finishRead(state)
		}
	}
}

func (r *Replica) noteState(ready raft.Ready) {
	if ready.SoftState == nil && ready.GetTerm() <= r.term {
		return
	}
	if r.term = max(r.term, ready.GetTerm()); ready.SoftState != nil {
		r.state = *ready.SoftState
	}
	if l := r.leadership; l != nil && (l.Term != r.term || r.state.RaftState != raft.StateLeader) {
		l.end()
		r.leadership, r.changing = nil, false
	}
	r.silence = 0
	r.publish()
	r.sendRead()
}

func (r *Replica) publish() {
	status := Status{Term: r.term, Configuration: r.configuration}
	// A node that cannot stand for election never forgets its leader otherwise.
	if r.silence < 2*ElectionTicks {
		status.Leader = r.state.Lead
	}
	r.status.Store(&status)
	r.Host.Changed()
}

// Status never waits.
func (r *Replica) Status() Status { return *r.status.Load() }

func (r *Replica) route(m *pb.Message) {
	switch m.GetTo() {
	case raft.LocalAppendThread:
		if m.GetSnapshot() != nil {
			summary, _ := ParseSummary(m.GetSnapshot()) // as Step has
			r.last, r.configuration = summary.Last.Index, Configuration{summary.Last, summary.Members}
			r.publish()
		}
		if entries := m.GetEntries(); len(entries) > 0 {
			r.last = entries[len(entries)-1].GetIndex()
		}
		r.writes = append(r.writes, m)
		r.Host.WantWrite()
	case raft.LocalApplyThread:
		r.applies = append(r.applies, m)
		r.Host.WantApply()
	default:
		r.send(m)
	}
}

func (r *Replica) send(m *pb.Message) {
	if r.outrunsLastVoter(m) {
		return // the library sends it again after a heartbeat
	}
	if m.GetType() == pb.MsgSnap {
		// A node takes no snapshot that leaves it out, as one from before it joined does.
		if _, named := r.Log.stored().Members.Find(m.GetTo()); !named {
			r.raw.ReportSnapshot(m.GetTo(), raft.SnapshotFailure)
			r.Host.WantSnapshot()
			return
		}
	}
	r.Host.Send(m)
}

// Tick tells the replica that a tenth of the election timeout has passed.
func (r *Replica) Tick() {
	r.do(func() {
		if r.state.RaftState != raft.StateLeader {
			if r.silence++; r.silence == 2*ElectionTicks {
				r.publish()
			}
		}
		r.raw.Tick()
		r.tickReads()
		r.campaignIfAlone()
	})
}

// campaignIfAlone spares the only voter its wait for a leader.
func (r *Replica) campaignIfAlone() {
	if r.state.RaftState != raft.StateFollower {
		return
	}
	if voters := r.configuration.Members.Voters(); len(voters) == 1 && voters[0].ID == r.ID {
		_ = r.raw.Campaign()
	}
}

var awaitTheDisk = []pb.MessageType{pb.MsgApp, pb.MsgPreVote, pb.MsgVote}

// Step takes a message from another node. After an error this one must stop.
// If it reports true, the message was a snapshot, which NextWrite will ask to install.
func (r *Replica) Step(m *pb.Message) (install bool, err error) {
	if m.GetType() == pb.MsgSnap {
		if _, err := ParseSummary(m.GetSnapshot()); err != nil {
			return false, nil
		}
	}
	r.do(func() {
		switch {
		// A leader names no commit beyond what the follower has acknowledged. The library would panic.
		case m.GetType() == pb.MsgHeartbeat && m.GetCommit() > r.last:
			err = ErrOldCopy
		// The library takes what is committed for the same everywhere, and would go on from a different history.
		case m.GetTerm() >= r.term && r.contradictsApplied(m):
			err = ErrDiverged
		// A follower would pass it on under the sender's name. The sender asks again.
		case m.GetType() == pb.MsgReadIndex && r.leadership == nil:
		// The answer would wait for a disk that takes nothing, and the leader asks again after each heartbeat.
		case len(r.writes) >= maxWrites && slices.Contains(awaitTheDisk, m.GetType()):
		default:
			if m.GetFrom() == r.state.Lead && m.GetTerm() == r.term {
				silent := r.silence >= 2*ElectionTicks
				if r.silence = 0; silent {
					r.publish()
				}
			}
			queued := len(r.writes)
			_ = r.raw.Step(m) // it refuses what comes from a stranger, or is not meant for the network
			r.drain()
			install = slices.ContainsFunc(r.writes[queued:], func(write *pb.Message) bool { return write.GetSnapshot() != nil })
		}
	})
	return install, err
}

// contradictsApplied reports whether a leader's message names an entry that cannot be in one log
// with the last one applied here. Terms never fall along a log, so this needs no entry that has been compacted.
func (r *Replica) contradictsApplied(m *pb.Message) bool {
	applied := r.Applied()
	contradicts := func(term, index uint64) bool {
		return index <= applied.Index && term > applied.Term || index >= applied.Index && term < applied.Term
	}
	switch m.GetType() {
	case pb.MsgSnap:
		last := m.GetSnapshot().GetMetadata()
		return contradicts(last.GetTerm(), last.GetIndex())
	case pb.MsgApp:
		return contradicts(m.GetLogTerm(), m.GetIndex()) ||
			slices.ContainsFunc(m.GetEntries(), func(e *pb.Entry) bool { return contradicts(e.GetTerm(), e.GetIndex()) })
	}
	return false
}

// Campaign starts an election at once, for a founder, who has no leader to wait for.
func (r *Replica) Campaign() { r.do(func() { _ = r.raw.Campaign() }) }

// ReportUnreachable says that messages to a node have been lost.
func (r *Replica) ReportUnreachable(id uint64) { r.do(func() { r.raw.ReportUnreachable(id) }) }

// ReportSnapshot says how the sending of a snapshot ended.
func (r *Replica) ReportSnapshot(id uint64, status raft.SnapshotStatus) {
	r.do(func() { r.raw.ReportSnapshot(id, status) })
}

// Transfer asks another voter to take over (thesis §3.10).
func (r *Replica) Transfer(to ID) {
	r.do(func() {
		if r.state.RaftState == raft.StateLeader {
			r.raw.TransferLeader(to.Raft())
		}
	})
}

// Progress returns, on a leader, how far each member has the log.
func (r *Replica) Progress() map[uint64]tracker.Progress {
	all := map[uint64]tracker.Progress{}
	r.do(func() {
		if r.state.RaftState == raft.StateLeader {
			r.raw.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) { all[id] = progress })
		}
	})
	return all
}

// Propose hands the leader's records to the library, and reports whether any entry is on its way.
// One that is not full waits until all before it are committed, so that more records share its sync,
// and with onlyFull it waits anyway.
//
// All wait for a change of members: see outrunsLastVoter.
func (r *Replica) Propose(onlyFull bool) (busy bool) {
	r.do(func() {
		for l := r.leadership; l != nil; r.last++ {
			uncommitted := r.last - r.machine.applied.Load()
			if busy = uncommitted > 0; r.changing || uncommitted >= maxUncommitted || !l.offer(busy || onlyFull, r.raw.Propose) {
				return
			}
		}
	})
	return busy
}

// Apply applies the entries that have been committed. After an error the node must stop.
func (r *Replica) Apply() error {
	m := &r.machine
	m.mu.Lock()
	defer m.mu.Unlock()
	var applies []*pb.Message
	r.do(func() { applies, r.applies = r.applies, nil })
	for _, batch := range applies {
		if err := m.applyAll(batch.GetEntries()); err != nil {
			return err
		}
		var elected *Leadership
		r.do(func() {
			r.configure(m.current)
			r.respond(batch)
			r.campaignIfAlone()
			r.drain() // configure may have removed this node
			// Once an entry of its term is applied, so is everything that any leader acknowledged (thesis §6.4).
			if r.leadership == nil && r.state.RaftState == raft.StateLeader && m.current.Last.Term == r.term {
				elected = newLeadership(r.term, m.current.Records, int(r.Log.limits.Entry))
				r.leadership = elected
				r.sendRead()
			}
		})
		if elected != nil {
			m.becomeLeader(elected)
			r.Host.Changed()
		}
	}
	return nil
}

// respond delivers what a message to the log or the machine carries for when it is done.
func (r *Replica) respond(done *pb.Message) {
	for _, m := range done.GetResponses() {
		if m.GetTo() == r.ID.Raft() {
			_ = r.raw.Step(m) // it refuses its own acknowledgement once it has been removed
		} else {
			r.route(m)
		}
	}
}

// Applied returns the last entry that has been applied, short of any that end inside a record.
func (r *Replica) Applied() Point { return r.machine.boundary.Load().Last }

// Loaded reports whether the keyspace is whole.
func (r *Replica) Loaded() bool { return r.machine.whole.Load() }

// Leadership returns the latest, which may have ended, or nil.
func (r *Replica) Leadership() *Leadership { return r.machine.leadership.Load() }

// Append is that of the keyspace's log. It finds a leadership, since one is removed only while no write is under way.
func (r *Replica) Append(record []byte) keyspace.Position {
	return keyspace.Position(r.Leadership().append(record))
}

// Tail is that of the keyspace's log.
func (r *Replica) Tail() keyspace.Position {
	if l := r.Leadership(); l != nil {
		return keyspace.Position(l.tail.Load())
	}
	return keyspace.Position(r.machine.held.Load())
}
