package consensus

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"

	pb "go.etcd.io/raft/v3/raftpb"
)

// An ID names a node for as long as it has its directory: 40 hexadecimal digits, as in Redis.
type ID string

// Raft returns the number by which the library knows a node.
func (id ID) Raft() uint64 {
	number, _ := strconv.ParseUint(string(id[:min(len(id), 16)]), 16, 64)
	return number
}

// A Member is a node of the group. One that is no voter is a learner (thesis §4.2.1).
type Member struct {
	ID      ID
	Address string
	Voter   bool
}

// Members is a configuration. It is never changed in place.
type Members []Member

// Find returns the member that the library knows by a number.
func (all Members) Find(id uint64) (Member, bool) {
	if i := slices.IndexFunc(all, func(m Member) bool { return m.ID.Raft() == id }); i >= 0 {
		return all[i], true
	}
	return Member{}, false
}

// Without returns all members but one.
func (all Members) Without(id ID) Members {
	return slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return m.ID == id })
}

// With returns the members with one added or replaced.
func (all Members) With(member Member) Members { return append(all.Without(member.ID), member) }

// Voters returns those that vote.
func (all Members) Voters() Members {
	return slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return !m.Voter })
}

func (all Members) confState() *pb.ConfState {
	state := new(pb.ConfState)
	for _, m := range all {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID.Raft())
		} else {
			state.Learners = append(state.Learners, m.ID.Raft())
		}
	}
	return pb.EnsureConfState(state)
}

// A Point is an entry's place in the history of a group.
type Point struct{ Term, Index uint64 }

func (p Point) before(other Point) bool {
	return cmp.Or(cmp.Compare(p.Term, other.Term), cmp.Compare(p.Index, other.Index)) < 0
}

// A Configuration is the members as of some entry.
type Configuration struct {
	At      Point
	Members Members
}

// A Summary is what the entries up to one have brought, beside the keyspace.
type Summary struct {
	Last Point
	// Records is the number of the last record. A snapshot's may lie in a later entry, which is committed.
	Records uint64
	Configuration
}

// A HardState is what a node must remember of Raft's state (thesis §3.8).
type HardState struct{ Term, Vote, Commit uint64 }

// A Label is stored with a snapshot, and says where the log takes over.
type Label struct {
	Summary
	State HardState
	// Latest is in force ahead of its entry. A log that was converted from format 1 may have one,
	// since there a configuration counted from when it was appended.
	Latest *Configuration `json:",omitempty"`
}

// Found returns the label of a new group's first snapshot. No log precedes
// it, so it is sent to the other members, and none can lead without it.
func Found(members Members) Label {
	first := Point{1, 1}
	return Label{Summary: Summary{Last: first, Configuration: Configuration{first, members}}, State: HardState{Term: 1, Commit: 1}}
}

// Snapshot describes a snapshot to the library.
func (s Summary) Snapshot() *pb.Snapshot {
	data, _ := json.Marshal(s) // of strings and numbers alone
	return &pb.Snapshot{Data: data, Metadata: &pb.SnapshotMetadata{Index: &s.Last.Index, Term: &s.Last.Term, ConfState: s.Members.confState()}}
}

// ParseSummary is the reverse of [Summary.Snapshot].
func ParseSummary(snapshot *pb.Snapshot) (s Summary, err error) {
	err = json.Unmarshal(snapshot.GetData(), &s)
	return s, err
}
