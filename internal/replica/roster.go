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

// A report is what a node says of itself. The founding rests on reports, and they tell
// an old copy of a directory. Otherwise they serve CLUSTER's replies and the choice of a successor.
type report = struct {
	ID         consensus.ID
	Address    string
	Group      string // empty until it has one
	Peers      []string
	Seed       bool   // it has a single node's data, and no group
	Leader     string // the peer address of its leader
	ClientAddr string
	TLSAddr    string
	Durable    consensus.Point // its index has been applied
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

// The roster keeps the latest report of each node that this one has to do with.
type roster struct {
	node   *Node
	caller atomic.Pointer[string] // a member of a group that has a place for this node, which has none

	mu       sync.Mutex
	durable  map[consensus.ID]consensus.Point // guarded by mu; the most that each node has reported
	contacts map[string]*contact              // guarded by mu, by peer address
}

type contact struct {
	link   *link
	forget context.CancelFunc

	// These are guarded by roster.mu.
	sighting
	polling bool
	used    time.Time
}

// A sighting is a node's last report.
type sighting struct {
	report
	at  time.Time
	err error // of the latest attempt
}

func (s sighting) fit() bool { return !s.Loading && !s.DiskFull && !s.Exhausted && !s.Stopping }

func (r *roster) contact(host string) *contact {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.contacts[host]
	if c == nil {
		life, forget := context.WithCancel(r.node.life)
		dial := func() (net.Conn, error) { return r.node.port.Dial(host, peer.Request{Service: serviceControl}) }
		c = &contact{link: newLink(life, dial), forget: forget}
		r.contacts[host] = c
	}
	c.used = time.Now()
	return c
}

// poll asks a node for its report.
func (r *roster) poll(host string) (sighting, error) {
	n, c := r.node, r.contact(host)
	var fresh report
	self := n.raft()
	// This node's own former address does not count: another group may have taken it.
	isMember := slices.ContainsFunc(n.members(), func(m consensus.Member) bool { return m.Address == host && m.ID != self.ID })
	err := c.link.call(n.patience, "Control.Report", caller{self.ID, n.config.Address, n.groupID(), isMember}, &fresh)
	if errors.Is(err, peer.ErrVersion) {
		n.complaints.Do(func() { n.config.Logger.Error("a peer runs another version", "peer", host, "error", err) })
	} else if err == nil && self.CheckSeen(fresh.Seen) != nil {
		n.fail(consensus.ErrOldCopy)
	}
	// If most members have moved, no leader can record that before they have found each other.
	if member, known := n.members().Find(fresh.ID.Raft()); err == nil && known && member.Address != host && fresh.Address == host {
		member.Address = host
		n.transport.announce(member)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if (c.err == nil) != (err == nil) && !c.at.IsZero() {
		// After a partition TCP may take minutes to try the old connections again.
		n.transport.reset(func(m consensus.Member) bool { return m.Address == host })
	}
	if c.err = err; err == nil {
		c.report, c.at = fresh, time.Now()
		if most := r.durable[fresh.ID]; isMember {
			r.durable[fresh.ID] = consensus.Point{Term: max(most.Term, fresh.Durable.Term), Index: max(most.Index, fresh.Durable.Index)}
		}
	}
	return c.sighting, err
}

// vet keeps a member from voting and from leading until each peer that answers in time has said what it has seen of it.
func (n *Node) vet() {
	defer close(n.vetted)
	if n.groupID() == "" {
		return
	}
	n.roster.pollAll(append(n.contacts(), n.config.Peers...), n.config.ElectionTimeout) // which stops an old copy
}

// pollAll polls the other nodes among hosts, and waits a while for their answers.
func (r *roster) pollAll(hosts []string, patience time.Duration) {
	n := r.node
	hosts = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(hosts))), func(host string) bool { return host == n.config.Address })
	polled := make(chan struct{}, len(hosts))
	for _, host := range hosts {
		n.running.Go(func() {
			_, _ = r.poll(host) // the contact keeps the error
			polled <- struct{}{}
		})
	}
	timeout := time.After(patience)
	for range hosts {
		select {
		case <-polled:
		case <-timeout:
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

// refresh starts to poll the hosts, and forgets those that have not been of interest for a while.
func (r *roster) refresh(hosts []string) {
	for _, host := range hosts {
		c := r.contact(host)
		r.mu.Lock()
		idle := !c.polling
		c.polling = true
		r.mu.Unlock()
		if idle {
			r.node.running.Go(func() {
				_, _ = r.poll(host) // the contact keeps the error
				r.mu.Lock()
				c.polling = false
				r.mu.Unlock()
				r.node.changed.Fire()
			})
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for host, c := range r.contacts {
		if !slices.Contains(hosts, host) && time.Since(c.used) > time.Minute {
			c.forget()
			r.node.transport.reset(func(m consensus.Member) bool { return m.Address == host })
			delete(r.contacts, host)
		}
	}
}

// last returns a host's last report, and whether it is recent.
func (r *roster) last(host string) (s sighting, recent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.contacts[host]; c != nil {
		s = c.sighting
	}
	return s, s.err == nil && time.Since(s.at) < 2*r.node.config.ElectionTimeout
}

// report is last for a member. What another node at its address says does not count.
func (r *roster) report(member consensus.Member) (sighting, bool) {
	if s, recent := r.last(member.Address); s.ID == member.ID {
		return s, recent
	}
	return sighting{}, false
}
