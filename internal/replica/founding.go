package replica

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

// findGroup takes a node without a group a step towards one. If a peer has a group, the
// node asks to join. It founds one only when every peer has said that it has none:
// any that is silent may hold the data. The error says what the node is waiting for.
func (n *Node) findGroup() error {
	var waiting error
	reports := map[string]report{}
	for _, address := range append(n.contacts(), n.config.Address) {
		s, recent := n.roster.last(address)
		switch {
		case address == n.config.Address:
			reports[address] = n.report()
		case !recent:
			waiting = errors.Join(waiting, fmt.Errorf("no answer from %s: %w", address, cmp.Or(s.err, errSilent)))
		case s.Group != "" && n.seeded:
			n.fail(fmt.Errorf("%s holds a single node's data, but %s is in a group already, and joining it would erase that data: "+
				"empty the directory to join, or run \"bloomd detach\" on it to have the single node back", n.config.Dir, address))
			return nil
		case s.Group != "" && s.Leader != "":
			return n.request(s.Leader, change{Kind: join, Group: s.Group, Node: n.config.Address})
		case s.Group != "":
			waiting = errors.Join(waiting, fmt.Errorf("the group of %s has no leader", address))
		case !slices.Equal(s.Peers, n.config.Peers):
			waiting = errors.Join(waiting, fmt.Errorf("%s was started with other peers: %q", address, s.Peers))
		default:
			reports[address] = s.report
		}
	}
	if waiting != nil {
		return waiting
	}
	switch {
	case len(n.config.Peers) == 2:
		return errors.New("two nodes found no group, since it would survive the loss of neither: start one alone, or three")
	case len(n.config.Peers) == 1 && !n.seeded && n.mayYetBePolled():
		return nil
	}
	founder, err := chooseFounder(n.config.Peers, reports)
	if err != nil || founder != n.config.Address {
		return err
	}
	return n.found(reports)
}

// mayYetBePolled reports whether it is too soon after the start to found a group alone. The node may have lost its directory
// after its group grew, and must not then serve empty filters. That group's members would poll it within this time.
func (n *Node) mayYetBePolled() bool {
	waited := time.Since(n.started)
	return waited < 2*n.pollInterval()+n.tick || n.port.Busy() && waited < 2*n.config.ElectionTimeout
}

var errSilent = errors.New("it is silent")

// chooseFounder returns the node that has data, or else the first.
func chooseFounder(peers []string, reports map[string]report) (string, error) {
	seeds := slices.DeleteFunc(slices.Clone(peers), func(address string) bool { return !reports[address].Seed })
	if len(seeds) > 1 {
		return "", fmt.Errorf("%q each hold a single node's data: a group starts from one, so empty the others' directories", seeds)
	}
	ids := map[consensus.ID]bool{}
	for _, r := range reports {
		ids[r.ID] = true
	}
	if len(ids) < len(peers) {
		return "", errors.New("two of the peers are the same node, or copies of one directory")
	}
	return append(seeds, peers[0])[0], nil
}

// found labels what the store holds as the group's first snapshot.
func (n *Node) found(reports map[string]report) error {
	n.joining.Lock()
	defer n.joining.Unlock()
	if n.groupID() != "" {
		return nil
	}
	var members consensus.Members
	for _, address := range n.config.Peers {
		members = append(members, consensus.Member{ID: reports[address].ID, Address: address, Voter: true})
	}
	group, label := newID(), consensus.Found(members)
	if err := n.changeMeta(func(m *meta) { m.Group, m.Label = group, label }); err != nil {
		return err
	}
	if err := n.newReplica(n.id(), consensus.NewLog(label, n.store.Tail(), consensus.Limits{})); err != nil {
		n.fail(err)
		return nil
	}
	n.group.Store(&group)
	n.config.Logger.Info("founded a group", "peers", n.config.Peers, "seeded", n.seeded)
	n.raft().Campaign() // there is no leader to wait for
	return nil
}

// adopt stores the id of a peer's group, if this node has none yet. The peer has addressed this node by its id, so it is a member there.
func (n *Node) adopt(group string) error {
	n.joining.Lock()
	defer n.joining.Unlock()
	switch own := n.groupID(); {
	case n.ctx.Err() != nil:
		return errors.New("this node is stopping")
	case own == group && own != "":
		return nil
	case own != "" || group == "":
		return errors.New("this node belongs to another group")
	case n.seeded:
		return errors.New("this node holds a single node's data")
	}
	if err := n.changeMeta(func(m *meta) { m.Group = group }); err != nil {
		return fmt.Errorf("this node cannot store the group's id: %w", err)
	}
	n.group.Store(&group)
	return nil
}

// checkCaller stops a node that has founded a group by itself, if another group has a member at its address.
func (n *Node) checkCaller(c caller) {
	if own := n.groupID(); c.IsMember && own != "" && own != c.Group && len(n.members()) == 1 && len(n.config.Peers) == 1 {
		n.fail(fmt.Errorf("this node has founded a group by itself, but %s is in another that has a member at this address: "+
			"to rejoin that, move %s aside and put its members in --peers", c.Address, n.config.Dir))
	}
}
