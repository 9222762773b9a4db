// Package shared is the cache level that processes share through Redis.
//
// A key's entry and its lock are one hash, at guard:<name>:<key>:
//
//	payload:<format>  the entry: see ValueTag
//	due:<format>      when it is refreshed if it is hot, in Unix ms
//	fresh:<format>    when any lookup has it refreshed
//	stale:<format>    when it is useless
//	owner, held       the token of the fill in progress and when its lock expires
//	settles           when the database's replicas will have the last change
//	stamp             on a ring, the node's epoch (see ringTopology)
//
// Programs whose values differ in format, as during a deploy, each have their
// own entry in the hash. Those of the first release have no suffix.
//
// An invalidation deletes the hash and with it the lock. A load that read the
// database before the write therefore cannot store its result.
package shared

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// A payload starts with one of these.
const (
	ValueTag   = "+" // and the encoded value
	AbsentTag  = "-" // the row does not exist
	VersionTag = "=" // and a number: the value stays out of Redis, and each process loads its own
)

// An Entry is a payload and its remaining times. No payload means no entry.
type Entry struct {
	Payload string
	Lifetime
}

// A Lifetime is how long it is until an entry is due for a refresh, no longer fresh, and useless.
type Lifetime struct{ Due, Fresh, Stale time.Duration }

// A Slot carries one key through Read and Unlock.
type Slot struct {
	Key    string
	Absent string // the only payload with an AbsentTag that Read takes
	Reject string // a payload for Read to ignore

	Entry                 // what Read found, and then what Unlock stores
	Settles time.Duration // how long after Read a replica of the database may still lack the key's last change
	Locked  bool          // by Read, until Unlock
	Stored  bool          // by Unlock: nothing invalidated the key since Read
	Err     error

	node  *node
	token string
}

// Config describes a Cache.
type Config struct {
	Name       string
	Format     string        // of the values
	Retention  time.Duration // the longest that an entry or a lock lives on a ring
	ReplicaLag time.Duration // of the database
	Policy     task.Policy
	// Invalidated is told of each key that another process invalidates, Cleared
	// that it invalidated all, and Resubscribed that messages may have been missed.
	Invalidated  func(key string, failed bool)
	Cleared      func()
	Resubscribed func()
}

// Cache is safe for concurrent use by the goroutines of its task group.
type Cache struct {
	prefix  string
	format  string
	longest time.Duration // that an entry is kept
	timeout time.Duration
	tasks   *task.Group
	bus     *bus
	chunker chunker
	nodes   topology
}

// A node is a Redis that fails as a whole.
type node struct {
	client  redis.UniversalClient
	breaker *task.Breaker
	stamp   string
}

// A topology finds the nodes of keys.
type topology interface {
	route(ctx context.Context, key string) (*node, error)
	// remove deletes keys for good, and returns the nodes to announce that on.
	remove(ctx context.Context, keys []string) ([]redis.UniversalClient, error)
	tripped() bool
}

// New returns a cache on client, and starts to listen for invalidations.
func New(client redis.UniversalClient, config Config, tasks *task.Group) *Cache {
	c := &Cache{prefix: "guard:" + config.Name + ":", format: ":" + config.Format, longest: math.MaxInt64 / 2, timeout: config.Policy.Timeout, tasks: tasks, bus: newBus(config, tasks)}
	if ring, ok := client.(Ring); ok {
		c.nodes = newRingTopology(ring, config, c.bus, &c.chunker, tasks)
		c.longest = config.Retention // or it could outlive the ban of its node
		return c
	}
	c.nodes = &single{node{client: client, breaker: config.Policy.NewBreaker("cache")}, c.timeout, config.ReplicaLag, &c.chunker, tasks}
	tasks.Go(func() { c.bus.listen(tasks.Context(), client) })
	return c
}

// Tripped reports whether any Redis node is out of use, as when its circuit breaker is open.
func (c *Cache) Tripped() bool { return c.nodes.tripped() }

