package replica

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

// A report is what a node says of itself when it is polled. Reports are used to found a group, to detect
// an old copy of a directory, to watch the members' disks, to choose a successor, and for CLUSTER's replies.
type report = struct {
	ID         consensus.ID
	Address    string
	Group      string // empty until it has one
	Peers      []string
	Seed       bool   // it has a single node's data, and no group
	Leader     string // the peer address of its leader
	ClientAddr string
	TLSAddr    string
	Durable    consensus.Point // see [consensus.Replica.Durable]
	Seen       consensus.Point // the most that the caller has reported as durable
	Memory     int64           // of its filters
	Room       int64           // on its disk, if its journal were empty
	Loading    bool
	DiskFull   bool
	Exhausted  bool // its disk has no room for what the leader sends, not even for a deletion
	Stopping   bool
}

// control is the service that any authenticated peer may call, whatever its group.
type control struct{ node *Node }

// A caller is the node that asks for a report.
type caller = struct {
	ID             consensus.ID
	Address, Group string
	IsMember       bool // the node that is asked is at the address of one of the group's members
}

// Report describes this node.
func (c control) Report(from caller, r *report) error {
	n := c.node
	if n.checkCaller(from); from.IsMember && len(n.members()) == 0 && checkAddress(from.Address) == nil {
		n.roster.caller.Store(&from.Address)
	}
	*r = n.report()
	r.Seen = n.roster.seen(from.ID)
	return nil
}

func (n *Node) report() report {
	group := n.groupID()
	return report{
		ID: n.id(), Address: n.config.Address, Group: group, Peers: n.config.Peers, Seed: n.seeded && group == "",
		Leader: n.leaderAddress(), ClientAddr: n.config.ClientAddr, TLSAddr: n.config.TLSAddr,
		Durable: n.raft().Durable(), Memory: n.store.Memory(), Room: n.store.Room(),
		Loading: n.loading(), DiskFull: n.store.WriteError() != nil, Exhausted: n.storage.exhausted.Load(), Stopping: n.stopping.Load(),
	}
}

func (n *Node) loading() bool { return !n.raft().Loaded() || n.storage.receiving.Load() > 0 }

// The roster polls other nodes, and keeps the latest report of each.
type roster struct {
	node   *Node
	caller atomic.Pointer[string] // the address of a peer whose group has a member at this address, while this node knows no members

	mu       sync.Mutex
	durable  map[consensus.ID]consensus.Point // guarded by mu; the most that each node has reported
	contacts map[string]*contact              // guarded by mu, by peer address
}

type contact struct {
	link   *link
	cancel context.CancelFunc

	// These are guarded by roster.mu.
	lastReport
	polling bool
	used    time.Time
}

// A lastReport is a node's latest report, and when it came.
type lastReport struct {
	report
	at  time.Time
	err error // of the latest attempt
}

// fit reports whether the node could lead.
func (s lastReport) fit() bool { return !s.Loading && !s.DiskFull && !s.Exhausted && !s.Stopping }

func (r *roster) contact(address string) *contact {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.contacts[address]
	if c == nil {
		ctx, cancel := context.WithCancel(r.node.ctx)
		dial := func() (net.Conn, error) { return r.node.port.Dial(address, peer.Request{Service: serviceControl}) }
		c = &contact{link: newLink(ctx, dial), cancel: cancel}
		r.contacts[address] = c
	}
	c.used = time.Now()
	return c
}

// poll asks a node for its report.
func (r *roster) poll(address string) (lastReport, error) {
	n, c := r.node, r.contact(address)
	var fresh report
	self := n.raft()
	// This node's own former address does not count: another group may have taken it.
	isMember := slices.ContainsFunc(n.members(), func(m consensus.Member) bool { return m.Address == address && m.ID != self.ID })
	err := c.link.call(n.requestTimeout, "Control.Report", caller{self.ID, n.config.Address, n.groupID(), isMember}, &fresh)
	if errors.Is(err, peer.ErrVersion) {
		n.warnings.Do(func() { n.config.Logger.Error("a peer runs another version", "peer", address, "error", err) })
	} else if err == nil && self.CheckSeen(fresh.Seen) != nil {
		n.fail(consensus.ErrOldCopy)
	}
	// If most members have moved, no leader can record that before they have found each other.
	if member, known := n.members().Find(fresh.ID.Raft()); err == nil && known && member.Address != address && fresh.Address == address {
		member.Address = address
		n.transport.announce(member)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if (c.err == nil) != (err == nil) && !c.at.IsZero() {
		// After a partition TCP may take minutes to try the old connections again.
		n.transport.disconnect(address)
	}
	if c.err = err; err == nil {
		c.report, c.at = fresh, time.Now()
		if most := r.durable[fresh.ID]; isMember {
			r.durable[fresh.ID] = consensus.Point{Term: max(most.Term, fresh.Durable.Term), Index: max(most.Index, fresh.Durable.Index)}
		}
	}
	return c.lastReport, err
}

// checkOldCopy asks the peers what they have seen of this node, which stops it if its directory is an old copy.
// Until it returns, the node neither takes Raft's messages nor ticks, so it cannot vote or lead.
func (n *Node) checkOldCopy() {
	defer close(n.oldCopyChecked)
	if n.groupID() == "" {
		return
	}
	n.roster.pollAll(append(n.contacts(), n.config.Peers...), n.config.ElectionTimeout)
}

// pollAll polls the other nodes among addresses, and waits a while for their answers.
func (r *roster) pollAll(addresses []string, timeout time.Duration) {
	n := r.node
	addresses = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(addresses))), func(address string) bool { return address == n.config.Address })
	polled := make(chan struct{}, len(addresses))
	for _, address := range addresses {
		n.running.Go(func() {
			_, _ = r.poll(address) // the contact keeps the error
			polled <- struct{}{}
		})
	}
	expired := time.After(timeout)
	for range addresses {
		select {
		case <-polled:
		case <-expired:
			return
		}
	}
}

// seen returns the most that a node has reported as durable.
func (r *roster) seen(id consensus.ID) consensus.Point {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.durable[id]
}

// refresh starts to poll the addresses, and forgets those that have not been of interest for a while.
func (r *roster) refresh(addresses []string) {
	for _, address := range addresses {
		c := r.contact(address)
		r.mu.Lock()
		idle := !c.polling
		c.polling = true
		r.mu.Unlock()
		if idle {
			r.node.running.Go(func() {
				_, _ = r.poll(address) // the contact keeps the error
				r.mu.Lock()
				c.polling = false
				r.mu.Unlock()
				r.node.changed.Fire()
			})
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for address, c := range r.contacts {
		if !slices.Contains(addresses, address) && time.Since(c.used) > time.Minute {
			c.cancel()
			r.node.transport.disconnect(address)
			delete(r.contacts, address)
		}
	}
}

// last returns the last report from an address, and whether it is recent.
func (r *roster) last(address string) (s lastReport, recent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.contacts[address]; c != nil {
		s = c.lastReport
	}
	return s, s.err == nil && time.Since(s.at) < 2*r.node.config.ElectionTimeout
}

// report is last for a member. What another node at its address says does not count.
func (r *roster) report(member consensus.Member) (lastReport, bool) {
	if s, recent := r.last(member.Address); s.ID == member.ID {
		return s, recent
	}
	return lastReport{}, false
}
