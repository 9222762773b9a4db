package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/route"
)

// A Host is the node of a group that a [Node] runs on.
type Host interface {
	// Lead runs do where commands run, if this node leads. If do returns true, it then waits until all that
	// do could see is committed, and it is certain that this node still led. It reports whether all that happened.
	Lead(do func(term uint64) (confirm bool)) bool
	// Call sends a request to the peer port of any node, which passes it to [Node.Serve].
	// Those of a move go apart from the others, so that neither waits behind the other.
	Call(address string, timeout time.Duration, request *Request) (Reply, error)
	Status() route.Status
}

// Config describes a [Node].
type Config struct {
	Host            Host
	Keys            *keyspace.Keyspace
	Dir             string // the data directory
	ElectionTimeout time.Duration
	Logger          *slog.Logger
	Shard           bool // the group serves nothing while it is in no cluster
}

// A Node is one process's part in a cluster. While its group is in none, it only listens for one that expects a shard here.
type Node struct {
	Config
	store        Store
	tick         time.Duration
	due          notify.Wakeup // the machine may have work
	admissionDue notify.Wakeup

	mu      sync.Mutex // guards the next three, and is held to use the machine
	machine *Machine
	term    uint64 // the machine's
	// inviting has the addresses of the groups that this one is adding, and until when at most.
	inviting map[string]time.Time

	silence               atomic.Int64 // the machine's, at the last tick
	claimOrdered          atomic.Bool  // add-shard has named this group, which was founded from a shard's directory
	directory             directory
	admission             admission
	refusals, stampErrors rate.Sometimes // of the log

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// NewNode returns a node, which must be started and closed.
func NewNode(config Config) *Node {
	n := &Node{Config: config, store: Store{Keys: config.Keys}, tick: config.ElectionTimeout / 5, due: notify.NewWakeup(), admissionDue: notify.NewWakeup()}
	n.life, n.stop = context.WithCancel(context.Background())
	n.directory.watches, n.inviting = map[ID]*watch{}, map[string]time.Time{}
	n.refusals.Interval, n.stampErrors.Interval = time.Minute, time.Hour
	return n
}

// Start lets the node carry out moves and watch the other shards.
func (n *Node) Start() {
	n.beginAdmission()
	n.running.Go(n.drive)
	n.running.Go(n.keepAdmission)
	n.running.Go(func() { n.every(n.tick, nil, n.onTick) })
}

// every calls do at intervals, and when woken, for as long as the node lives.
func (n *Node) every(interval time.Duration, woken notify.Wakeup, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-n.life.Done():
			return
		case <-ticker.C:
		case <-woken:
		}
		do()
	}
}

// Close stops the node. The host's calls must end too, or it waits for them.
func (n *Node) Close() {
	n.directory.mu.Lock()
	n.stop()
	n.directory.mu.Unlock()
	n.running.Wait()
}

// Patience is how long a request waits for a slot that is changing hands.
func (n *Node) Patience() time.Duration { return 5 * n.ElectionTimeout }

var errNotLeading = errors.New("this node does not lead")

// use calls do with the machine of the present leadership. See [Host.Lead] for what it returns.
func (n *Node) use(do func(*Machine) (confirm bool)) bool {
	return n.Host.Lead(func(term uint64) bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.machine == nil || n.term != term {
			n.machine, n.term = NewMachine(&n.store, keyspace.ExportStep), term
		}
		before, _ := n.store.State()
		confirm := do(n.machine)
		if after, _ := n.store.State(); after != before {
			n.narrate(before, after)
			n.due.Wake()
			n.admissionDue.Wake()
		}
		_ = n.machine.Flush() // in a group only a confirmation can fail
		return confirm
	})
}

// change is use for a change that has to be committed.
func (n *Node) change(do func(*Machine) error) (err error) {
	if !n.use(func(m *Machine) bool { err = do(m); return true }) {
		return errNotLeading
	}
	return err
}

