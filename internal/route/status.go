package route

import "time"

// A Member is a node as this one knows it.
type Member struct {
	ID         string
	PeerAddr   string
	ClientAddr string // empty if it has not been heard from
	TLSAddr    string // for clients that use TLS; empty if that is ClientAddr
	Self       bool
	Leader     bool
	Voter      bool
	Reachable  bool
	Loading    bool
	Index      uint64 // the last entry that it has applied
	Heard      time.Time
}

// AddrFor returns the address for a client that uses TLS, or one that does not.
func (m Member) AddrFor(secure bool) string {
	if secure && m.TLSAddr != "" {
		return m.TLSAddr
	}
	return m.ClientAddr
}

// Status is the group as this node knows it.
type Status struct {
	Group    string // empty until it is founded or joined
	Term     uint64
	Self     Member
	Members  []Member // the leader first
	IsMember bool     // whether Self is among them
	// Serving says that there is a leader, and that this node is in step with it.
	Serving bool
}

// Leader returns the leader, if one is known.
func (s Status) Leader() (Member, bool) {
	if len(s.Members) > 0 && s.Members[0].Leader {
		return s.Members[0], true
	}
	return Member{}, false
}

// Voters returns how many members vote.
func (s Status) Voters() (n int) {
	for _, m := range s.Members {
		if m.Voter {
			n++
		}
	}
	return n
}
