package cluster

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A directory that was emptied or put back from a copy does not show that, so only the other shards can tell a node
// that its log is not the shard's latest. The node holds requests until they have had their chance, and heeds what they say.
type admission struct {
	doubtful atomic.Bool // Admit has to look at the rest

	mu       sync.Mutex // guards the rest. It is taken before directory.mu
	newUntil time.Time  // a node that began without a group may be called until then
	askUntil time.Time  // a shard waits for the others' maps until then. Zero before it has begun to
	vetted   bool       // that wait is over
	call     *Request   // the last poll that was meant for a shard at this address
	calledAt time.Time
}

// ErrHeld says that a request has to wait.
var ErrHeld = errors.New("this node has yet to hear from the other shards")

var (
	errDisplaced = errors.New("a cluster has a shard at this node's address, and this group is not that shard: see \"When a shard is lost\" in docs/cluster.md")
	errUnjoined  = errors.New("this group was started with --shard, and owns no slots until \"bloomd cluster add-shard\" puts it in a cluster")
)

// Admit returns ErrHeld, or why this node must not answer from its keyspace, or nil.
func (n *Node) Admit() error {
	if n == nil || !n.admission.doubtful.Load() {
		return nil
	}
	return n.review(false)
}

// Refusal is Admit for what need not wait.
func (n *Node) Refusal() error {
	if err := n.Admit(); !errors.Is(err, ErrHeld) {
		return err
	}
	return nil
}

// beginAdmission comes before the node serves.
func (n *Node) beginAdmission() {
	a := &n.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.doubtful.Store(true); n.Host.Status().Group == "" {
		a.newUntil = time.Now().Add(n.pollInterval() + 2*n.retryInterval())
	}
}

// review is Admit's slow way, and must follow whatever may raise a doubt. caughtUp says that the keyspace had all of the log before the call.
func (n *Node) review(caughtUp bool) (err error) {
	a, now := &n.admission, time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	defer func() { a.doubtful.Store(err != nil || !a.vetted) }()
	s, _ := n.store.State()
	switch clustered := s != nil && n.Keys.Clustered(); {
	case !clustered && n.lastCall() != nil:
		return errDisplaced
	case s == nil && n.Shard:
		return errUnjoined
	case !clustered && now.Before(a.newUntil):
		return ErrHeld
	case clustered && !a.vetted:
		if a.askUntil.IsZero() {
			a.askUntil = now.Add(3 * n.ElectionTimeout) // after that, a shard that is down costs only its own slots
		}
		if n.watchAll(s); now.Before(a.askUntil) && !n.heardFromAll(s) {
			return ErrHeld
		}
	}
	if a.vetted = a.vetted || caughtUp; s != nil && s.supersededBy(n.directory.best(s)) {
		return ErrHeld // until the leader has logged it
	}
	return nil
}

func (n *Node) vetted() bool {
	n.admission.mu.Lock()
	defer n.admission.mu.Unlock()
	return n.admission.vetted
}

func (n *Node) heardFromAll(s *State) bool {
	members := n.directory.best(s).Members()
	n.directory.mu.Lock()
	defer n.directory.mu.Unlock()
	return !slices.ContainsFunc(members, func(shard Shard) bool {
		w := n.directory.watches[shard.ID]
		return shard.ID != s.Self && (w == nil || w.revision == 0)
	})
}

// supersededBy reports whether a newer map has taken from this shard what it still serves.
func (s *State) supersededBy(known Map) bool {
	return known.lost(s.Self) && !s.lost(s.Self) || !s.served().Without(known.SlotsOf(s.Self)).Empty()
}

// noteCall takes a poll that was meant for another shard.
func (n *Node) noteCall(request *Request) {
	a := &n.admission
	a.mu.Lock()
	a.call, a.calledAt = request, time.Now()
	a.mu.Unlock()
	_ = n.review(false) // Admit gives the error
}

// lastCall returns nil once the calls have stopped, as they do when their shard has been found elsewhere or given up. It needs admission.mu held.
func (n *Node) lastCall() *Request {
	if a := &n.admission; time.Since(a.calledAt) < 4*n.Patience() {
		return a.call
	}
	return nil
}

// standAside lets the leader of an empty group at a shard's address log that it owns no slots, as if it had been
// removed from the caller's cluster. That outlasts the calls. A group that holds filters keeps them, and only refuses.
func (n *Node) standAside() {
	n.admission.mu.Lock()
	call := n.lastCall()
	n.admission.mu.Unlock()
	if call == nil {
		return
	}
	n.warning.Do(func() {
		n.Logger.Error("refusing to serve, since a cluster has another shard at this address", "shard", call.To, "caller", call.Address)
	})
	status := n.Host.Status()
	if !status.Self.Leader {
		return
	}
	reply, err := n.seekLeader([]string{call.Address}, 2*n.ElectionTimeout, &Request{Op: opPoll, Cluster: call.Cluster, To: call.From}, nil)
	if err != nil || reply.Map == nil {
		return
	}
	if missing, known := reply.Map.Shard(call.To); known && !missing.Removed {
		_ = n.change(func(m *Machine) error { // tried again at the next tick
			if n.Keys.Clustered() {
				return nil
			}
			return m.Join(Shard{ID: ID(status.Group), Removed: true, Nodes: addresses(status, nil)}, *reply.Map)
		})
	}
}
