package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// A Cluster is the nodes of a bloomd group, a bloomd cluster or a Redis Cluster, reached through one of them.
//
// It uses that node until a redirect or a failure leads elsewhere, so a group behind one address is
// reached through that address. go-redis's ClusterClient would not do: it has only database 0, and
// takes one slot for each transaction and round trip.
type Cluster struct {
	seed    *Server
	repeats atomic.Int64
	sharded atomic.Bool // set once a transaction has been refused for its slots

	mu          sync.Mutex
	nodes       []*Server // the seed is first
	defaultNode *Server   // gets the commands of slots whose owner is unknown
	latest      *Server   // answered last
	owners      [slot.Count]*Server
	clients     map[int]*redis.Client
	discovered  time.Time
	announcers  map[*Server]*Server // for each node, the one that last announced its address
	ids         map[string]bool     // of the nodes that discover has found
	fallback    int                 // the index in nodes of the last one that took over as defaultNode
	seedLost    bool                // the seed's last failure was a lost connection, and not an error reply
}

// InCluster reports whether the server is a node of a group or a cluster. Every user may ask that.
func (s *Server) InCluster(ctx context.Context) (bool, error) {
	hello, err := s.Hello(ctx)
	return hello["mode"] == "cluster", err
}

// Hello returns the fields of HELLO, and none for a server that lacks the command.
func (s *Server) Hello(ctx context.Context) (map[string]any, error) {
	hello := redis.NewMapStringInterfaceCmd(ctx, "HELLO")
	if err := s.Client(s.Database).Process(ctx, hello); err != nil && !IsReply(err) {
		return nil, fmt.Errorf("asking %s for HELLO: %w", s, err)
	}
	return hello.Val(), nil
}

// NewCluster returns the cluster of a node.
func NewCluster(ctx context.Context, seed *Server) *Cluster {
	c := &Cluster{
		seed: seed, nodes: []*Server{seed}, defaultNode: seed, latest: seed,
		clients: map[int]*redis.Client{}, announcers: map[*Server]*Server{}, ids: map[string]bool{},
	}
	c.discover(ctx)
	return c
}

// Close closes the connections to every node.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, node := range c.nodes {
		node.Close()
	}
	for _, client := range c.clients {
		client.Close()
	}
}

// Client returns a client that takes each command to the owner of its key, and waits out moves and failovers.
//
// A command must have one key, or keys of one slot. One without a key goes to the node that answered last.
// A transaction becomes one for each slot, and takes only commands made by Do. A command that may or may
// not have run is sent again, unless its NoRetry says otherwise.
func (c *Cluster) Client(database int) *redis.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients[database] == nil {
		options := *c.seed.options
		c.clients[database] = redis.NewClient(&options)
		c.clients[database].AddHook(router{c, database})
	}
	return c.clients[database]
}

// Repeats counts the times that a command was sent again although it may have run.
func (c *Cluster) Repeats() int64 { return c.repeats.Load() }

// Owners returns the nodes that CLUSTER SLOTS names as the owners of any of the slots.
func (c *Cluster) Owners(ctx context.Context, slots *slot.Set) (owners []*Server, _ error) {
	ranges, err := slotRanges(ctx, c.Client(c.seed.Database))
	if err != nil {
		return nil, fmt.Errorf("asking %s for its cluster's nodes: %w", c.seed, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range ranges {
		if len(r.Nodes) == 0 || r.Start < 0 || r.Start >= slot.Count || slots.Next(r.Start) > r.End {
			continue
		}
		if node := c.nodeAt(r.Nodes[0].Addr, c.latest); node != nil && !slices.Contains(owners, node) {
			owners = append(owners, node)
		}
	}
	return owners, nil
}

// slotRanges asks with CLUSTER SLOTS, since Redis 6 has no CLUSTER SHARDS.
func slotRanges(ctx context.Context, client redis.ClusterCmdable) ([]redis.ClusterSlot, error) {
	return client.ClusterSlots(ctx).Result()
}

// Assign notes that a node serves some slots, which saves their redirects.
func (c *Cluster) Assign(slots *slot.Set, node *Server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for at := range slots.All() {
		c.owners[at] = node
	}
}

// An unavailable wraps the last error of a command whose retries have run out, or whose node rejects this client.
type unavailable struct{ error }

func (u unavailable) Unwrap() error { return u.error }

// IsUnavailable reports whether a cluster's client has given up on a command, so that a retry would not help.
func IsUnavailable(err error) bool {
	_, ok := errors.AsType[unavailable](err)
	return ok
}
