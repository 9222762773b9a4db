package replica

import (
	"cmp"
	"errors"
	"fmt"
	"net/rpc"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// promotionLag is how many entries a new member may be behind when it gets its vote.
const promotionLag = 256

type changeKind uint8

const (
	join changeKind = iota + 1
	remove
	transfer
)

// A change is a request to the leader about a node.
type change = struct {
	Kind  changeKind
	Group string
	Node  string // a peer address; an id will do for a member
}

// Add makes the node at a peer address a member. It votes once it has caught up.
func (n *Node) Add(address string) error {
	if err := checkAddress(address); err != nil {
		return err
	}
	return n.change(join, address)
}

// Remove takes a member, named by its id or its peer address, out of the group.
func (n *Node) Remove(member string) error { return n.change(remove, member) }

// TakeOver makes this node the leader.
func (n *Node) TakeOver() error {
	err := n.change(transfer, string(n.id))
	if err == nil && !n.changed.await(n.life, n.patience, func() bool { return n.machine.reign.Load().leads() }) {
		return errors.New("another node won the election")
	}
	return err
}

// change has the leader make a change, and waits out an election.
func (n *Node) change(kind changeKind, node string) error {
	for deadline := time.Now().Add(2 * n.patience); time.Now().Before(deadline) && n.life.Err() == nil; time.Sleep(retryPause) {
		if leader := hostOf(n.leaderAddress()); leader != "" {
			err := n.request(leader, change{kind, n.groupID(), node})
			if refusal, answered := errors.AsType[rpc.ServerError](err); err == nil || answered && string(refusal) != errRetry.Error() {
				return err
			}
		}
	}
	return ErrUnavailable
}

func (n *Node) request(leader string, c change) error {
	if leader != n.config.Address {
		return n.roster.contact(leader).link.call(3*n.patience, "Control.Change", c, new(bool))
	}
	if err := (control{n}).Change(c, nil); err != nil {
		return rpc.ServerError(err.Error())
	}
	return nil
}

// Change makes a change, if this node leads.
func (c control) Change(request change, _ *bool) error {
	n := c.node
	n.changing.Lock()
	defer n.changing.Unlock()
	r := n.machine.reign.Load()
	if !r.leads() || r.handing.Load() || request.Group != n.groupID() {
		return errRetry
	}
	if request.Kind == join {
		return n.enrol(request.Node)
	}
	servers := n.servers()
	i := slices.IndexFunc(servers, func(s raft.Server) bool { return string(s.ID) == request.Node || hostOf(s.Address) == request.Node })
	switch {
	case i < 0:
		return errors.New("the group has no such member")
	case request.Kind == remove:
		return n.expel(r, servers[i])
	case request.Kind != transfer:
		return errors.New("the leader does not know this change")
	case servers[i].ID == n.id:
		return nil
	}
	return n.handOver(r, servers[i].ID)
}

// enrol adds the node at host, or notes that a member has moved there.
// A member that was at that address before has lost its directory, and goes.
func (n *Node) enrol(host string) error {
	s, err := n.roster.poll(host)
	switch {
	case err != nil:
		return fmt.Errorf("the leader cannot reach %s: %w", host, err)
	case s.Seed || s.Group != "" && s.Group != n.groupID():
		return fmt.Errorf("%s holds data that is not this group's", host)
	case s.Address != host:
		return fmt.Errorf("the node at %s calls itself %s", host, s.Address)
	}
	consensus, address, servers := n.raft.Load(), addressOf(s.ID, host), n.servers()
	if slices.ContainsFunc(servers, func(member raft.Server) bool { return member.Address == address }) {
		return nil
	}
	for _, member := range servers {
		if hostOf(member.Address) == host {
			n.config.Logger.Info("replacing a member that has lost its directory", "member", host)
			if err := n.reconfigure(consensus.RemoveServer(member.ID, 0, n.patience)); err != nil {
				return err
			}
		}
	}
	if len(n.servers()) >= maxMembers {
		return fmt.Errorf("a group has at most %d members", maxMembers)
	}
	n.config.Logger.Info("adding a member", "member", host)
	return n.reconfigure(consensus.AddNonvoter(s.ID, address, 0, n.patience)) // a voter keeps its vote
}

func (n *Node) expel(r *reign, member raft.Server) error {
	rest := slices.DeleteFunc(n.voters(), func(s raft.Server) bool { return s.ID == member.ID })
	reachable := 0
	for _, voter := range rest {
		if _, recent := n.roster.report(voter); recent || voter.ID == n.id {
			reachable++
		}
	}
	if reachable <= len(rest)/2 {
		return errors.New("the group would be left without a majority that answers")
	}
	if member.ID == n.id {
		return cmp.Or(n.handOver(r, ""), errRetry) // the heir removes this node
	}
	n.config.Logger.Info("removing a member", "member", hostOf(member.Address))
	return n.reconfigure(n.raft.Load().RemoveServer(member.ID, 0, n.patience))
}

func (n *Node) reconfigure(future raft.IndexFuture) error {
	err := n.outcome(future)
	if errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress) {
		return errRetry
	}
	return err
}

// promote gives a vote to a member that has caught up.
func (n *Node) promote() {
	for _, member := range n.servers() {
		s, recent := n.roster.report(member)
		// A report is up to a tick old, so it is measured against where this node stood then.
		if member.Suffrage == raft.Voter || !recent || s.Loading || s.Index == 0 || s.Index+promotionLag < s.ownIndex {
			continue
		}
		n.chore(func() error {
			n.changing.Lock()
			defer n.changing.Unlock()
			if !slices.Contains(n.servers(), member) {
				return nil
			}
			n.config.Logger.Info("a new member has caught up, and votes", "member", hostOf(member.Address))
			return n.reconfigure(n.raft.Load().AddVoter(member.ID, member.Address, 0, n.patience))
		})
	}
}

// announceMove tells the leader when this member has been started at another address.
func (n *Node) announceMove() {
	moved := slices.ContainsFunc(n.servers(), func(s raft.Server) bool { return s.ID == n.id && hostOf(s.Address) != n.config.Address })
	for _, host := range n.contacts() {
		if s, recent := n.roster.last(host); moved && recent && s.Leader != "" {
			n.chore(func() error { return n.request(s.Leader, change{join, n.groupID(), n.config.Address}) })
		}
	}
}

// servers returns the members, by the latest configuration. The slice is Raft's.
func (n *Node) servers() []raft.Server {
	if consensus := n.raft.Load(); consensus != nil {
		return consensus.GetConfiguration().Configuration().Servers
	}
	return nil
}

func (n *Node) voters() []raft.Server {
	return slices.DeleteFunc(slices.Clone(n.servers()), func(s raft.Server) bool { return s.Suffrage != raft.Voter })
}

func (n *Node) leaderAddress() (address raft.ServerAddress) {
	if consensus := n.raft.Load(); consensus != nil {
		address, _ = consensus.LeaderWithID()
	}
	return address
}
