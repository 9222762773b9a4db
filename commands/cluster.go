package commands

import "github.com/bloomd-io/bloomd/internal/resp"

// A client that gets an answer to CLUSTER SLOTS moves to the addresses in it, so a single node gives none.
const errNoCluster = resp.Error("ERR This instance has cluster support disabled")

func clusterCommands() []*command {
	return []*command{
		{name: "cluster", syntax: "subcommand", arity: -2, run: (*Session).noCluster, summary: "Describes a group. A single node answers with an error."},
		{name: "readonly", arity: 1, flags: fast, run: (*Session).noCluster, summary: "Accepted in a group, where every node serves lookups."},
		{name: "readwrite", arity: 1, flags: fast, run: (*Session).noCluster, summary: "Accepted in a group, where every node serves writes."},
	}
}

func (s *Session) noCluster([][]byte) error { return errNoCluster }

// ROLE
func (s *Session) role([][]byte) error {
	s.reply.Array(3)
	s.reply.String("master")
	s.reply.Int(0)
	s.reply.Array(0)
	return nil
}

// standing returns the mode and the role that HELLO and INFO report.
func (e *Engine) standing() (mode, role string) { return "standalone", "master" }

func (r *report) replication() {
	r.field("role", "master")
	r.field("connected_slaves", 0)
}

func (r *report) cluster() { r.field("cluster_enabled", 0) }
