package replica

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

// A report is what a node says of itself. Only the founding rests on reports;
// otherwise they serve CLUSTER's replies and the choice of an heir.
type report = struct {
	ID         raft.ServerID
	Address    string
	Group      string // empty until it has one
	Peers      []string
	Seed       bool   // it has a single node's data, and no group
	Leader     string // the peer address of its leader
	ClientAddr string
	Index      uint64 // applied
	Loading    bool
	DiskFull   bool
	Exhausted  bool // its disk has no room even for a deletion
	Stopping   bool
}

// control is the service that any proven peer may call, whatever its group.
type control struct{ node *Node }

// Report describes this node.
func (c control) Report(_ bool, r *report) error {
	*r = c.node.report()
	return nil
}

func (n *Node) report() report {
	m, group := n.machine, n.groupID()
	return report{
		ID: n.id, Address: n.config.Address, Group: group, Peers: n.config.Peers, Seed: n.seeded && group == "",
		Leader: hostOf(n.leaderAddress()), ClientAddr: n.config.ClientAddr, Index: m.index.Load(),
		Loading: !m.whole.Load(), DiskFull: n.store.Writable() != nil, Exhausted: n.store.Exhausted(), Stopping: n.stopping.Load(),
	}
}

// The roster keeps the latest report of each node that this one has to do with.
type roster struct {
	node *Node

	mu       sync.Mutex
	contacts map[string]*contact // guarded by mu, by peer address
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
	at       time.Time
	ownIndex uint64 // what this node had applied when it asked
	err      error  // of the latest attempt
}

func (s sighting) fit() bool { return !s.Loading && !s.DiskFull && !s.Stopping }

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
	c := r.contact(host)
	var fresh report
	ownIndex := r.node.machine.index.Load()
	err := c.link.call(r.node.patience, "Control.Report", true, &fresh)
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.err = err; err == nil {
		c.report, c.at, c.ownIndex = fresh, time.Now(), ownIndex
	}
	return c.sighting, err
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
				r.node.changed.fire()
			})
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for host, c := range r.contacts {
		if !slices.Contains(hosts, host) && time.Since(c.used) > time.Minute {
			c.forget()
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
func (r *roster) report(member raft.Server) (sighting, bool) {
	if s, recent := r.last(hostOf(member.Address)); s.ID == member.ID {
		return s, recent
	}
	return sighting{}, false
}
