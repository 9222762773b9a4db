package replica

import (
	"cmp"
	"errors"
	"fmt"
	"net/rpc"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/route"
)

// promotionLag is how many entries a new member may be behind when it gets its vote.
const promotionLag = 32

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
	err := n.change(transfer, string(n.id()))
	if err == nil && !n.await(nil, n.requestTimeout, func() bool { return n.raft().Leadership().Active() }) {
		return route.ErrUncertain
	}
	return err
}

// errNoAnswer is for a change that was sent to the leader, and may have been made.
var errNoAnswer = errors.New("the leader did not answer")

// change has the leader make a change, and waits out an election.
func (n *Node) change(kind changeKind, node string) error {
	mayHaveRun := false
	for deadline := time.Now().Add(2 * n.requestTimeout); time.Now().Before(deadline) && n.ctx.Err() == nil; time.Sleep(retryPause) {
		leader := n.leaderAddress()
		if leader == "" {
			continue
		}
		err := n.request(leader, change{kind, n.groupID(), node})
		if err == nil {
			return nil
		}
		mayHaveRun = mayHaveRun || errors.Is(err, errNoAnswer)
		refusal, answered := errors.AsType[rpc.ServerError](err)
		if !answered || string(refusal) == errRetry.Error() {
			continue
		}
		// An attempt that succeeded unseen can be the reason why the next is refused.
		if mayHaveRun || string(refusal) == route.ErrUncertain.Error() {
			return route.ErrUncertain
		}
		return err
	}
	if mayHaveRun {
		return route.ErrUncertain
	}
	return route.ErrUnavailable
}

// request returns the leader's error as an [rpc.ServerError]. After any other but errNoAnswer, the change was not sent.
func (n *Node) request(leader string, c change) error {
	if leader == n.config.Address {
		if err := (control{n}).Change(c, nil); err != nil {
			return rpc.ServerError(err.Error())
		}
		return nil
	}
	conn, err := n.roster.contact(leader).link.connect()
	if err != nil {
		return err
	}
	err = conn.call(3*n.requestTimeout, "Control.Change", c, new(bool))
	if _, answered := errors.AsType[rpc.ServerError](err); err == nil || answered || errors.Is(err, rpc.ErrShutdown) {
		return err
	}
	return fmt.Errorf("%w: %w", errNoAnswer, err)
}

// Change makes a change, if this node leads.
func (c control) Change(request change, _ *bool) error {
	n := c.node
	n.changing.Lock()
	defer n.changing.Unlock()
	l := n.raft().Leadership()
	if !l.Active() || l.Held() || request.Group != n.groupID() {
		return errRetry
	}
	if request.Kind == join {
		return n.addMember(l, request.Node)
	}
	members := n.members()
	i := slices.IndexFunc(members, func(m consensus.Member) bool { return string(m.ID) == request.Node || m.Address == request.Node })
	switch {
	case i < 0:
		return errors.New("the group has no such member")
	case request.Kind == remove:
		return n.removeMember(l, members[i])
	case request.Kind != transfer:
		return errors.New("the leader does not know this change")
	case members[i].ID == n.id():
		return nil
	}
	err := n.handOver(l, members[i].ID)
	if errors.Is(err, errLateSuccessor) {
		return route.ErrUncertain // it may still campaign
	}
	return err
}

