package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// discoveryInterval is the least time between two searches for nodes to fall back on.
const discoveryInterval = 10 * time.Second

// discover lists the nodes to fall back on when one fails. Without the right to run CLUSTER SLOTS, only redirects name them.
func (c *Cluster) discover(ctx context.Context) {
	c.mu.Lock()
	asked, due := c.latest, time.Since(c.discovered) >= discoveryInterval
	if due {
		c.discovered = time.Now()
	}
	c.mu.Unlock()
	if due {
		c.learn(ctx, asked)
	}
}

func (c *Cluster) learn(ctx context.Context, from *Server) {
	ranges, _ := slotRanges(ctx, from.Client(from.Database))
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range ranges {
		for _, node := range r.Nodes {
			c.nodeAt(node.Addr, from)
			c.ids[node.ID] = true
		}
	}
}

var errForeign = errors.New("the server at this address is not in the cluster that announces it")

// verify refuses a server that knows none of this cluster's nodes. Seen through a tunnel or NAT, an announced address may lead to another server.
func (c *Cluster) verify(ctx context.Context, node *Server, conn *redis.Conn) error {
	ranges, err := slotRanges(ctx, conn)
	if redis.IsPermissionError(err) {
		return nil
	} else if err != nil && (mayHaveRun(err) || DidNotReach(err)) {
		return err
	}
	if err != nil {
		return errForeign
	}
	known, announcer := c.knowsAny(ranges, node)
	if !known && announcer != node { // All slots may have gone to new shards since the last discovery.
		c.learn(ctx, announcer)
		known, _ = c.knowsAny(ranges, node)
	}
	if !known {
		return errForeign
	}
	return nil
}

// knowsAny reports whether the ranges name a node of this cluster, or no ids are known yet. It also returns who last announced node.
func (c *Cluster) knowsAny(ranges []redis.ClusterSlot, node *Server) (known bool, announcer *Server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known = len(c.ids) == 0
	for _, r := range ranges {
		known = known || slices.ContainsFunc(r.Nodes, func(node redis.ClusterNode) bool { return c.ids[node.ID] })
	}
	return known, c.announcers[node]
}

// nodeAt returns the node at an address that another has named, or nil if that is no address. It needs mu.
func (c *Cluster) nodeAt(address string, announcer *Server) *Server {
	colon := strings.LastIndexByte(address, ':') // Redis puts no brackets around an IPv6 address.
	if colon < 0 || address[colon+1:] == "0" {
		return nil
	}
	announcersHost, _, _ := net.SplitHostPort(announcer.options.Addr)
	host := cmp.Or(strings.Trim(address[:colon], "[]"), announcersHost)
	address = net.JoinHostPort(host, address[colon+1:])
	if i := slices.IndexFunc(c.nodes, func(node *Server) bool { return node.options.Addr == address }); i >= 0 {
		c.announcers[c.nodes[i]] = announcer
		return c.nodes[i]
	}
	options := *c.seed.options
	options.Network, options.Addr, options.DialerRetries = "tcp", address, 1
	options.TLSConfig = forHost(options.TLSConfig, host)
	node := &Server{Database: c.seed.Database, NamesDatabase: c.seed.NamesDatabase, options: &options, clients: map[int]*redis.Client{}}
	node.verify = func(ctx context.Context, conn *redis.Conn) error { return c.verify(ctx, node, conn) }
	c.nodes, c.announcers[node] = append(c.nodes, node), announcer
	return node
}

// forHost returns the TLS settings for another node. Its certificate may name its own host, or that of the URL:
// clusters often announce IP addresses, and share one certificate for a name.
func forHost(seedConfig *tls.Config, host string) *tls.Config {
	if seedConfig == nil {
		return nil
	}
	config := seedConfig.Clone()
	if config.ServerName = host; seedConfig.InsecureSkipVerify {
		return config
	}
	config.InsecureSkipVerify = true // VerifyConnection takes its place
	config.VerifyConnection = func(state tls.ConnectionState) error {
		leaf, options := state.PeerCertificates[0], x509.VerifyOptions{Roots: seedConfig.RootCAs, Intermediates: x509.NewCertPool(), DNSName: host}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if leaf.VerifyHostname(seedConfig.ServerName) == nil {
			options.DNSName = seedConfig.ServerName
		}
		if _, err := leaf.Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return config
}

// avoid stops using a node that has failed, until a redirect names it again. It needs mu.
func (c *Cluster) avoid(node *Server, cause error) {
	for at, owner := range c.owners {
		if owner == node {
			c.owners[at] = nil
		}
	}
	if node == c.seed {
		c.seedLost = !IsReply(cause)
	}
	// Alternate with the seed while it answers, since this machine may be unable to reach the other nodes.
	if c.defaultNode == node && node != c.seed && !c.seedLost {
		c.defaultNode = c.seed
	} else if c.defaultNode == node {
		c.fallback = (c.fallback + 1) % len(c.nodes)
		c.defaultNode = c.nodes[c.fallback]
	}
	if c.latest == node {
		c.latest = c.defaultNode
	}
}
