package cluster

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/route"
)

// An admission decides whether a node may answer from its keyspace. Its directory may have been emptied, or put back from
// a copy, and only the other shards can tell it which slots it then lacks or has lost. So after a start it holds requests:
//
//	the directory        in no cluster                 of a shard
//	is the original      not at all                    until all shards have answered, or for three election timeouts
//	is new, or a copy    until a shard could call      until all shards have answered, and it refuses them after that time
//
// A follower also stops waiting once its leader has. See stampFile for how the original is known, and [State] for what the answers may show.
type admission struct {
	// Admit has to look at the rest if doubtful is set, or the keyspace's state is not the one that was reviewed.
	doubtful atomic.Bool
	reviewed atomic.Pointer[keyspace.Shard] // stored after doubtful, and loaded before it

	mu        sync.Mutex // guards the rest. It is taken before directory.mu
	original  bool       // by its stamp
	callsBy   time.Time  // a cluster that has a shard at this address has called by then
	answersBy time.Time  // zero until the node knows that it is of a shard
	vetted    bool       // the wait after the start is over
	displaced bool       // a shard has been expected at this address
	call      *Request   // the last poll that was meant for that shard; nil if it was before the start
	unheeded  bool       // heedCall has yet to look at that
	heededBy  time.Time  // the leader has had the time to heed the first call by then
	// reached is the furthest that another shard has seen this group's log get. It counts until the node is vetted or known to be outdated.
	reached  uint64
	outdated bool
}

// ErrHeld says that a request has to wait.
var ErrHeld = errors.New("this node has yet to hear from the other shards")

const seeLostShard = ": see docs/cluster-recovery.md"

var (
	errDisplaced = errors.New("a cluster has had a shard at this node's address, and this group is not that shard" + seeLostShard)
	errUnvetted  = errors.New("this node's directory is new or a copy, and it serves nothing until every other shard has answered" + seeLostShard)
	errOutdated  = errors.New(`this shard's directory is an old copy, and may lack acknowledged items: "bloomd cluster reclaim" accepts that` + seeLostShard)
	errUnjoined  = errors.New(`this group was started with --shard, and owns no slots until "bloomd cluster add-shard" puts it in a cluster`)
)

