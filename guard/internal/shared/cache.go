// Package shared is the cache level that processes share through Redis.
//
// A key's entry and its lock are one hash, at guard:<name>:<key>:
//
//	payload       "+" and the encoded value, or "-" for a row that does not exist
//	fresh, stale  when the entry needs a refresh and when it is useless, in ms
//	owner, held   the token of the fill in progress and when its lock expires
//	stamp         on a ring, the node's epoch (see ringTopology)
//
// An invalidation deletes the hash and with it the lock. A load that read the
// database before the write therefore cannot store its result.
package shared

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// Absent is the payload of a row that does not exist. ValueTag starts all others.
const (
	Absent   = "-"
	ValueTag = "+"
)

// AnyAge is the margin of a read that is content with a stale entry.
const AnyAge = -time.Millisecond

// An Entry is a payload and its remaining times. No payload means no entry.
type Entry struct {
	Payload      string
	Fresh, Stale time.Duration
}

// A Slot carries one key through Read and Unlock.
type Slot struct {
	Key    string
	Reject string // a payload for Read to ignore

	Entry       // what Read found, and then what Unlock stores
	Locked bool // by Read, until Unlock
	Stored bool // by Unlock: nothing invalidated the key since Read
	Err    error

	node  *node
	token string
}

// Config describes a Cache.
type Config struct {
	Name      string
	Retention time.Duration // the longest that an entry or a lock can live
	Policy    task.Policy
	// Invalidated is told of each key that another process invalidates, and
	// Resubscribed that some may have been missed.
	Invalidated  func(key string)
	Resubscribed func()
}

// Cache is safe for concurrent use by the members of its task group.
type Cache struct {
	prefix  string
	timeout time.Duration
	tasks   *task.Group
	bus     *bus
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
	c := &Cache{prefix: "guard:" + config.Name + ":", timeout: config.Policy.Timeout, tasks: tasks, bus: newBus(config, tasks)}
	if ring, ok := client.(Ring); ok {
		c.nodes = newRingTopology(ring, config, c.bus, tasks)
		return c
	}
	c.nodes = &single{node{client: client, breaker: config.Policy.NewBreaker("cache")}, c.timeout, tasks}
	tasks.Go(func() { c.bus.listen(tasks.Context(), client) })
	return c
}

// Tripped reports whether some of Redis is being left alone for now.
func (c *Cache) Tripped() bool { return c.nodes.tripped() }

// Read fetches the entries of slots. Where there is none, or a value stays fresh
// for no longer than margin, it tries to lock the key for the time of lease.
func (c *Cache) Read(ctx context.Context, slots []*Slot, margin, lease time.Duration) {
	token := rand.Text()
	for _, s := range slots {
		*s = Slot{Key: s.Key, Reject: s.Reject, token: token}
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
		reads := make([]invocation, len(slots))
		for i, s := range slots {
			reads[i] = invocation{c.prefix + s.Key, []any{n.stamp, token, milliseconds(lease), margin.Milliseconds(), s.Reject}}
		}
		// A read that was given up on may still take locks.
		release := func([]*redis.Cmd) {
			unlocks := make([]invocation, len(reads))
			for i, read := range reads {
				unlocks[i] = invocation{read.key, []any{token, ""}}
			}
			c.run(context.WithoutCancel(ctx), n, unlockScript, unlocks, nil)
		}
		cmds := c.run(ctx, n, readScript, reads, release)
		failed := 0
		for i, s := range slots {
			if s.Err = s.parse(cmds[i]); s.Err != nil {
				failed, err = failed+1, s.Err
			}
		}
		if failed < len(slots) {
			err = nil // the node is alive
		}
		done(err)
	})
}

func (s *Slot) parse(cmd *redis.Cmd) error {
	reply, err := cmd.Slice()
	if err != nil {
		return err
	}
	if len(reply) != 4 {
		return fmt.Errorf("unexpected reply of %d elements from Redis", len(reply))
	}
	fresh, _ := reply[2].(int64)
	stale, _ := reply[3].(int64)
	s.Locked = reply[0] == int64(1)
	s.Payload, _ = reply[1].(string)
	s.Fresh, s.Stale = time.Duration(fresh)*time.Millisecond, time.Duration(stale)*time.Millisecond
	return nil
}

// Unlock releases the locks of slots and stores their entries. It runs even if
// ctx has ended.
func (c *Cache) Unlock(ctx context.Context, slots []*Slot) {
	byNode(slots, func(n *node, slots []*Slot) {
		unlocks := make([]invocation, len(slots))
		for i, s := range slots {
			unlocks[i] = invocation{c.prefix + s.Key, []any{s.token, s.Payload, milliseconds(s.Fresh), milliseconds(s.Stale)}}
		}
		for i, cmd := range c.run(context.WithoutCancel(ctx), n, unlockScript, unlocks, nil) {
			slots[i].Locked = false
			slots[i].Stored, slots[i].Err = cmd.Bool()
		}
	})
}

// Invalidate deletes keys and then tells the other processes, which in the
// other order could read them again first. No breaker stops it from trying.
func (c *Cache) Invalidate(ctx context.Context, keys []string) error {
	prefixed := make([]string, len(keys))
	for i, key := range keys {
		prefixed[i] = c.prefix + key
	}
	reached, err := c.nodes.remove(ctx, prefixed)
	if err != nil {
		return fmt.Errorf("deleting from Redis: %w", err)
	}
	if err := c.bus.publish(ctx, reached, keys); err != nil {
		return fmt.Errorf("telling the other processes: %w", err)
	}
	return nil
}

func (c *Cache) run(ctx context.Context, n *node, script *redis.Script, calls []invocation, abandoned func([]*redis.Cmd)) []*redis.Cmd {
	cmds, err := task.Call(ctx, c.tasks, task.Allowance(c.timeout, len(calls)), func(ctx context.Context) ([]*redis.Cmd, error) {
		return evaluate(ctx, n.client, script, calls), nil
	}, abandoned)
	if err != nil {
		cmds = make([]*redis.Cmd, len(calls))
		for i := range cmds {
			cmds[i] = redis.NewCmdResult(nil, err)
		}
	}
	return cmds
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
