package consensus

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// ErrOldCopy says that this node has lost what it once stored.
var ErrOldCopy = errors.New("this directory is an old copy: the group has seen this node with more than it holds")

// ErrDiverged says that the group has lost entries that this node has applied.
// That happens if a node runs on an old copy of its directory that no peer recognises, and votes for a leader that lacks them.
var ErrDiverged = errors.New("the group's leader lacks writes that were acknowledged, and this directory holds them")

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

// campaignIfAlone elects the only voter at once, without an election timeout.
func (r *Replica) campaignIfAlone() {
	if r.state.RaftState != raft.StateFollower {
		return
	}
	if voters := r.configuration.Members.Voters(); len(voters) == 1 && voters[0].ID == r.ID {
		_ = r.raw.Campaign()
	}
}

// answeredAfterSync are the messages that the library answers only once all earlier writes are durable.
var answeredAfterSync = []pb.MessageType{pb.MsgApp, pb.MsgPreVote, pb.MsgVote}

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
		// A heartbeat's commit index is never beyond what this node has acknowledged, so it has lost entries. The library would panic.
		case m.GetType() == pb.MsgHeartbeat && m.GetCommit() > r.last:
			err = ErrOldCopy
		// The library assumes that committed entries match, and would append to a different history.
		case m.GetTerm() >= r.term && r.contradictsApplied(m):
			err = ErrDiverged
		// Drop it, or the library would forward it under the sender's id. The sender asks again.
		case m.GetType() == pb.MsgReadIndex && r.leadership == nil:
		// Drop it, or answers would pile up behind a disk that is stuck. The leader asks again after each heartbeat.
		case len(r.writes) >= maxWrites && slices.Contains(answeredAfterSync, m.GetType()):
		default:
			if m.GetFrom() == r.state.Lead && m.GetTerm() == r.term {
				silent := r.silence >= 2*ElectionTicks
				if r.silence = 0; silent {
					r.publish()
				}
			}
			queued := len(r.writes)
			_ = r.raw.Step(m) // it refuses what comes from an unknown node, or is not meant for the network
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
