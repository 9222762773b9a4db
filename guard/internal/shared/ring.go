package shared

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// Ring is a client that moves keys when a node drops out: a *redis.Ring, or a
// type that embeds one.
type Ring interface {
	GetShardClients() []*redis.Client
	GetShardClientForKey(key string) (*redis.Client, error)
	Options() *redis.RingOptions
}

var (
	errUntrusted = errors.New("the ring node may have missed an invalidation")
	errNoNodes   = errors.New("no node of the ring answers")
)

// A ringTopology is the topology of a ring. There a key moves to another node while its own
// is down, and processes may disagree on which are down. So any node may hold an old copy of it.
//
// Each entry is stamped with its node's epoch, and is valid only while the node has that epoch.
//
//  1. An invalidation deletes its keys from every node that answers.
//  2. It bans the epochs of the other nodes. It writes the bans to the ledgers of
//     the nodes that answered, so that they outlive this process.
//  3. A process uses a node only for the time of a lease after it has read the ledgers.
//     If it finds the node banned, it first gives it a new epoch, which voids its entries.
//  4. An invalidation that makes a new ban waits for one lease, since other
//     processes may still be using the banned node until then.
type ringTopology struct {
	ring    Ring
	bus     *bus
	chunker *chunker
	tasks   *task.Group
	policy  task.Policy
	key     string
	lease   time.Duration
	keep    time.Duration // how long a ban matters

	replicaLag time.Duration

	ready     chan struct{} // closed after the first synchronization
	trusted   atomic.Pointer[trust]
	listeners map[*redis.Client]listener // owned by the synchronizing goroutine

	mu       sync.Mutex
	records  map[string]record
	bannedAt map[string]time.Time // by stamp: when its ban was known to be in the ledgers
}

// trust is the set of nodes that may be used until a time.
type trust struct {
	nodes map[*redis.Client]*node
	until time.Time
}

type listener struct {
	breaker *task.Breaker
	leave   context.CancelFunc // ends its subscription
}

func newRingTopology(ring Ring, config Config, bus *bus, chunker *chunker, tasks *task.Group) *ringTopology {
	period := max(config.Policy.Timeout, 50*time.Millisecond)
	r := &ringTopology{
		ring: ring, bus: bus, chunker: chunker, tasks: tasks, policy: config.Policy, replicaLag: config.ReplicaLag,
		key:   "guard:" + config.Name + "/ring",
		lease: 3 * period,                   // outlasts two synchronizations that wait for a dead node
		keep:  config.Retention + time.Hour, // bans are dated by the clocks of other processes
		ready: make(chan struct{}), listeners: map[*redis.Client]listener{},
		records: map[string]record{}, bannedAt: map[string]time.Time{},
	}
	r.trusted.Store(&trust{})
	tasks.Go(func() {
		r.synchronize()
		close(r.ready)
		task.Repeat(tasks.Context(), period, r.synchronize)
	})
	return r
}

