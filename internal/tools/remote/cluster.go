package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// surveyInterval is the least time between two searches for nodes to fall back on.
const surveyInterval = 10 * time.Second

// A Cluster is the nodes of a bloomd group, a bloomd cluster or a Redis Cluster, reached through one of them.
//
// It uses that node until a redirect or a failure leads elsewhere, so a group behind one address is
// reached through that address. go-redis's ClusterClient would not do: it has only database 0, and
// takes one slot for each transaction and round trip.
type Cluster struct {
	seed    *Server
	repeats atomic.Int64

	mu       sync.Mutex
	nodes    []*Server // the seed is first
	home     *Server   // is asked about slots whose owner is unknown
	latest   *Server   // answered last
	owners   [slot.Count]*Server
	clients  map[int]*redis.Client
	surveyed time.Time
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
	c := &Cluster{seed: seed, nodes: []*Server{seed}, home: seed, latest: seed, clients: map[int]*redis.Client{}}
	c.survey(ctx)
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

// Owners returns the nodes that are said to own any of some slots.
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

func slotRanges(ctx context.Context, client *redis.Client) ([]redis.ClusterSlot, error) {
	return client.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6 has no CLUSTER SHARDS
}

// Assign notes that a node serves some slots, which saves their redirects.
func (c *Cluster) Assign(slots *slot.Set, node *Server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for at := range slots.All() {
		c.owners[at] = node
	}
}

// survey learns the nodes to turn to when one fails. A user who may not ask has only those of redirects.
func (c *Cluster) survey(ctx context.Context) {
	c.mu.Lock()
	asked, due := c.latest, time.Since(c.surveyed) >= surveyInterval
	if due {
		c.surveyed = time.Now()
	}
	c.mu.Unlock()
	if !due {
		return
	}
	ranges, _ := slotRanges(ctx, asked.Client(asked.Database))
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range ranges {
		for _, node := range r.Nodes {
			c.nodeAt(node.Addr, asked)
		}
	}
}

// nodeAt returns the node at an address that another has named, or nil if that is no address. It needs mu.
func (c *Cluster) nodeAt(address string, namer *Server) *Server {
	colon := strings.LastIndexByte(address, ':') // Redis puts no brackets around an IPv6 address.
	if colon < 0 || address[colon+1:] == "0" {
		return nil
	}
	namersHost, _, _ := net.SplitHostPort(namer.options.Addr)
	host := cmp.Or(strings.Trim(address[:colon], "[]"), namersHost)
	address = net.JoinHostPort(host, address[colon+1:])
	if i := slices.IndexFunc(c.nodes, func(node *Server) bool { return node.options.Addr == address }); i >= 0 {
		return c.nodes[i]
	}
	options := *c.seed.options
	options.Network, options.Addr, options.DialerRetries = "tcp", address, 1
	options.TLSConfig = forHost(options.TLSConfig, host)
	node := &Server{Database: c.seed.Database, NamesDatabase: c.seed.NamesDatabase, options: &options, clients: map[int]*redis.Client{}}
	c.nodes = append(c.nodes, node)
	return node
}

// forHost returns the TLS settings for another node. Its certificate may name its own host, or that of the URL:
// clusters often announce IP addresses, and share one certificate for a name.
func forHost(seeds *tls.Config, host string) *tls.Config {
	if seeds == nil {
		return nil
	}
	config := seeds.Clone()
	if config.ServerName = host; seeds.InsecureSkipVerify {
		return config
	}
	config.InsecureSkipVerify = true // VerifyConnection takes its place
	config.VerifyConnection = func(state tls.ConnectionState) error {
		leaf, options := state.PeerCertificates[0], x509.VerifyOptions{Roots: seeds.RootCAs, Intermediates: x509.NewCertPool(), DNSName: host}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if leaf.VerifyHostname(seeds.ServerName) == nil {
			options.DNSName = seeds.ServerName
		}
		if _, err := leaf.Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return config
}

// avoid stops using a node that has failed, until a redirect names it again. It needs mu.
func (c *Cluster) avoid(node *Server) {
	for at, owner := range c.owners {
		if owner == node {
			c.owners[at] = nil
		}
	}
	if c.home == node {
		c.home = c.nodes[(slices.Index(c.nodes, node)+1)%len(c.nodes)]
	}
	if c.latest == node {
		c.latest = c.home
	}
}

// An unavailable is the last error of a command that a cluster was given time for, or that no node could be used for.
type unavailable struct{ error }

func (u unavailable) Unwrap() error { return u.error }

// IsUnavailable reports whether a cluster's client has given up on a command, so that a retry would not help.
func IsUnavailable(err error) bool {
	_, ok := errors.AsType[unavailable](err)
	return ok
}