// Read fetches the entries of slots. It tries to lock a key, for the time of lease,
// if the key has no entry, or if this is a refresh and the entry is due.
func (c *Cache) Read(ctx context.Context, slots []*Slot, refresh bool, lease time.Duration) {
	token := rand.Text()
	for _, s := range slots {
		*s = Slot{Key: s.Key, Absent: s.Absent, Reject: s.Reject, token: token}
		s.node, s.Err = c.nodes.route(ctx, c.prefix+s.Key)
	}
	byNode(slots, func(n *node, slots []*Slot) {
		done, err := n.breaker.Allow()
		if err != nil {
			for _, s := range slots {
				s.Err = err
			}
			return
		}
		read := invocation{readScript, c.keysOf(slots), []any{n.stamp, token, milliseconds(lease), refresh, c.format}, make([]any, 0, 2*len(slots))}
		for _, s := range slots {
			read.args = append(read.args, s.Reject, s.Absent)
		}
		// A read that was given up on may still take locks.
		release := func([]reply) {
			unlock := invocation{unlockScript, read.keys, []any{c.format}, slices.Repeat([]any{token, ""}, len(read.keys))}
			c.run(context.WithoutCancel(ctx), n, unlock, nil)
		}
		replies := c.run(ctx, n, read, release)
		failed := 0
		for i, s := range slots {
			if s.Err = s.parse(replies[i]); s.Err != nil {
				failed, err = failed+1, s.Err
			}
		}
		if failed < len(slots) {
			err = nil // the node is alive
		}
		done(err)
		task.Reroute(ctx, n.client, err)
	})
}

func (s *Slot) parse(r reply) error {
	if r.err != nil {
		return r.err
	}
	fields, _ := r.value.([]any)
	if len(fields) != 6 {
		return fmt.Errorf("unexpected reply of %d elements from Redis", len(fields))
	}
	s.Locked = fields[0] == int64(1)
	s.Payload, _ = fields[1].(string)
	for i, d := range []*time.Duration{&s.Due, &s.Fresh, &s.Stale, &s.Settles} {
		ms, _ := fields[2+i].(int64)
		*d = time.Duration(ms) * time.Millisecond
	}
	return nil
}

func (c *Cache) keysOf(slots []*Slot) []string {
	keys := make([]string, len(slots))
	for i, s := range slots {
		keys[i] = c.prefix + s.Key
	}
	return keys
}

// Unlock releases the locks of slots and stores their entries. It runs even if
// ctx has ended.
func (c *Cache) Unlock(ctx context.Context, slots []*Slot) {
	byNode(slots, func(n *node, slots []*Slot) {
		unlock := invocation{unlockScript, c.keysOf(slots), []any{c.format}, make([]any, 0, 5*len(slots))}
		for _, s := range slots {
			unlock.args = append(unlock.args, s.token, s.Payload)
			for _, d := range []time.Duration{s.Due, s.Fresh, s.Stale} {
				unlock.args = append(unlock.args, milliseconds(min(d, c.longest)))
			}
		}
		for i, r := range c.run(context.WithoutCancel(ctx), n, unlock, nil) {
			slots[i].Locked, slots[i].Stored, slots[i].Err = false, r.value == int64(1), r.err
		}
	})
}

// Invalidate deletes keys, and then tells the other processes, and whether the commit failed.
// In the other order, they could read the old values again. It tries even while a breaker is open.
func (c *Cache) Invalidate(ctx context.Context, keys []string, failed bool) error {
	sender := c.bus.sender
	if failed {
		sender += failedSuffix
	}
	prefixed, messages := make([]string, len(keys)), make([]string, len(keys))
	for i, key := range keys {
		prefixed[i], messages[i] = c.prefix+key, sender+" "+key
	}
	reached, err := c.nodes.remove(ctx, prefixed)
	if err != nil {
		return fmt.Errorf("deleting from Redis: %w", err)
	}
	return c.bus.publish(ctx, reached, messages)
}

func (c *Cache) run(ctx context.Context, n *node, in invocation, abandoned func([]reply)) []reply {
	replies, err := task.Call(ctx, c.tasks, task.Allowance(c.timeout, len(in.keys)), func(ctx context.Context) ([]reply, error) {
		return c.chunker.evaluate(ctx, n.client, in), nil
	}, abandoned)
	if err != nil {
		return errorReplies(err, len(in.keys))
	}
	return replies
}

// byNode calls f for the slots of each node, all nodes at once.
func byNode(slots []*Slot, f func(*node, []*Slot)) {
	groups := map[*node][]*Slot{}
	for _, s := range slots {
		if s.node != nil {
			groups[s.node] = append(groups[s.node], s)
		}
	}
	var others sync.WaitGroup
	defer others.Wait()
	left := len(groups)
	for n, slots := range groups {
		if left--; left == 0 {
			f(n, slots)
		} else {
			others.Go(func() { f(n, slots) })
		}
	}
}

// milliseconds rounds up, so that no time to live becomes zero.
func milliseconds(d time.Duration) int64 {
	return max(1, (d + time.Millisecond - 1).Milliseconds())
}
