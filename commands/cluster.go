package commands

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

// A client that gets an answer to CLUSTER SLOTS moves to the addresses in it, so a single node gives none.
const errNoCluster = resp.Error("ERR This instance has cluster support disabled")

// To cluster clients a group is one shard that has all of the slots.
const slots = 16384

func clusterCommands() []*session.Command {
	return []*session.Command{
		{Name: "cluster", Arity: -2, Summary: "Describes and changes a group. A single node answers with an error.", Subcommands: []*session.Command{
			{Name: "cluster|info", Arity: 2, Run: grouped(clusterInfo), Summary: "Says whether this node can serve."},
			{Name: "cluster|slots", Arity: 2, Flags: waits, Run: grouped(clusterSlots), Summary: "Returns the leader and the followers that answer, as one shard."},
			{Name: "cluster|shards", Arity: 2, Flags: waits, Run: grouped(clusterShards), Summary: "Returns the members and their health, as one shard."},
			{Name: "cluster|nodes", Arity: 2, Run: grouped(clusterNodes), Summary: "Lists the members with their ids and addresses."},
			{Name: "cluster|myid", Arity: 2, Run: grouped(clusterMyID), Summary: "Returns this node's id."},
			{Name: "cluster|meet", Syntax: "host raft-port", Arity: 4, Flags: admin | noMulti, Run: grouped(clusterMeet), Summary: "Takes a node that was removed back into the group."},
			{Name: "cluster|forget", Syntax: "id-or-raft-address", Arity: 3, Flags: admin | noMulti, Run: grouped(clusterForget), Summary: "Removes a member from the group."},
			{Name: "cluster|failover", Arity: 2, Flags: admin | noMulti, Run: grouped(clusterFailover), Summary: "Makes this node the leader."},
			{Name: "cluster|help", Arity: 2, Run: listSubcommands, Summary: "Lists the subcommands."},
		}},
		{Name: "readonly", Arity: 1, Flags: fast, Categories: acl.Connection, Run: grouped(servesAll), Summary: "Accepted in a group, where every node serves lookups."},
		{Name: "readwrite", Arity: 1, Flags: fast, Categories: acl.Connection, Run: grouped(servesAll), Summary: "Accepted in a group, where every node serves writes."},
	}
}

// grouped makes the handler of a command that only a node of a group has.
func grouped(run func(*session.Session, route.Group, [][]byte) error) func(*session.Session, [][]byte) error {
	return func(s *session.Session, args [][]byte) error {
		node := s.Engine.Options.Group
		if node == nil {
			return errNoCluster
		}
		return run(s, node, args)
	}
}

// READONLY
// READWRITE
func servesAll(s *session.Session, _ route.Group, _ [][]byte) error { return okUnless(s, nil) }

// CLUSTER MYID
func clusterMyID(s *session.Session, node route.Group, _ [][]byte) error {
	s.Reply.String(node.Status().Self.ID)
	return nil
}

// CLUSTER MEET host raft-port
func clusterMeet(s *session.Session, node route.Group, args [][]byte) error {
	return okUnless(s, node.Add(net.JoinHostPort(string(args[2]), string(args[3]))))
}

// CLUSTER FORGET id-or-raft-address
func clusterForget(s *session.Session, node route.Group, args [][]byte) error {
	return okUnless(s, node.Remove(string(args[2][:min(len(args[2]), 512)])))
}

// CLUSTER FAILOVER
func clusterFailover(s *session.Session, node route.Group, _ [][]byte) error {
	return okUnless(s, node.TakeOver())
}

// CLUSTER INFO
func clusterInfo(s *session.Session, node route.Group, _ [][]byte) error {
	status := node.Status()
	state, served := "fail", 0
	if status.Serving {
		state, served = "ok", slots
	}
	var r report
	r.field("cluster_state", state)
	r.field("cluster_slots_assigned", slots)
	r.field("cluster_slots_ok", served)
	r.field("cluster_slots_pfail", 0) // a leader is never merely suspected
	r.field("cluster_slots_fail", slots-served)
	r.field("cluster_known_nodes", max(len(status.Members), 1))
	r.field("cluster_size", 1)
	r.field("cluster_current_epoch", status.Term)
	r.field("cluster_my_epoch", status.Term)
	s.Reply.Text(r.text.String())
	return nil
}