// narrate logs the steps of a move that an operator would look for.
func (n *Node) narrate(before, after *State) {
	if before == nil || after == nil {
		return
	}
	was, is := before.Move, after.Move
	lost, released := before.served().Without(after.served()), was.undecided() && is != nil && is.Phase == Released
	switch {
	case after.lost(after.Self) && !before.lost(after.Self):
		n.Logger.Warn("this shard has been given up as lost: it redirects all clients, and keeps its filters" + seeLostShard)
	case !released && !lost.Empty():
		n.Logger.Warn("dropping an old copy's filters of slots that have moved to other shards", "slots", lost.Len())
	case is != nil && !was.is(is):
		n.Logger.Info("moving slots", "from", is.Source, "to", is.Target, "slots", is.Slots.Len(), "attempt", is.Retries+1)
	case was == nil || is != nil:
	case was.Phase == Released || after.At(was.Slots.Next(0)).Owner == was.Target:
		n.Logger.Info("the slots have moved", "from", was.Source, "to", was.Target, "slots", was.Slots.Len())
	case was.Source == after.Self:
		n.Logger.Warn("abandoned a move", "to", was.Target, "reason", after.Failure)
	}
}

func (n *Node) onTick() {
	s, err := n.store.State()
	if err != nil {
		return
	}
	n.watchAll(s)
	if status := n.Host.Status(); status.Self.Leader && s.standing(ID(status.Group)) == nil {
		heard, old := n.directory.hints(), n.leadsWithOldLog()
		n.use(func(m *Machine) bool {
			// What cannot be logged now is tried again at the next tick.
			if old {
				_ = m.markOutdated()
			}
			_, _, _ = m.Tick(), m.Learn(heard), m.SetNodes(addresses(status, s.self().Nodes))
			n.silence.Store(int64(m.silence))
			return false
		})
		n.due.Wake()
	} else if n.mu.TryLock() {
		n.machine = nil // with what it knew of a stream
		n.silence.Store(0)
		n.mu.Unlock()
	}
}

// shardOf describes a group that is about to become a shard.
func shardOf(status route.Status) Shard {
	return Shard{ID: ID(status.Group), Group: ID(status.Group), Nodes: addresses(status, nil)}
}

// addresses returns those of a group's members, in a lasting order. One that has not been heard from keeps what it had.
func addresses(status route.Status, known []Address) (nodes []Address) {
	for _, member := range status.Members {
		address := Address{member.ID, member.PeerAddr, member.ClientAddr, member.TLSAddr}
		for _, old := range known {
			if old.Node == member.ID && member.ClientAddr == "" {
				address.Client, address.TLS = old.Client, old.TLS
			}
		}
		nodes = append(nodes, address)
	}
	slices.SortFunc(nodes, func(a, b Address) int { return cmp.Compare(a.Node, b.Node) })
	return nodes
}

// runsShard reports whether this group is the one that the other shards take for the shard.
func (n *Node) runsShard() bool {
	s, err := n.store.State()
	return err == nil && s.standing(ID(n.Host.Status().Group)) == nil
}

// drive runs the machine, one message at a time.
func (n *Node) drive() {
	for n.life.Err() == nil {
		var message *Message
		var from *Machine
		var more bool
		led := n.use(func(m *Machine) bool {
			if from = m; !n.runsShard() {
				return false
			}
			message, more, _ = m.Next(n.Admit() == nil) // what cannot be logged now is tried again at the next tick
			return message != nil && message.NeedsCommit()
		})
		if led && message != nil {
			reply, _ := n.askOnce(message.To, n.messageTimeout(message), &Request{Op: opMove, Message: message})
			n.use(func(m *Machine) bool {
				if m == from {
					_ = m.Answered(message, reply.Answer)
				}
				return false
			})
		} else if !led || !more {
			select {
			case <-n.life.Done():
			case <-n.due:
			}
		}
	}
}

// messageTimeout allows for a target that waits for its disk. Writers do not wait as long: see [Machine.Tick].
func (n *Node) messageTimeout(message *Message) time.Duration {
	if message.Kind == Data && !message.Portion.Last {
		return 12 * n.Patience()
	}
	return n.Patience()
}
