package consensus

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// ErrNotNow refuses a change of members on a node that does not lead, or while another is under way.
var ErrNotNow = errors.New("not now")

// ChangeMembers proposes a configuration that differs from the present one, from, in
// one member (thesis §4.1). The Status shows when it has been committed.
func (r *Replica) ChangeMembers(from, to Members) (err error) {
	r.do(func() {
		if r.leadership == nil || r.changing || !slices.Equal(from, r.configuration.Members) || r.raw.ProposeConfChange(to.Change()) != nil {
			err = ErrNotNow
			return
		}
		r.changing = true
	})
	return err
}

// configure tells the library how the members that have been applied differ from those that it has.
// It may have later ones, from a snapshot that is still to be installed.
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
	// A commit index is stored only with the next entry. Without one, a node that
	// restarts would go back to the former members, and wait for one that is gone.
	if r.state.RaftState == raft.StateLeader {
		_ = r.raw.Propose(nil) // during a transfer it is dropped, and the successor's first entry serves
	}
}
