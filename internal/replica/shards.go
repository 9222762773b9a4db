package replica

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

// idleLink is how long a connection to another shard's node is kept without use.
const idleLink = 2 * time.Minute

// shardHost is the node as its part in a cluster sees it.
type shardHost struct {
	*Node

	mu    sync.Mutex
	links map[lane]*shardLink // guarded by mu
}

// A lane is one of the two connections to a node.
type lane struct {
	address string
	ofMoves bool
}

type shardLink struct {
	*link
	expiry *time.Timer
}

func (n *Node) newCluster() *cluster.Node {
	host := &shardHost{Node: n, links: map[lane]*shardLink{}}
	return cluster.NewNode(cluster.Config{Host: host, Keys: n.keys, Dir: n.config.Dir, ElectionTimeout: n.config.ElectionTimeout, Logger: n.config.Logger, Shard: n.config.Shard})
}

// Cluster returns the node's part in a cluster, which its group may or may not be a shard of.
func (n *Node) Cluster() *cluster.Node { return n.cluster }

// Lead implements [cluster.Host].
func (h *shardHost) Lead(do func(term uint64) (confirm bool)) bool {
	client, confirm := Client{node: h.Node}, false
	if !client.runAsLeader(func() { confirm = do(client.ticket.Leadership().Term) }) {
		return false
	}
	if !confirm {
		client.ticket.Close()
		return true
	}
	return client.Confirm()
}

// Call implements [cluster.Host].
func (h *shardHost) Call(address string, timeout time.Duration, request *cluster.Request) (reply cluster.Reply, err error) {
	if address == h.config.Address {
		return h.cluster.Serve(request), nil
	} else if err := checkAddress(address); err != nil {
		return reply, err
	}
	var received cluster.Reply
	if err = h.linkTo(lane{address, request.OfMove()}).call(timeout, "Shard.Serve", request, &received); err == nil {
		reply = received
	}
	return reply, err
}

func (h *shardHost) linkTo(to lane) *link {
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := h.links[to]; l != nil && l.expiry.Reset(idleLink) {
		return l.link
	}
	ctx, cancel := context.WithCancel(h.ctx)
	l := &shardLink{link: newLink(ctx, func() (net.Conn, error) { return h.port.Dial(to.address, peer.Request{Service: serviceShard}) })}
	l.expiry = time.AfterFunc(idleLink, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if cancel(); h.links[to] == l {
			delete(h.links, to)
		}
	})
	context.AfterFunc(ctx, func() { l.expiry.Stop() })
	h.links[to] = l
	return l.link
}

// shardService is what any peer that has proved itself may call, whatever its group.
type shardService struct{ node *cluster.Node }

// Serve answers a node of any shard.
func (s shardService) Serve(request *cluster.Request, reply *cluster.Reply) error {
	*reply = s.node.Serve(request)
	return nil
}