func (r *ringTopology) route(ctx context.Context, key string) (*node, error) {
	select {
	case <-r.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	client, err := r.ring.GetShardClientForKey(key)
	if err != nil {
		return nil, err
	}
	if t := r.trusted.Load(); t.nodes[client] != nil && time.Now().Before(t.until) {
		return t.nodes[client], nil
	}
	return nil, errUntrusted
}

func (r *ringTopology) tripped() bool {
	t := r.trusted.Load()
	for _, n := range t.nodes {
		if task.Tripped(n.breaker) {
			return true
		}
	}
	return len(t.nodes) == 0 || time.Now().After(t.until)
}

// synchronize renews the trust in the nodes that answer.
func (r *ringTopology) synchronize() {
	ctx, start, clients := r.tasks.Context(), time.Now(), r.ring.GetShardClients()
	r.follow(clients)
	ledgers, err := r.read(ctx, clients, nil)
	if err != nil {
		return // the trust runs out by itself
	}
	records := r.update(ledgers, func(missing []string) {
		for _, l := range ledgers {
			switch own := r.records[l.self]; {
			case own.banned():
				r.records[l.self] = record{own.ban + 1, own.ban}
			case l.idle > r.lease && len(missing) > 0:
				// No process has synchronized this node lately, and its ban may be recorded only on nodes that are down now.
				r.records[l.self] = record{own.epoch + 1, own.ban}
			}
		}
	})
	t := &trust{nodes: map[*redis.Client]*node{}, until: start.Add(r.lease)}
	for i, err := range r.write(ctx, ledgers, records, true) {
		if l := ledgers[i]; err == nil {
			t.nodes[l.client] = &node{l.client, r.listeners[l.client].breaker, stamp(l.self, records[l.self])}
		}
	}
	r.trusted.Store(t)
}

// follow subscribes on every live node, so that two processes hear each other
// as long as they have any node in common.
func (r *ringTopology) follow(clients []*redis.Client) {
	for client, l := range r.listeners {
		if !slices.Contains(clients, client) {
			l.leave()
			delete(r.listeners, client)
		}
	}
	for _, client := range clients {
		if _, known := r.listeners[client]; !known {
			ctx, leave := context.WithCancel(r.tasks.Context())
			r.listeners[client] = listener{r.policy.NewBreaker("cache node " + client.Options().Addr), leave}
			r.tasks.Go(func() { r.bus.listen(ctx, client) })
		}
	}
}

func (r *ringTopology) remove(ctx context.Context, keys []string) ([]redis.UniversalClient, error) {
	clients := r.ring.GetShardClients()
	ledgers, err := r.read(ctx, clients, keys)
	if err != nil {
		return nil, err
	}
	// If all nodes answered, a missing id is the old id of a node that was emptied, and needs only one ban.
	// Otherwise it may be a node that is down, whose epoch may have grown unseen, so its ban is raised each time.
	short := len(ledgers) < max(len(clients), len(r.ring.Options().Addrs))
	var bans []string
	records := r.update(ledgers, func(missing []string) {
		for _, id := range missing {
			old := r.records[id]
			if short || !old.banned() {
				r.records[id] = record{old.epoch, max(old.epoch, old.ban+1, time.Now().UnixMilli())}
			}
			bans = append(bans, stamp(id, old))
		}
	})
	if err := errors.Join(r.write(ctx, ledgers, records, false)...); err != nil {
		return nil, fmt.Errorf("recording which nodes missed it: %w", err)
	}
	if err := task.Sleep(ctx, r.untilBansApply(bans)); err != nil {
		return nil, err
	}
	reached := make([]redis.UniversalClient, len(ledgers))
	for i, l := range ledgers {
		reached[i] = l.client
	}
	return reached, nil
}

// untilBansApply returns how long some process may still trust any of the banned stamps. It forgets all other stamps.
func (r *ringTopology) untilBansApply(stamps []string) (wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.bannedAt
	r.bannedAt = make(map[string]time.Time, len(stamps))
	for _, stamp := range stamps {
		at, ok := known[stamp]
		if !ok {
			at = time.Now()
		}
		r.bannedAt[stamp] = at
		wait = max(wait, r.lease-time.Since(at))
	}
	return wait
}

// read returns the ledgers of the nodes that answer and delete the keys.
func (r *ringTopology) read(ctx context.Context, clients []*redis.Client, keys []string) ([]*ledger, error) {
	ledgers := make([]*ledger, len(clients))
	errs := each(clients, func(i int, client *redis.Client) (err error) {
		ledgers[i], err = task.Call(ctx, r.tasks, task.Allowance(r.policy.Timeout, len(keys)), func(ctx context.Context) (l *ledger, err error) {
			err = r.chunker.send(client, func(width int) (err error) {
				l, err = readLedger(ctx, client, deleting(ctx, client, keys, width, r.replicaLag), r.key, r.keep)
				return err
			})
			return l, err
		}, nil)
		return err
	})
	if ledgers = slices.DeleteFunc(ledgers, func(l *ledger) bool { return l == nil }); len(ledgers) == 0 {
		return nil, errors.Join(append(errs, errNoNodes)...)
	}
	return ledgers, nil
}

// update merges ledgers into the records, lets change edit them with the ids
// of the nodes that did not answer, and returns a copy.
func (r *ringTopology) update(ledgers []*ledger, change func(missing []string)) map[string]record {
	r.mu.Lock()
	defer r.mu.Unlock()
	present := map[string]bool{}
	for _, l := range ledgers {
		present[l.self] = true
		for id, theirs := range l.records {
			r.records[id] = r.records[id].merge(theirs)
		}
	}
	var missing []string
	for id, rec := range r.records {
		switch {
		case present[id]:
		case rec.banned() && time.Since(time.UnixMilli(rec.ban)) > r.keep:
			delete(r.records, id) // whatever it holds has expired
		default:
			missing = append(missing, id)
		}
	}
	change(missing)
	return maps.Clone(r.records)
}

func (r *ringTopology) write(ctx context.Context, ledgers []*ledger, records map[string]record, seen bool) []error {
	return each(ledgers, func(_ int, l *ledger) error {
		return task.Do(ctx, r.tasks, r.policy.Timeout, func(ctx context.Context) error {
			return l.write(ctx, r.key, r.keep, records, seen)
		})
	})
}

func stamp(id string, r record) string { return id + ":" + strconv.FormatInt(r.epoch, 36) }
