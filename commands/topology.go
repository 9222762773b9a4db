package commands

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

// knownShards returns the cluster without a wait for this node's group. One that has no other shard has all of the slots.
func knownShards(s *session.Session, node route.Group, fresh bool) []cluster.ShardView {
	if shards := s.Engine.Options.Cluster.View(fresh && !s.Isolated()); shards != nil {
		return shards
	}
	return []cluster.ShardView{s.Engine.Options.Cluster.Alone(node.Status())}
}

// topology returns the shards for a cluster client, which takes the first member of each for its leader.
func topology(s *session.Session, node route.Group) ([]cluster.ShardView, error) {
	switch c := s.Engine.Options.Cluster; {
	case c.Keys.Clustered(): // the client needs the other shards even if this one is down
		return knownShards(s, node, true), nil
	case !s.Isolated():
		status, err := node.ProvenStatus()
		if err != nil {
			return nil, err
		} else if shards := c.View(true); shards != nil { // this node was behind its leader
			return shards, nil
		}
		return []cluster.ShardView{c.Alone(status)}, c.Refusal()
	}
	if shards := knownShards(s, node, false); shards[0].Up { // a transaction must not wait for other nodes
		return shards, s.Engine.Options.Cluster.Refusal()
	}
	return nil, route.ErrUnavailable
}

// costTopology allows for a node's line, or its place in each of its shard's ranges.
func costTopology(s *session.Session, _ [][]byte, cost session.Cost) session.Cost {
	const nodeBytes = 512
	if cost.Reply = 9 * nodeBytes; s.Engine.Options.Cluster != nil {
		cost.Reply += nodeBytes * int64(s.Engine.Options.Cluster.Size())
	}
	return cost
}

// endpoint splits an address. One that is unknown gives "" and 0.
func endpoint(address string) (host string, port int64) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.ParseInt(digits, 10, 64)
	return host, port
}

// CLUSTER INFO
func clusterInfo(s *session.Session, node route.Group, _ [][]byte) error {
	var served, nodes, size int
	var epoch, own uint64
	for _, shard := range knownShards(s, node, false) {
		owned := shard.Slots.Len()
		nodes, size, epoch = nodes+len(shard.Members), size+min(owned, 1), max(epoch, shard.Epoch)
		if shard.Up {
			served += owned
		}
		if shard.ID == s.Engine.Options.Cluster.ShardID() {
			own = shard.Epoch
		}
	}
	state := "fail"
	if served > 0 { // a shard that is down costs only its own slots
		state = "ok"
	}
	var r report
	r.field("cluster_state", state)
	r.field("cluster_slots_assigned", slot.Count)
	r.field("cluster_slots_ok", served)
	r.field("cluster_slots_pfail", 0) // a leader is never merely suspected
	r.field("cluster_slots_fail", slot.Count-served)
	r.field("cluster_known_nodes", max(nodes, 1))
	r.field("cluster_size", size)
	r.field("cluster_current_epoch", epoch)
	r.field("cluster_my_epoch", own)
	s.Reply.Text(r.text.String())
	return nil
}

// CLUSTER SLOTS
func clusterSlots(s *session.Session, node route.Group, _ [][]byte) error {
	shards, err := topology(s, node)
	if err != nil {
		return err
	}
	type served struct {
		first, last int
		by          []route.Member
	}
	var ranges []served
	for _, shard := range shards {
		listed := slices.DeleteFunc(shard.Members, func(m route.Member) bool { return !m.Leader && (!m.Reachable || m.Loading) })
		for first, last := range shard.Slots.Ranges() {
			ranges = append(ranges, served{first, last, listed})
		}
	}
	slices.SortFunc(ranges, func(a, b served) int { return a.first - b.first })
	s.Reply.Array(len(ranges))
	for _, r := range ranges {
		s.Reply.Array(2 + len(r.by))
		s.Reply.Int(int64(r.first))
		s.Reply.Int(int64(r.last))
		for _, m := range r.by {
			host, port := endpoint(m.AddrFor(s.Client.Secure))
			s.Reply.Array(4)
			s.Reply.String(host)
			s.Reply.Int(port)
			s.Reply.String(m.ID)
			s.Reply.Map(0)
		}
	}
	return nil
}

// CLUSTER SHARDS
func clusterShards(s *session.Session, node route.Group, _ [][]byte) error {
	shards, err := topology(s, node)
	if err != nil {
		return err
	}
	s.Reply.Array(len(shards))
	for _, shard := range shards {
		var bounds []int
		for first, last := range shard.Slots.Ranges() {
			bounds = append(bounds, first, last)
		}
		s.Reply.Map(2)
		s.Reply.String("slots")
		s.Reply.Array(len(bounds))
		for _, bound := range bounds {
			s.Reply.Int(int64(bound))
		}
		s.Reply.String("nodes")
		s.Reply.Array(len(shard.Members))
		for _, m := range shard.Members {
			describeMember(s, m)
		}
	}
	return nil
}

func describeMember(s *session.Session, m route.Member) {
	host, port := endpoint(m.AddrFor(s.Client.Secure))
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

// CLUSTER NODES
//
// It answers without a leader too: it is what an operator looks at then.
func clusterNodes(s *session.Session, node route.Group, _ [][]byte) error {
	var text strings.Builder
	own := node.Status()
	for _, shard := range knownShards(s, node, true) {
		leader, _ := route.Status{Members: shard.Members}.Leader()
		members := shard.Members
		if shard.ID == s.Engine.Options.Cluster.ShardID() && !slices.ContainsFunc(members, func(m route.Member) bool { return m.Self }) {
			members = append(members, own.Self)
		}
		for _, m := range members {
			master, link, heard, owned := cmp.Or(leader.ID, "-"), "connected", int64(0), ""
			if m.Leader {
				master, owned = "-", strings.TrimRight(" "+shard.Slots.String(), " ")
			}
			if !m.Reachable {
				link = "disconnected"
			}
			if !m.Self && !m.Heard.IsZero() {
				heard = m.Heard.UnixMilli()
			}
			host, port := endpoint(m.AddrFor(s.Client.Secure))
			_, peerPort := endpoint(m.PeerAddr)
			fmt.Fprintf(&text, "%s %s:%d@%d %s %s 0 %d %d %s%s\n", m.ID, host, port, peerPort, nodeFlags(m), master, heard, shard.Epoch, link, owned)
		}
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
