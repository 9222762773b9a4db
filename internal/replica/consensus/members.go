package consensus

import (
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
