package commands

import (
	"encoding/json"
	"errors"
	"net"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

// A client that gets an answer to CLUSTER SLOTS moves to the addresses in it, so a single node gives none.
const errNoCluster = resp.Error("ERR This instance has cluster support disabled")

func clusterCommands() []*session.Command {
	return []*session.Command{
		{Name: "cluster", Arity: -2, Summary: "Describes and changes a group or a cluster. A single node answers with an error.", Subcommands: []*session.Command{
			{Name: "cluster|info", Arity: 2, Run: grouped(clusterInfo), Summary: "Says whether this node can serve."},
			{Name: "cluster|slots", Arity: 2, Flags: waits, Run: grouped(clusterSlots), Cost: costTopology, Summary: "Returns each range of slots, with its leader and the followers that answer."},
			{Name: "cluster|shards", Arity: 2, Flags: waits, Run: grouped(clusterShards), Cost: costTopology, Summary: "Returns each shard's slots, members and their health."},
			{Name: "cluster|nodes", Arity: 2, Flags: waits, Run: grouped(clusterNodes), Cost: costTopology, Summary: "Lists the nodes with their ids, addresses and slots."},
			{Name: "cluster|myid", Arity: 2, Run: grouped(clusterMyID), Summary: "Returns this node's id."},
			{Name: "cluster|meet", Syntax: "host raft-port", Arity: 4, Flags: admin | noMulti, Run: changesGroup(clusterMeet), Summary: "Takes a node that was removed back into the group."},
			{Name: "cluster|forget", Syntax: "id-or-raft-address", Arity: 3, Flags: admin | noMulti, Run: changesGroup(clusterForget), Summary: "Removes a member from the group."},
			{Name: "cluster|failover", Arity: 2, Flags: admin | noMulti, Run: changesGroup(clusterFailover), Summary: "Makes this node the leader."},
			{Name: "cluster|myshardid", Arity: 2, Run: grouped(clusterMyShardID), Summary: "Returns the id of this node's shard."},
			{Name: "cluster|myslots", Arity: 2, Categories: acl.Read, Access: route.Read, Run: grouped(clusterMySlots), Cost: costTopology, Summary: "Returns the ranges that this shard owns, each with its epoch."},
			{Name: "cluster|keyslot", Syntax: "name", Arity: 3, Run: grouped(clusterKeySlot), Summary: "Returns the slot of a key."},
			{Name: "cluster|countkeysinslot", Syntax: "slot", Arity: 3, Access: route.Read, Run: grouped(clusterCountKeysInSlot), Summary: "Counts the database's keys in a slot of this shard."},
			{Name: "cluster|getkeysinslot", Syntax: "slot count", Arity: 4, Flags: measured, Access: route.Read, NeedsAll: acl.ReadAccess, Run: grouped(clusterGetKeysInSlot), Summary: "Lists the database's keys in a slot of this shard."},
			{Name: "cluster|report", Syntax: "[SLOTS]", Arity: -2, Flags: admin | noMulti, Run: grouped(clusterReport), Cost: costTopology, Summary: "Returns each shard's nodes, slots, memory and move, as JSON."},
			{Name: "cluster|addshard", Syntax: "host raft-port", Arity: 4, Flags: admin | noMulti, Run: changesGroup(clusterAddShard), Summary: "Makes the empty group of a node a shard, with no slots."},
			{Name: "cluster|removeshard", Syntax: "id", Arity: 3, Flags: admin | noMulti, Run: changesGroup(clusterRemoveShard), Summary: "Takes a shard that has no slots out of the cluster."},
			{Name: "cluster|reclaimslots", Syntax: "DATALOSS [id ...]", Arity: -3, Flags: admin | noMulti, Run: changesGroup(clusterReclaimSlots), Summary: "Gives up lost shards, and gives each slot that has no owner one, without its filters."},
			{Name: "cluster|migrateslots", Syntax: "SLOTSRANGE first last [first last ...] NODE id", Arity: -7, Flags: admin | noMulti, Run: changesGroup(clusterMigrateSlots), Summary: "Begins to move slots of one shard to the shard of an id or a node."},
			{Name: "cluster|cancelslotmigrations", Arity: 2, Flags: admin | noMulti, Run: changesGroup(clusterCancel), Summary: "Abandons the move from this shard or to it, unless it is decided."},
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

// changesGroup is grouped for a command that changes members, leaders or slots, and so counts as a write of its pipeline.
func changesGroup(run func(*session.Session, route.Group, [][]byte) error) func(*session.Session, [][]byte) error {
	return grouped(func(s *session.Session, node route.Group, args [][]byte) error {
		err := run(s, node, args)
		if !errors.Is(err, route.ErrUnavailable) {
			s.NoteWrite()
		}
		return err
	})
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

// CLUSTER MYSHARDID
func clusterMyShardID(s *session.Session, _ route.Group, _ [][]byte) error {
	s.Reply.String(string(s.Engine.Options.Cluster.ShardID()))
	return nil
}

// CLUSTER MYSLOTS
func clusterMySlots(s *session.Session, _ route.Group, _ [][]byte) error {
	ranges := s.Engine.Options.Cluster.OwnRanges()
	s.Reply.Array(len(ranges))
	for _, r := range ranges {
		s.Reply.Array(3)
		s.Reply.Int(int64(r.First))
		s.Reply.Int(int64(r.Last))
		s.Reply.Int(int64(r.Epoch))
	}
	return nil
}

// CLUSTER KEYSLOT name
func clusterKeySlot(s *session.Session, _ route.Group, args [][]byte) error {
	s.Reply.Int(int64(slot.Of(string(args[2]))))
	return nil
}

func parseSlot(word []byte) (int, error) {
	at, ok := resp.ParseInt(word)
	if !ok || at < 0 || at >= slot.Count {
		return 0, errors.New("Invalid or out of range slot") //nolint:staticcheck // Redis's words
	}
	return int(at), nil
}

// CLUSTER COUNTKEYSINSLOT slot
func clusterCountKeysInSlot(s *session.Session, _ route.Group, args [][]byte) error {
	at, err := parseSlot(args[2])
	if err == nil {
		s.Reply.Int(int64(s.Keys.CountInSlot(at)))
	}
	return err
}

// CLUSTER GETKEYSINSLOT slot count
func clusterGetKeysInSlot(s *session.Session, _ route.Group, args [][]byte) error {
	at, err := parseSlot(args[2])
	count, ok := resp.ParseInt(args[3])
	if err != nil {
		return err
	} else if !ok || count < 0 {
		return errNotInteger
	}
	keys := s.Keys.KeysInSlot(at, int(count))
	if !s.AffordReply(keysReply(keys)) {
		return session.ErrNoRoom
	}
	s.Reply.Strings(keys)
	return nil
}

// CLUSTER REPORT [SLOTS]
func clusterReport(s *session.Session, _ route.Group, args [][]byte) error {
	bySlot := len(args) == 3 && resp.Is(args[2], "slots")
	if len(args) > 2 && !bySlot {
		return errSyntax
	}
	text, err := json.Marshal(s.Engine.Options.Cluster.Report(bySlot, s.Client.Secure))
	if err == nil {
		s.Reply.Bulk(text)
	}
	return err
}

// CLUSTER ADDSHARD host raft-port
func clusterAddShard(s *session.Session, _ route.Group, args [][]byte) error {
	id, err := s.Engine.Options.Cluster.AddShard(net.JoinHostPort(string(args[2][:min(len(args[2]), 512)]), string(resp.Clip(args[3]))))
	if err == nil {
		s.Reply.String(string(id))
	}
	return err
}

// CLUSTER REMOVESHARD id
func clusterRemoveShard(s *session.Session, _ route.Group, args [][]byte) error {
	return okUnless(s, s.Engine.Options.Cluster.RemoveShard(string(args[2])))
}

// CLUSTER RECLAIMSLOTS DATALOSS [id ...]
func clusterReclaimSlots(s *session.Session, _ route.Group, args [][]byte) error {
	if !resp.Is(args[2], "dataloss") || len(args[3:]) > cluster.MaxShards {
		return errSyntax
	}
	var lost []string
	for _, id := range args[3:] {
		lost = append(lost, string(resp.Clip(id)))
	}
	taken, err := s.Engine.Options.Cluster.Reclaim(lost)
	if err == nil {
		s.Reply.Int(int64(taken))
	}
	return err
}

// CLUSTER MIGRATESLOTS SLOTSRANGE first last [first last ...] NODE id
func clusterMigrateSlots(s *session.Session, _ route.Group, args [][]byte) error {
	bounds, target := args[3:len(args)-2], args[len(args)-1]
	if !resp.Is(args[2], "slotsrange") || !resp.Is(args[len(args)-2], "node") || len(bounds)%2 != 0 {
		return errSyntax
	}
	slots := new(slot.Set)
	for from, to := range pairs(bounds) {
		first, err := parseSlot(from)
		if err != nil {
			return err
		}
		last, err := parseSlot(to)
		if err != nil {
			return err
		} else if last < first {
			return errors.New("a range ends before it begins")
		}
		slots.Add(first, last)
	}
	return okUnless(s, s.Engine.Options.Cluster.Migrate(slots, string(target)))
}

// CLUSTER CANCELSLOTMIGRATIONS
func clusterCancel(s *session.Session, _ route.Group, _ [][]byte) error {
	return okUnless(s, s.Engine.Options.Cluster.Cancel())
}
