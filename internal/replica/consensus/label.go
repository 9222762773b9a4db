package consensus

import (
	"cmp"
	"encoding/json"

	pb "go.etcd.io/raft/v3/raftpb"
)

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

// A Summary is the state machine's state, apart from the keyspace, after the entries up to Last.
type Summary struct {
	Last Point
	// Records is the number of the last record applied. In a leader's snapshot that record may be in a committed entry after Last.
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

// Found returns the label of a new group's first snapshot, which holds the founder's data. No log
// precedes it, so the other members have to be sent the snapshot, and none can lead before it has it.
func Found(members Members) Label {
	first := Point{1, 1}
	return Label{Summary: Summary{Last: first, Configuration: Configuration{first, members}}, State: HardState{Term: 1, Commit: 1}}
}

// Snapshot describes a snapshot to the library.
func (s Summary) Snapshot() *pb.Snapshot {
	data, _ := json.Marshal(s) // strings and numbers cannot fail
	return &pb.Snapshot{Data: data, Metadata: &pb.SnapshotMetadata{Index: &s.Last.Index, Term: &s.Last.Term, ConfState: s.Members.confState()}}
}

// ParseSummary is the reverse of [Summary.Snapshot].
func ParseSummary(snapshot *pb.Snapshot) (s Summary, err error) {
	err = json.Unmarshal(snapshot.GetData(), &s)
	return s, err
}
