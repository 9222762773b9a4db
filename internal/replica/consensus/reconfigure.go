package consensus

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// ErrNotNow refuses a change of members on a node that does not lead, while another is under way, or before a new voter has the log.
var ErrNotNow = errors.New("not now")

// ChangeMembers proposes a configuration that differs from the present one, from, in
// one member (thesis §4.1). The Status shows when it has been committed.
func (r *Replica) ChangeMembers(from, to Members) (err error) {
	r.do(func() {
		if r.leadership == nil || r.changing || !slices.Equal(from, r.configuration.Members) || r.promotesEarly(to) || r.raw.ProposeConfChange(to.Change()) != nil {
			err = ErrNotNow
			return
		}
		r.changing = true
	})
	return err
}

// promotesEarly reports whether a change gives a vote to a member that lacks the entry of the present configuration.
// That could deadlock: the member may need a snapshot that names it, a new snapshot
// waits for a commit, and the commit may wait for that member.
func (r *Replica) promotesEarly(to Members) (early bool) {
	r.raw.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		member, _ := to.Find(id)
		early = early || progress.IsLearner && member.Voter && progress.Match < r.configuration.At.Index
	})
	return early
}

// configure tells the library how the members that have been applied differ from those that it has.
// The library may already have later ones, from a snapshot that is still to be installed.
func (r *Replica) configure(applied Summary) {
	from := r.configuration
	if applied.Last.before(from.At) || applied.At == from.At {
		return
	}
	change := func(kind pb.ConfChangeType, m Member) {
		r.raw.ApplyConfChange(&pb.ConfChange{Type: &kind, NodeId: new(m.ID.Raft())})
	}
	// Voters come first, since the library refuses a configuration that has none.
	for _, m := range applied.Members.Voters() {
		if old, _ := from.Members.Find(m.ID.Raft()); !old.Voter {
			change(pb.ConfChangeAddNode, m)
		}
	}
	for _, m := range applied.Members {
		if old, known := from.Members.Find(m.ID.Raft()); !m.Voter && (!known || old.Voter) {
			change(pb.ConfChangeAddLearnerNode, m)
		}
	}
	for _, m := range from.Members {
		if _, stays := applied.Members.Find(m.ID.Raft()); !stays {
			change(pb.ConfChangeRemoveNode, m)
		}
	}
	r.configuration, r.changing = applied.Configuration, false
	r.publish()
	// A commit index is stored only with the next entry, so propose an empty one. Otherwise
	// a node that restarts would go back to the former members, and wait for one that is gone.
	if r.state.RaftState == raft.StateLeader {
		_ = r.raw.Propose(nil) // during a transfer it is dropped, and the successor's first entry serves
	}
}

// mustStoreFirst reports whether a message has to be dropped because a new leader, in a group of two voters, has yet to store its
// first entry. The other voter may have been removed, and must not get an entry after its removal that the leader could lose:
//
//  1. The removed one learns that its removal is committed, and gets a later entry.
//  2. The leader crashes before it has stored that entry or that commit, so it still needs both votes.
//  3. The removed one has the longer log and refuses its vote, but never campaigns itself.
func (r *Replica) mustStoreFirst(m *pb.Message) bool {
	return m.GetType() == pb.MsgApp && r.storedTerm < m.GetTerm() && len(r.configuration.Members.Voters()) == 2
}
