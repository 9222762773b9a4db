package commands

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// A client that gets an answer to CLUSTER SLOTS moves to the addresses in it, so a single node gives none.
const errNoCluster = resp.Error("ERR This instance has cluster support disabled")

// To cluster clients a group is one shard that has all of the slots.
const slots = 16384

func clusterCommands() []*command {
	return []*command{
		{name: "cluster", arity: -2, summary: "Describes and changes a group. A single node answers with an error.", subcommands: []*command{
			{name: "cluster|info", arity: 2, run: grouped((*Session).clusterInfo), summary: "Says whether this node can serve."},
			{name: "cluster|slots", arity: 2, flags: waits, run: grouped((*Session).clusterSlots), summary: "Returns the leader and the followers that answer, as one shard."},
			{name: "cluster|shards", arity: 2, flags: waits, run: grouped((*Session).clusterShards), summary: "Returns the members and their health, as one shard."},
			{name: "cluster|nodes", arity: 2, run: grouped((*Session).clusterNodes), summary: "Lists the members with their ids and addresses."},
			{name: "cluster|myid", arity: 2, run: grouped((*Session).clusterMyID), summary: "Returns this node's id."},
			{name: "cluster|meet", syntax: "host raft-port", arity: 4, flags: admin | noMulti, run: grouped((*Session).clusterMeet), summary: "Takes a node that was removed back into the group."},
			{name: "cluster|forget", syntax: "id-or-raft-address", arity: 3, flags: admin | noMulti, run: grouped((*Session).clusterForget), summary: "Removes a member from the group."},
			{name: "cluster|failover", arity: 2, flags: admin | noMulti, run: grouped((*Session).clusterFailover), summary: "Makes this node the leader."},
			{name: "cluster|help", arity: 2, run: (*Session).help, summary: "Lists the subcommands."},
		}},
		{name: "readonly", arity: 1, flags: fast, run: grouped((*Session).servesAll), summary: "Accepted in a group, where every node serves lookups."},
		{name: "readwrite", arity: 1, flags: fast, run: grouped((*Session).servesAll), summary: "Accepted in a group, where every node serves writes."},
	}
}

// grouped makes the handler of a command that only a node of a group has.
func grouped(run func(*Session, route.Group, [][]byte) error) func(*Session, [][]byte) error {
	return func(s *Session, args [][]byte) error {
		node := s.engine.options.Group
		if node == nil {
			return errNoCluster
		}
		return run(s, node, args)
	}
}

// READONLY
// READWRITE
func (s *Session) servesAll(route.Group, [][]byte) error { return s.okUnless(nil) }

// CLUSTER MYID
func (s *Session) clusterMyID(node route.Group, _ [][]byte) error {
	s.reply.String(node.Status().Self.ID)
	return nil
}

// CLUSTER MEET host raft-port
func (s *Session) clusterMeet(node route.Group, args [][]byte) error {
	return s.okUnless(node.Add(net.JoinHostPort(string(args[2]), string(args[3]))))
}

// CLUSTER FORGET id-or-raft-address
func (s *Session) clusterForget(node route.Group, args [][]byte) error {
	return s.okUnless(node.Remove(string(args[2][:min(len(args[2]), 512)])))
}

// CLUSTER FAILOVER
func (s *Session) clusterFailover(node route.Group, _ [][]byte) error {
	return s.okUnless(node.TakeOver())
}

// CLUSTER INFO
func (s *Session) clusterInfo(node route.Group, _ [][]byte) error {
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
	s.reply.Text(r.text.String())
	return nil
}

// topology returns the members for a cluster client, which takes the first for the leader.
func (s *Session) topology(node route.Group) ([]route.Member, error) {
	if !s.isolated {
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
func (s *Session) clusterSlots(node route.Group, _ [][]byte) error {
	members, err := s.topology(node)
	if err != nil {
		return err
	}
	var listed []route.Member
	for _, m := range members {
		if m.Leader || m.Reachable && !m.Loading {
			listed = append(listed, m)
		}
	}
	s.reply.Array(1)
	s.reply.Array(2 + len(listed))
	s.reply.Int(0)
	s.reply.Int(slots - 1)
	for _, m := range listed {
		host, port := endpoint(m.ClientAddr)
		s.reply.Array(4)
		s.reply.String(host)
		s.reply.Int(port)
		s.reply.String(m.ID)
		s.reply.Map(0)
	}
	return nil
}

// CLUSTER SHARDS
func (s *Session) clusterShards(node route.Group, _ [][]byte) error {
	members, err := s.topology(node)
	if err != nil {
		return err
	}
	s.reply.Array(1)
	s.reply.Map(2)
	s.reply.String("slots")
	s.reply.Array(2)
	s.reply.Int(0)
	s.reply.Int(slots - 1)
	s.reply.String("nodes")
	s.reply.Array(len(members))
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
		s.reply.Map(7)
		s.field("id", m.ID)
		s.reply.String("port")
		s.reply.Int(port)
		s.field("ip", host)
		s.field("endpoint", cmp.Or(host, "?"))
		s.field("role", role)
		s.reply.String("replication-offset")
		s.reply.Int(int64(m.Index))
		s.field("health", health)
	}
	return nil
}

// CLUSTER NODES
//
// It answers without a leader too: it is what an operator looks at then.
func (s *Session) clusterNodes(node route.Group, _ [][]byte) error {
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
	s.reply.Text(text.String())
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
