// Package replica runs one node of a replicated group. Package consensus decides;
// this one gives it a clock, the data directory and the peer port, and does the waiting.
//
// A follower passes writes to the leader (forward.go). It answers lookups itself, once
// it has applied what the leader had committed when they arrived (client.go).
package replica

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/persist"
)

// A Node is one member of a group, or one that is to become a member.
type Node struct {
	config         Config
	seeded         bool // it began with a single node's data, and no group
	started        time.Time
	tick           time.Duration
	requestTimeout time.Duration // how long a request waits for the group

	keys       *keyspace.Keyspace
	store      *persist.Member
	port       *peer.Port
	transport  transport
	roster     roster
	storage    storage
	proposals  proposals
	room       atomic.Pointer[majorityRoom] // nil until this node has led
	reads      readGatherer
	cluster    *cluster.Node
	newSession func() route.ForwardedSession

	joining sync.Mutex // held to set group, which happens once
	group   atomic.Pointer[string]
	replica atomic.Pointer[consensus.Replica] // replaced by a founder, and by a node that starts over

	addressed      atomic.Bool   // a peer has addressed it by its id, so it is a member
	oldCopyChecked chan struct{} // closed when checkOldCopy is done

	leader   atomic.Pointer[leader] // nil unless another node leads
	changed  notify.Signal          // fires when a role, a leader or a report has changed, and at each tick
	roleDue  notify.Wakeup
	lagging  atomic.Bool // see measureLag
	inStep   atomic.Bool // it has caught up with a leader, and has not lagged since
	stopping atomic.Bool
	sessions atomic.Uint64 // numbers the clients

	changing sync.Mutex // held by the leader to change the members
	job      sync.Mutex // held while a job of startJob runs
	warnings rate.Sometimes

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
}

