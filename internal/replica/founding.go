package replica

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/replica/raftlog"
)

// seek takes a node without a group a step towards one. If a peer has a group, the
// node asks to join. It founds one only when every peer has said that it has none:
// any that is silent may hold the data. The error says what the node is waiting for.
func (n *Node) seek() error {
	var waiting error
	reports := map[string]report{}
	for _, host := range n.config.Peers {
		s, recent := n.roster.last(host)
		switch {
		case host == n.config.Address:
			reports[host] = n.report()
		case !recent:
			waiting = errors.Join(waiting, fmt.Errorf("no answer from %s: %w", host, cmp.Or(s.err, errSilent)))
		case s.Group != "" && n.seeded:
			n.fail(fmt.Errorf("%s holds a single node's data, but %s is in a group already, and joining it would erase that data: "+
				"empty the directory to join, or run \"bloomd detach\" on it to have the single node back", n.config.Dir, host))
			return nil
		case s.Group != "" && s.Leader != "":
			return n.request(s.Leader, change{Kind: join, Group: s.Group, Node: n.config.Address})
		case s.Group != "":
			waiting = errors.Join(waiting, fmt.Errorf("the group of %s has no leader", host))
		case !slices.Equal(s.Peers, n.config.Peers):
			waiting = errors.Join(waiting, fmt.Errorf("%s was started with other peers: %q", host, s.Peers))
		default:
			reports[host] = s.report
		}
	}
	if waiting != nil {
		return waiting
	}
	founder, err := chooseFounder(n.config.Peers, reports)
	if err != nil || founder != n.config.Address {
		return err
	}
	return n.found(reports)
}

// foundingIndex is not 1, which needs no entry before it and so could be sent as a stand-in: see [entryLog.GetLog].
const foundingIndex = 2

var errSilent = errors.New("it is silent")

// chooseFounder returns the node that has data, or else the first.
func chooseFounder(peers []string, reports map[string]report) (string, error) {
	seeds := slices.DeleteFunc(slices.Clone(peers), func(host string) bool { return !reports[host].Seed })
	if len(seeds) > 1 {
		return "", fmt.Errorf("%q each hold a single node's data: a group starts from one, so empty the others' directories", seeds)
	}
	ids := map[raft.ServerID]bool{}
	for _, r := range reports {
		ids[r.ID] = true
	}
	if len(ids) < len(peers) {
		return "", errors.New("two of the peers are the same node, or copies of one directory")
	}
	return append(seeds, peers[0])[0], nil
}

// found labels what the store holds as the group's first snapshot, which names the members.
// No log precedes it, so Raft sends it to the others, and none can lead without it.
func (n *Node) found(reports map[string]report) error {
	n.joining.Lock()
	defer n.joining.Unlock()
	if n.groupID() != "" {
		return nil
	}
	first := label{Group: raftlog.NewID(), Index: foundingIndex, Term: 1, ConfigurationIndex: foundingIndex}
	for _, host := range n.config.Peers {
		id := reports[host].ID
		first.Configuration.Servers = append(first.Configuration.Servers, raft.Server{ID: id, Address: addressOf(id, host)})
	}
	if err := n.store.SetMeta(first.encode()); err != nil {
		return err
	}
	n.machine.index.Store(first.Index)
	n.config.Logger.Info("founded a group", "peers", n.config.Peers, "seeded", n.seeded)
	if err := n.enter(first.Group); err != nil {
		n.fail(err)
		return nil
	}
	// There is no leader to wait for. A timeout that has been shortened, however little, runs out at once.
	consensus := n.raft.Load()
	config := consensus.ReloadableConfig()
	config.HeartbeatTimeout--
	return consensus.ReloadConfig(config)
}

// adopt accepts a group that addresses this node by its id, and so has it as a member.
func (n *Node) adopt(group string) error {
	n.joining.Lock()
	defer n.joining.Unlock()
	switch own := n.groupID(); {
	case n.life.Err() != nil:
		return errors.New("this node is stopping")
	case own == group && own != "":
		return nil
	case own != "" || group == "":
		return errors.New("this node belongs to another group")
	case n.seeded:
		return errors.New("this node holds a single node's data")
	}
	if err := n.enter(group); err != nil {
		n.fail(err)
		return errors.New("this node has failed")
	}
	return nil
}