// topology returns the members for a cluster client, which takes the first for the leader.
func topology(s *session.Session, node route.Group) ([]route.Member, error) {
	if !s.Isolated() {
		status, err := node.ProvenStatus()
		return status.Members, err
	}
	if status := node.Status(); status.Serving { // a transaction must not wait for other nodes
		return status.Members, nil
	}
	return nil, route.ErrUnavailable
}

// endpoint splits an address. One that is unknown gives "" and 0.
func endpoint(address string) (host string, port int64) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.ParseInt(digits, 10, 64)
	return host, port
}

// CLUSTER SLOTS
func clusterSlots(s *session.Session, node route.Group, _ [][]byte) error {
	members, err := topology(s, node)
	if err != nil {
		return err
	}
	var listed []route.Member
	for _, m := range members {
		if m.Leader || m.Reachable && !m.Loading {
			listed = append(listed, m)
		}
	}
	s.Reply.Array(1)
	s.Reply.Array(2 + len(listed))
	s.Reply.Int(0)
	s.Reply.Int(slots - 1)
	for _, m := range listed {
		host, port := endpoint(m.ClientAddr)
		s.Reply.Array(4)
		s.Reply.String(host)
		s.Reply.Int(port)
		s.Reply.String(m.ID)
		s.Reply.Map(0)
	}
	return nil
}

// CLUSTER SHARDS
func clusterShards(s *session.Session, node route.Group, _ [][]byte) error {
	members, err := topology(s, node)
	if err != nil {
		return err
	}
	s.Reply.Array(1)
	s.Reply.Map(2)
	s.Reply.String("slots")
	s.Reply.Array(2)
	s.Reply.Int(0)
	s.Reply.Int(slots - 1)
	s.Reply.String("nodes")
	s.Reply.Array(len(members))
	for _, m := range members {
		host, port := endpoint(m.ClientAddr)
		role, health := "replica", "online"
		if m.Leader {
			role = "master"
		} else if !m.Reachable {
			health = "fail"
		} else if m.Loading {
			health = "loading"
		}
		s.Reply.Map(7)
		s.Reply.Field("id", m.ID)
		s.Reply.String("port")
		s.Reply.Int(port)
		s.Reply.Field("ip", host)
		s.Reply.Field("endpoint", cmp.Or(host, "?"))
		s.Reply.Field("role", role)
		s.Reply.String("replication-offset")
		s.Reply.Int(int64(m.Index))
		s.Reply.Field("health", health)
	}
	return nil
}

// CLUSTER NODES
//
// It answers without a leader too: it is what an operator looks at then.
func clusterNodes(s *session.Session, node route.Group, _ [][]byte) error {
	status := node.Status()
	leader, _ := status.Leader()
	members := status.Members
	if !status.IsMember {
		members = append(members, status.Self)
	}
	var text strings.Builder
	for _, m := range members {
		master, link, heard, owned := cmp.Or(leader.ID, "-"), "connected", int64(0), ""
		if m.Leader {
			master, owned = "-", fmt.Sprintf(" 0-%d", slots-1)
		}
		if !m.Reachable {
			link = "disconnected"
		}
		if !m.Self && !m.Heard.IsZero() {
			heard = m.Heard.UnixMilli()
		}
		host, port := endpoint(m.ClientAddr)
		_, peerPort := endpoint(m.PeerAddr)
		fmt.Fprintf(&text, "%s %s:%d@%d %s %s 0 %d %d %s%s\n", m.ID, host, port, peerPort, nodeFlags(m), master, heard, status.Term, link, owned)
	}
	s.Reply.Text(text.String())
	return nil
}

func nodeFlags(m route.Member) string {
	var flags []string
	for _, flag := range []struct {
		name string
		set  bool
	}{
		{"myself", m.Self}, {"master", m.Leader}, {"slave", !m.Leader},
		{"fail", !m.Reachable && !m.Leader}, {"noaddr", m.ClientAddr == ""}, {"nofailover", !m.Voter},
	} {
		if flag.set {
			flags = append(flags, flag.name)
		}
	}
	return strings.Join(flags, ",")
}