// Open loads a node's directory into a new keyspace, which must have the options
// Stored and LogDefaults, and starts that. A single node's directory becomes a member's.
func Open(config Config, keys *keyspace.Keyspace) (*Node, error) {
	config, err := config.Normalize()
	if err != nil {
		return nil, err
	}
	n := &Node{
		config: config, keys: keys, roleDue: notify.NewWakeup(), oldCopyChecked: make(chan struct{}),
		tick: config.ElectionTimeout / consensus.ElectionTicks, requestTimeout: 5 * config.ElectionTimeout,
	}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	n.warnings.Interval = 10 * time.Second
	n.roster = roster{node: n, contacts: map[string]*contact{}, durable: map[consensus.ID]consensus.Point{}}
	n.transport = transport{node: n, peers: map[uint64]*remote{}, announced: map[uint64]consensus.Member{}}
	n.storage = storage{node: n, writes: notify.NewWakeup(), applies: notify.NewWakeup(), installs: make(chan install)}
	n.proposals.due, n.cluster = notify.NewWakeup(), n.newCluster()
	n.port, err = peer.Listen(peer.Config{Bind: config.Bind, Address: config.Address, Credentials: config.Credentials, Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	if err := n.load(); err != nil {
		n.port.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) load() error {
	n.keys.Follow(true)
	d, err := openDirectory(persist.Options{Dir: n.config.Dir, Logger: n.config.Logger, FS: n.config.fs}, n.keys)
	if err != nil {
		return err
	}
	n.store = d.store
	n.group.Store(&d.meta.Group)
	switch {
	case d.meta.OldCopy:
		err = n.withRemedy(consensus.ErrOldCopy)
	case d.meta.Diverged:
		err = n.withRemedy(consensus.ErrDiverged)
	default:
		err = n.newReplica(d.meta.Node, d.log)
	}
	if err != nil {
		return errors.Join(err, n.store.CloseWithoutSave())
	}
	n.seeded = d.meta.Group == "" && (n.keys.Stats().Keys != [keyspace.Databases]int{} || n.keys.Clustered())
	n.storage.room = n.store.Log(n.storage.mayWait)
	n.keys.Start(n.newRecordLog())
	n.store.Start(&n.storage)
	return nil
}

func (n *Node) newReplica(id consensus.ID, log *consensus.Log) error {
	r, err := consensus.New(consensus.Config{
		ID: id, Host: raftHost{n}, Log: log, Journal: n.store, Keys: n.keys, Load: loader(n.store),
		Logger: raftLogger{n.config.Logger}, Nonce: rand.Uint64(),
	})
	if err == nil {
		n.replica.Store(r)
		n.roleDue.Wake()
	}
	return err
}

func (n *Node) raft() *consensus.Replica { return n.replica.Load() }

func (n *Node) id() consensus.ID { return n.raft().ID }

// raftHost is the node as a [consensus.Host].
type raftHost struct{ *Node }

func (h raftHost) WantWrite()     { h.storage.writes.Wake() }
func (h raftHost) WantApply()     { h.storage.applies.Wake() }
func (h raftHost) WantSnapshot()  { h.storage.snapshotWanted.Store(true) }
func (h raftHost) Changed()       { h.roleDue.Wake() }
func (h raftHost) Fail(err error) { h.fail(err) }

// Start lets the node talk to its peers. newSession makes the sessions of other nodes' clients.
func (n *Node) Start(newSession func() route.ForwardedSession) {
	n.newSession, n.started = newSession, time.Now()
	n.cluster.Start()
	n.port.Serve(n.admit)
	n.running.Go(n.storage.write)
	n.running.Go(n.storage.apply)
	n.running.Go(n.trackRole)
	n.running.Go(n.watch)
	n.running.Go(func() {
		n.checkOldCopy()
		n.every(n.tick, func() {
			n.raft().Tick()
			n.changed.Fire()
		})
		n.changed.Fire()
	})
}

// every calls do at intervals, for as long as the node lives.
func (n *Node) every(interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for n.ctx.Err() == nil {
		do()
		select {
		case <-n.ctx.Done():
		case <-ticker.C:
		}
	}
}

// await reports whether a condition came true in time. It looks again at each tick, and whenever signal fires, which may be nil.
func (n *Node) await(signal *notify.Signal, timeout time.Duration, condition func() bool) bool {
	if condition() {
		return true
	}
	for deadline := time.Now().Add(timeout); ; {
		var fired <-chan struct{}
		if signal != nil {
			fired = signal.Next()
		}
		changed := n.changed.Next()
		if condition() {
			return true
		}
		if n.ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		select {
		case <-fired:
		case <-changed:
		}
	}
}

func (n *Node) groupID() string { return *n.group.Load() }

// fail takes the node out of service.
func (n *Node) fail(err error) { n.stop(n.withRemedy(err)) }

// withRemedy adds what to do to an error that says that the directory and the group do not belong together.
func (n *Node) withRemedy(err error) error {
	switch {
	case errors.Is(err, consensus.ErrOldCopy):
		return fmt.Errorf("%s: %w. It could vote away acknowledged adds: empty the directory and start the node again, "+
			"and it fetches everything from the group; or run \"bloomd detach\" to use it apart from the group", n.config.Dir, err)
	case errors.Is(err, consensus.ErrDiverged):
		return fmt.Errorf("%s: %w, as after a member was started on an old copy. Keep the directory: run \"bloomd detach\" on it, "+
			"serve it alone, and bring its filters to the group with \"bloomd copy --merge\". Start this node on an empty one", n.config.Dir, err)
	}
	return err
}

// Done is closed when the node has stopped serving. If it has failed, Close says why.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Save takes a snapshot of this node, and compacts its log.
func (n *Node) Save() error { return n.store.Save() }

// BackgroundSave starts a Save, or returns [persist.ErrSaveInProgress].
func (n *Node) BackgroundSave() error { return n.store.BackgroundSave() }

// StorageStatus describes the data directory.
func (n *Node) StorageStatus() persist.Status { return n.store.Status() }

// Close stops the node and its keyspace, with a last snapshot or without: the log has
// everything either way. Call StepDown first, and end the clients' connections.
func (n *Node) Close(save bool) error {
	if save && n.ctx.Err() == nil && n.groupID() != "" {
		if err := n.store.Save(); err != nil {
			n.config.Logger.Warn("stopping without a last snapshot", "error", err)
		}
	}
	n.stop(nil)
	n.changed.Fire()
	n.store.Stop()
	err := n.port.Close()
	n.cluster.Close()
	n.running.Wait()
	if failure := context.Cause(n.ctx); !errors.Is(failure, context.Canceled) {
		oldCopy, diverged := errors.Is(failure, consensus.ErrOldCopy), errors.Is(failure, consensus.ErrDiverged)
		if err = failure; oldCopy || diverged {
			// Store the finding, since the peers that showed it may have restarted and forgotten by the next start.
			err = errors.Join(err, n.changeMeta(func(m *meta) { m.OldCopy, m.Diverged = oldCopy, diverged }))
		}
	}
	return errors.Join(err, n.store.CloseWithoutSave())
}