// Admit returns ErrHeld, or why this node must not answer from its keyspace, or nil.
func (n *Node) Admit() error {
	if n == nil || n.admission.reviewed.Load() == n.Keys.Shard() && !n.admission.doubtful.Load() {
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
	a, group := &n.admission, n.Host.Status().Group
	a.mu.Lock()
	defer a.mu.Unlock()
	// A directory that has been detached has another group's stamp, and its log may lack what that group had committed.
	if found, original := readStamp(n.Dir); found.group == group && group != "" {
		a.original, a.displaced = original && !found.displaced, found.displaced
	}
	a.callsBy = time.Now().Add(n.pollInterval() + 2*n.retryInterval())
	a.doubtful.Store(true)
}

// review is Admit's slow path, and must follow any news from another shard. caughtUp says that the keyspace had all of the log just before the call.
func (n *Node) review(caughtUp bool) error {
	a := &n.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	stored, s, status := n.observe()
	err := n.doubt(s, status)
	a.vetted = a.vetted || err == nil && caughtUp && status.Serving
	if err == nil && s != nil && n.directory.supersedes(s) {
		err = ErrHeld // until the leader has logged it
	}
	a.doubtful.Store(err != nil || !a.vetted)
	a.reviewed.Store(stored)
	return err
}

// observe returns the shard's state and the node's status as of one moment. A reload of the
// keyspace takes the state away for a while, which only the status of that while shows.
func (n *Node) observe() (*keyspace.Shard, *State, route.Status) {
	for {
		stored := n.Keys.Shard()
		s, _ := n.store.State()
		if status := n.Host.Status(); stored == n.Keys.Shard() {
			return stored, s, status
		}
	}
}

// doubt takes nil for a group that is in no cluster. It needs admission.mu held.
func (n *Node) doubt(s *State, status route.Status) error {
	a, now := &n.admission, time.Now()
	clustered := s != nil && s.slots() != nil
	// An add-shard that failed leaves a state without another shard.
	unjoined := n.Shard && (s == nil || len(s.Shards) == 1)
	if clustered || s != nil && a.call != nil && a.call.isFor(s) { // this node was only behind its group
		a.displaced, a.call = false, nil
	}
	switch {
	case a.displaced && now.Before(a.heededBy), unjoined && status.Self.Loading:
		return ErrHeld
	case a.displaced:
		return errDisplaced
	case unjoined:
		return errUnjoined
	case !a.vetted && !clustered && !a.original && now.Before(a.callsBy):
		return ErrHeld
	case s == nil:
		return nil
	}
	standing := s.standing(ID(status.Group))
	switch {
	case errors.Is(standing, errBarred):
		return standing
	case standing == nil && s.Outdated && !s.self().Removed:
		a.outdated = true
		return errOutdated
	case standing == nil && (a.vetted || !clustered || s.self().Removed):
		return nil
	}
	if a.answersBy.IsZero() {
		a.answersBy = now.Add(3 * n.ElectionTimeout)
	}
	switch n.watchAll(s); {
	case a.lags(status):
		return ErrHeld // until this node has caught up, or its leader has logged that it cannot
	case standing == nil && n.directory.heardFromAll(s):
		return nil
	case now.Before(a.answersBy):
		return ErrHeld
	case standing == nil && !a.original:
		return errUnvetted
	}
	return standing // nil for the original directory: a shard that is down costs only its own slots
}

// lags reports whether another shard has seen more of this group's log than the node has applied. It needs mu held.
func (a *admission) lags(status route.Status) bool {
	return !a.vetted && !a.outdated && a.reached > status.Self.Index
}

// noteProgress takes what another shard last saw of this one.
func (n *Node) noteProgress(seen Progress) {
	n.admission.mu.Lock()
	defer n.admission.mu.Unlock()
	if seen.Group == ID(n.Host.Status().Group) {
		n.admission.reached = max(n.admission.reached, seen.Index)
	}
}

// leadsWithOldLog reports whether the group has lost entries. Only a leader can tell, since it has applied all that there are.
func (n *Node) leadsWithOldLog() bool {
	n.admission.mu.Lock()
	defer n.admission.mu.Unlock()
	status := n.Host.Status()
	return status.Self.Leader && n.admission.lags(status)
}

// informed is the argument of [Machine.Handle]. A node can be that before it is vetted, which waits for its moves to end.
func (n *Node) informed() bool {
	s, err := n.store.State()
	return n.Admit() == nil || err == nil && n.directory.informs(s)
}

func (n *Node) displaced() bool {
	n.admission.mu.Lock()
	defer n.admission.mu.Unlock()
	return n.admission.displaced
}

func (n *Node) vetted() bool {
	n.admission.mu.Lock()
	defer n.admission.mu.Unlock()
	return n.admission.vetted
}

// settled reports whether the node has had the time to hear from the other shards, whatever came of that.
func (n *Node) settled() bool {
	a := &n.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.vetted || !a.answersBy.IsZero() && time.Now().After(a.answersBy)
}

func (n *Node) setVetted() {
	n.admission.mu.Lock()
	defer n.admission.mu.Unlock()
	n.admission.vetted = true
}

// noteCall takes a poll that was meant for a shard which this node is not of.
func (n *Node) noteCall(call *Request) {
	a := &n.admission
	a.mu.Lock()
	// A caller that has just started may have an old map, so it stops no node that is serving.
	if call.From != "" && (call.Settled || !a.vetted) {
		if !a.displaced {
			a.heededBy = time.Now().Add(2 * n.ElectionTimeout)
		}
		a.displaced, a.call, a.unheeded = true, call, true
		n.admissionDue.Wake()
	}
	a.mu.Unlock()
	_ = n.review(false) // Admit gives the error
}

// keepAdmission does the part of an admission that waits for other nodes or the disk.
func (n *Node) keepAdmission() {
	type content struct {
		stamp
		served slot.Set
	}
	var stamped content
	n.every(n.retryInterval(), n.admissionDue, func() {
		status := n.Host.Status()
		if !status.Serving {
			_ = n.Admit() // which begins to poll the other shards
			return
		}
		n.heedCall(status)
		n.claim(status)
		if leader, _ := status.Leader(); !leader.Self && !n.vetted() && n.Keys.Clustered() {
			if reply, _ := n.Host.Call(leader.PeerAddr, 2*n.ElectionTimeout, &Request{Op: opVouch}); reply.Led && reply.Error == "" {
				n.setVetted()
			}
		}
		err := n.review(n.Host.Status().Serving) // status may be seconds old by now
		if err != nil && !errors.Is(err, ErrHeld) && !errors.Is(err, errUnjoined) {
			n.refusals.Do(func() { n.Logger.Error("refusing to serve", "reason", err) })
		}
		// This is stamped while requests are still held, so that a node that has refused one goes on refusing after a restart.
		next := content{stamp{status.Group, n.displaced()}, *n.ownSlots()}
		if next != stamped && (err == nil && n.vetted() || next.displaced) {
			if err := next.write(n.Dir); err != nil {
				n.stampErrors.Do(func() { n.Logger.Warn("cannot write "+stampFile, "error", err) })
				return
			}
			stamped = next
		}
	})
}

// heedCall asks the shard that has called for its map. If that has no shard here after all, the node goes on serving.
func (n *Node) heedCall(status route.Status) {
	a := &n.admission
	a.mu.Lock()
	call, due := a.call, a.unheeded
	a.unheeded = false // if this fails, the caller calls again
	a.mu.Unlock()
	if call == nil || !due {
		return
	}
	reply, err := n.seekLeader([]string{call.Address}, 2*n.ElectionTimeout, &Request{Op: opPoll, Cluster: call.Cluster, To: call.From}, nil)
	if err != nil || reply.Map == nil {
		return
	}
	expected, _ := reply.Map.Shard(call.To)
	left := expected.Removed && !expected.Lost || !slices.Contains(expected.peers(), status.Self.PeerAddr)
	if left && call.To != ID(status.Group) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.displaced, a.call = false, nil
		return
	}
	_ = n.change(func(m *Machine) error { return m.Heed(shardOf(status), call.To, *reply.Map) }) // a group that holds filters only refuses
}
