package consensus

import (
	"errors"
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
	// maxUncommitted is how many full entries may be uncommitted at once.
	maxUncommitted = 4
	// maxInflight is how many messages of entries may be on their way to one member.
	maxInflight = 256
	// maxWrites is how many writes may wait for the disk before the messages that would add to them are dropped.
	maxWrites = 4 * maxInflight
)

// A Host does a replica's I/O. It is called under locks, so it must be quick and must not call back.
type Host interface {
	// Send sends a message, or drops it. For MsgSnap it sends the stored snapshot, and then calls ReportSnapshot.
	Send(*pb.Message)
	// WantWrite asks for NextWrite, WantApply for Apply, and WantSnapshot for a Cut.
	WantWrite()
	WantApply()
	WantSnapshot()
	// Changed says that the Status has changed.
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
	// Keys must be following, and its log must pass Append and Tail on to the replica.
	Keys   *keyspace.Keyspace
	Load   Loader
	Logger raft.Logger
	// Nonce differs each time that a node starts, so that a late answer to a ReadIndex from before the restart is ignored.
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
	writes        []*pb.Message // for NextWrite
	applies       []*pb.Message // for Apply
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

// do calls use, which may call the library, and then handles the Ready that results. After a stop it does nothing.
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
// committed. A majority without this node has then stored that entry, and with it
// every committed entry that this node has, so its directory can be emptied safely.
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

// drain handles every Ready that the library has.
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
	// A learner never campaigns, so the library alone would never have it forget a silent leader.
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
			summary, _ := ParseSummary(m.GetSnapshot()) // Step has checked it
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
	if r.mustStoreFirst(m) {
		return // the library sends it again after a heartbeat
	}
	if m.GetType() == pb.MsgSnap {
		// The library ignores a snapshot whose members leave the receiver out, as one from before it joined does.
		if _, named := r.Log.stored().Members.Find(m.GetTo()); !named {
			r.raw.ReportSnapshot(m.GetTo(), raft.SnapshotFailure)
			r.Host.WantSnapshot()
			return
		}
	}
	r.Host.Send(m)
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

// Propose hands the leader's records to the library, and reports whether any entry is uncommitted.
// An entry that is not full waits until all before it are committed, so that more records share its sync.
// With onlyFull it waits even then.
//
// Nothing is proposed during a change of members: see mustStoreFirst.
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

// respond delivers the responses that the library has attached to a write or a batch of committed entries, once that is done.
func (r *Replica) respond(done *pb.Message) {
	for _, m := range done.GetResponses() {
		if m.GetTo() == r.ID.Raft() {
			_ = r.raw.Step(m) // it refuses its own acknowledgement once it has been removed
		} else {
			r.route(m)
		}
	}
}

// Leadership returns this node's latest one, which may have ended, or nil.
func (r *Replica) Leadership() *Leadership { return r.machine.leadership.Load() }

// Append implements a part of [keyspace.Log]. There is always a leadership, since one is removed only while no write is under way.
func (r *Replica) Append(record []byte) keyspace.Position {
	return keyspace.Position(r.Leadership().append(record))
}

// Tail implements a part of [keyspace.Log].
func (r *Replica) Tail() keyspace.Position {
	if l := r.Leadership(); l != nil {
		return keyspace.Position(l.tail.Load())
	}
	return keyspace.Position(r.machine.held.Load())
}
