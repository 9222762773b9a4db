// Package replica replicates a keyspace over several nodes, on hashicorp/raft.
//
// The leader runs commands on its keyspace just as a single node does, and the
// records of their effects travel in Raft entries (entry.go). Followers apply them
// (machine.go), so all nodes hold the same bits whatever their clocks and settings.
//
// The leader's memory is therefore ahead of what is committed. Three rules make that safe:
//
//   - No reply leaves the leader before all that its command could see is committed
//     and the leadership is proved (client.go, proof.go).
//   - No snapshot becomes durable before all that it has copied is committed (save.go).
//   - A leader that is deposed with uncommitted records fills its keyspace anew (machine.go).
//
// A follower passes writes to the leader. It answers lookups itself, once it has
// applied what the leader had committed when they arrived (forward.go).
package replica

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
	"github.com/bloomd-io/bloomd/internal/replica/raftlog"
	"github.com/bloomd-io/bloomd/persist"
)

// A Node is one member of a group, or one that is to become a member.
type Node struct {
	config Config
	directory
	id       raft.ServerID
	seeded   bool // it began with a single node's data
	started  time.Time
	tick     time.Duration
	patience time.Duration // how long a request waits for the group

	machine  *machine
	port     *peer.Port
	streams  streams
	roster   roster
	saves    saves
	newGuest func() Guest

	joining sync.Mutex // held to set group and raft, which happens once
	group   atomic.Pointer[string]
	raft    atomic.Pointer[raft.Raft]

	leader   atomic.Pointer[leader] // nil unless another node leads
	changed  signal                 // fires when a role, a leader or a report has
	lagging  atomic.Bool
	stopping atomic.Bool
	sessions atomic.Uint64

	changing   sync.Mutex // held by the leader to change the members
	chores     sync.Mutex
	complaints rate.Sometimes

	life    context.Context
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
		config: config, started: time.Now(),
		tick: min(config.ElectionTimeout/5, 100*time.Millisecond), patience: 5 * config.ElectionTimeout,
	}
	n.streams, n.roster = streams{n, make(chan net.Conn)}, roster{node: n, contacts: map[string]*contact{}}
	n.complaints.Interval, n.saves.status.LastSave = 10*time.Second, n.started
	n.port, err = peer.Listen(peer.Config{Bind: config.Bind, Address: config.Address, Credentials: config.Credentials, Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	if err := n.load(keys); err != nil {
		n.port.Close()
		return nil, err
	}
	n.life, n.stop = context.WithCancelCause(context.Background())
	return n, nil
}

func (n *Node) load(keys *keyspace.Keyspace) error {
	options := persist.Options{Dir: n.config.Dir, Logger: n.config.Logger}
	store, err := persist.OpenSnapshots(options)
	if errors.Is(err, persist.ErrSingleNode) {
		n.config.Logger.Info("turning a single node's directory into a member's", "dir", n.config.Dir)
		if err = persist.ConvertToGroup(options); err == nil {
			store, err = persist.OpenSnapshots(options)
		}
	}
	if err != nil {
		return err
	}
	if n.directory, err = openDirectory(store, n.config.Dir); err != nil {
		return err
	}
	n.machine = newMachine(keys, n.log, &snapshots{store: store, group: n.groupID, logger: n.config.Logger}, n.fail)
	id, group, err := n.state.Identity()
	if err = errors.Join(err, n.machine.load()); err != nil {
		keys.Close()
		n.close()
		return err
	}
	n.id, n.seeded = raft.ServerID(id), group == "" && keys.Stats().Keys != [keyspace.Databases]int{}
	n.group.Store(&group)
	return nil
}

// Start lets the node talk to its peers. newGuest makes the sessions of other nodes' clients.
func (n *Node) Start(newGuest func() Guest) {
	n.newGuest = newGuest
	if group := n.groupID(); group != "" {
		if err := n.enter(group); err != nil {
			n.fail(err)
			return
		}
	}
	n.port.Serve(n.admit)
	n.running.Go(n.watch)
}

func (n *Node) groupID() string { return *n.group.Load() }

// enter binds the node to a group, and starts Raft.
func (n *Node) enter(group string) error {
	if err := n.state.SetGroup(group); err != nil {
		return fmt.Errorf("storing the group's id: %w", err)
	}
	n.group.Store(&group)

	config := raft.DefaultConfig()
	config.LocalID, config.Logger = n.id, newRaftLogger(n.life, n.config.Logger)
	config.HeartbeatTimeout, config.ElectionTimeout = n.config.ElectionTimeout, n.config.ElectionTimeout
	config.LeaderLeaseTimeout = n.config.ElectionTimeout * 9 / 10 // when to give up leading; no read rests on it
	config.CommitTimeout = 20 * time.Millisecond                  // how late a follower's invalidations are
	config.MaxAppendEntries = 16
	config.SnapshotThreshold = math.MaxUint64 // saveDue goes by bytes
	config.NoSnapshotRestoreOnStart, config.NoLegacyTelemetry, config.ShutdownOnRemove = true, true, false

	transport := newTransport(n, config.Logger)
	n.machine.log.sendEarly = transport.sendEarly
	consensus, err := raft.NewRaft(config, saver{n.machine, n}, n.machine.log, votes{n.state, n}, n.machine.snapshots, transport)
	if err != nil {
		return errors.Join(fmt.Errorf("starting Raft: %w", err), transport.Close())
	}
	n.raft.Store(consensus)
	var observing sync.Mutex // Raft observes from several goroutines
	consensus.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			observing.Lock()
			defer observing.Unlock()
			address, id := consensus.LeaderWithID()
			n.follow(id, address)
		}
		n.changed.fire()
		return false
	}))
	n.running.Go(func() { n.lead(consensus) })
	return nil
}

// votes stops the node when a term cannot be stored, where Raft would panic.
type votes struct {
	*raftlog.State
	node *Node
}

func (v votes) SetUint64(key []byte, value uint64) error {
	if stored, err := v.GetUint64(key); err == nil && stored == value {
		return nil // as at every start
	}
	if err := v.State.SetUint64(key, value); err != nil {
		v.node.fail(fmt.Errorf("storing a vote: %w", err))
		runtime.Goexit() // Raft must not act on the term
	}
	return nil
}

// fail takes the node out of service.
func (n *Node) fail(err error) {
	n.stop(err)
}

// Done is closed when the node has stopped serving. If it has failed, Close says why.
func (n *Node) Done() <-chan struct{} { return n.life.Done() }

// Close stops the node and its keyspace, with a last snapshot or without: the log has
// everything either way. Call StepDown first, and end the clients' connections.
func (n *Node) Close(save bool) error {
	if save && n.life.Err() == nil && n.raft.Load() != nil {
		if err := n.Save(); err != nil {
			n.config.Logger.Warn("stopping without a last snapshot", "error", err)
		}
	}
	n.stop(nil)
	err := n.port.Close()
	if failure := context.Cause(n.life); !errors.Is(failure, context.Canceled) {
		err = failure
	}
	n.running.Wait()
	if consensus := n.raft.Load(); consensus != nil {
		err = errors.Join(err, consensus.Shutdown().Error())
	}
	n.saves.turn.Lock()
	defer n.saves.turn.Unlock()
	n.machine.keys.Close()
	return errors.Join(err, n.close())
}