// addMember adds the node at an address, or notes that a member has moved there.
// Another member that had that address has lost its directory, and is removed.
func (n *Node) addMember(l *consensus.Leadership, address string) error {
	s, err := n.roster.poll(address)
	switch {
	case err != nil:
		return fmt.Errorf("the leader cannot reach %s: %w", address, err)
	case s.Seed || s.Group != "" && s.Group != n.groupID():
		return fmt.Errorf("%s holds data that is not this group's", address)
	case s.Address != address:
		return fmt.Errorf("the node at %s calls itself %s", address, s.Address)
	}
	joiner, known := n.members().Find(s.ID.Raft())
	if joiner.Address == address {
		return nil
	}
	replaced := false
	for _, member := range n.members() {
		if member.Address == address {
			replaced = true
			n.config.Logger.Info("replacing a member that has lost its directory", "member", address)
			if err := n.reconfigure(l, func(all consensus.Members) consensus.Members { return all.Without(member.ID) }); err != nil {
				return err
			}
		}
	}
	if len(n.members()) >= maxMembers && !known {
		return fmt.Errorf("a group has at most %d members", maxMembers)
	}
	n.config.Logger.Info("adding a member", "member", address)
	joiner.ID, joiner.Address = s.ID, address // a voter that has moved keeps its vote
	err = n.reconfigure(l, func(all consensus.Members) consensus.Members { return all.With(joiner) })
	if replaced && errors.Is(err, errRetry) {
		return route.ErrUncertain // half of it is done, and the node will ask for the rest
	}
	return err
}

func (n *Node) removeMember(l *consensus.Leadership, member consensus.Member) error {
	rest, reachable := n.members().Without(member.ID).Voters(), 0
	for _, voter := range rest {
		if _, recent := n.roster.report(voter); recent || voter.ID == n.id() {
			reachable++
		}
	}
	if reachable <= len(rest)/2 {
		return errors.New("the group would be left without a majority that answers")
	}
	if member.ID == n.id() {
		return cmp.Or(n.handOver(l, ""), errRetry) // the successor removes this node
	}
	n.config.Logger.Info("removing a member", "member", member.Address)
	return n.reconfigure(l, func(all consensus.Members) consensus.Members { return all.Without(member.ID) })
}

// reconfigure changes one member, and waits until that is committed. It needs changing held.
func (n *Node) reconfigure(l *consensus.Leadership, change func(consensus.Members) consensus.Members) error {
	from := n.members()
	to := change(from)
	if err := n.raft().ChangeMembers(from, to); err != nil {
		return err
	}
	n.proposals.due.Wake()
	stored := func() bool { // only with the next entry has a majority stored that the change is committed
		now := n.raft().Status()
		return slices.Equal(now.Members, to) && n.raft().Applied().Index > now.At.Index
	}
	if n.await(&l.Progress, n.requestTimeout, func() bool { return stored() || !l.Active() }); !stored() {
		return route.ErrUncertain
	}
	return nil
}

// promote gives a vote to a member that has caught up.
func (n *Node) promote(l *consensus.Leadership) {
	for _, member := range n.members() {
		s, recent := n.roster.report(member)
		if member.Voter || !recent || s.Loading || s.Durable.Index == 0 ||
			n.raft().Progress()[member.ID.Raft()].Match+promotionLag < n.raft().Applied().Index {
			continue
		}
		n.startJob(func() error {
			n.changing.Lock()
			defer n.changing.Unlock()
			if !slices.Contains(n.members(), member) {
				return nil
			}
			n.config.Logger.Info("a new member has caught up, and votes", "member", member.Address)
			member.Voter = true
			return n.reconfigure(l, func(all consensus.Members) consensus.Members { return all.With(member) })
		})
	}
}

// askToJoin asks the leader to add a node that has started over, or one that has been started at another address.
func (n *Node) askToJoin() {
	members := n.members()
	self, isMember := members.Find(n.id().Raft())
	moved, unknown := isMember && self.Address != n.config.Address, len(members) == 0 && !n.addressed.Load()
	for _, address := range n.contacts() {
		if s, recent := n.roster.last(address); (moved || unknown) && recent && s.Leader != "" {
			n.startJob(func() error { return n.request(s.Leader, change{join, n.groupID(), n.config.Address}) })
		}
	}
}

func (n *Node) members() consensus.Members { return n.raft().Status().Members }

// leaderAddress returns "" if no leader is known.
func (n *Node) leaderAddress() string {
	if leader := n.leader.Load(); leader != nil {
		return leader.Address
	}
	if n.raft().Leadership().Active() {
		return n.config.Address
	}
	return ""
}
