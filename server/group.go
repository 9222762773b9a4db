package server

import (
	"cmp"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/persist"
)

// Group makes a server one node of a replicated group. The zero value leaves it a single node.
type Group struct {
	// RaftAddr is the host:port at which the other nodes reach this one. It listens there, or on RaftBind.
	RaftAddr, RaftBind string
	// Peers are the RaftAddr of every node, this one's included.
	Peers []string
	// AdvertiseAddr is the host:port that cluster clients are given for this node, if not the one that it listens on.
	AdvertiseAddr string

	// Peers prove themselves by Secret, or by certificates from the authority in CAFile.
	// One of the two is needed beyond loopback, and when clients have to prove themselves.
	Secret                    string
	CertFile, KeyFile, CAFile string

	// ElectionTimeout is how long a silent leader is waited for, at least. 0 is 500 ms.
	ElectionTimeout time.Duration

	// Shard says that the group is meant for a cluster, and serves nothing while it is in none.
	Shard bool
}

func (g Group) given() bool {
	return g.RaftAddr+g.RaftBind+g.AdvertiseAddr+g.Secret+g.CertFile+g.KeyFile+g.CAFile != "" || len(g.Peers) > 0 || g.ElectionTimeout != 0 || g.Shard
}

// openGroup is openStorage for a node of a group.
func (s *Server) openGroup(options *session.Options) (stop func(save bool) error, err error) {
	config, err := s.groupConfig()
	if err != nil {
		return nil, err
	}
	keys := keyspace.New(keyspace.Options{MaxMemory: s.config.MaxMemory, Defaults: s.config.Defaults.params(), Stored: true, LogDefaults: true})
	node, err := replica.Open(config, keys)
	if err != nil {
		return nil, err
	}
	s.node, s.peerCredentials = node, config.Credentials
	options.Keyspace, options.Storage, options.Group, options.Cluster = keys, groupStorage{node}, node, node.Cluster()
	options.Settings["cluster-enabled"], options.Settings["raft-addr"] = "yes", config.Address
	options.Settings["advertise-addr"] = config.ClientAddr
	return node.Close, nil
}

// startGroup lets the node talk to its peers, if there is one, and stops the server if it fails.
func (s *Server) startGroup() {
	if s.node == nil {
		return
	}
	s.node.Start(s.engine.NewForwardedSession)
	go func() {
		select {
		case <-s.node.Done():
			s.beginStop(false)
		case <-s.done:
		}
	}()
}

// stepDown hands over the leadership, while clients are still served.
func (s *Server) stepDown() {
	if s.node != nil {
		s.node.StepDown()
	}
}

func (s *Server) groupConfig() (replica.Config, error) {
	c, g := s.config, s.config.Group
	switch {
	case g.RaftAddr == "" || len(g.Peers) == 0:
		return replica.Config{}, errors.New("a node of a group needs both --raft-addr and --peers")
	case c.InMemory || c.AppendFsync != persist.Always.String():
		return replica.Config{}, errors.New("a node of a group syncs every write, so that its vote is safe: leave out --in-memory and --appendfsync")
	}
	clientAddr := cmp.Or(g.AdvertiseAddr, s.reachableAddr(plainTCP), s.reachableAddr(secureTCP))
	if clientAddr == "" {
		return replica.Config{}, errors.New("a node of a group needs --port, --tls-port or --advertise-addr, for cluster clients")
	}
	config, err := replica.Config{
		Dir: c.Dir, Address: g.RaftAddr, Bind: g.RaftBind, Peers: g.Peers, ClientAddr: clientAddr, TLSAddr: s.secureAddr(clientAddr),
		ElectionTimeout: g.ElectionTimeout, Logger: c.Logger, Shard: g.Shard,
	}.Normalize()
	if err != nil {
		return config, err
	}
	if config.Credentials, err = g.credentials(); err != nil || config.Credentials != nil {
		return config, err
	}

	switch {
	case !isLoopback(config.Bind) || !isLoopback(config.Address):
		return config, errors.New("refusing to open the peer port beyond loopback, where anyone could connect" + peerAdvice)
	case c.certifiesClients() || c.Addr == "" && c.TLSAddr == "": // checkUser refuses the same for passwords and rules
		return config, errPeerPortOpen
	}
	return config, nil
}

func (g Group) credentials() (*peer.Credentials, error) {
	switch certified := g.CertFile+g.KeyFile+g.CAFile != ""; {
	case certified && g.Secret != "":
		return nil, errors.New("give peers either a secret or certificates")
	case certified && (g.CertFile == "" || g.KeyFile == "" || g.CAFile == ""):
		return nil, errors.New("peer certificates need --peer-cert-file, --peer-key-file and --peer-ca-cert-file")
	case certified:
		return peer.FromFiles(g.CertFile, g.KeyFile, g.CAFile)
	case g.Secret != "":
		return peer.FromSecret(g.Secret)
	}
	return nil, nil
}

func isLoopback(address string) bool {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	return err == nil && resolved.IP.IsLoopback()
}

// reachableAddr returns the address of a kind of listener that serves other machines best, or "".
func (s *Server) reachableAddr(kind transport) string {
	for _, l := range s.listeners {
		address, ok := l.Addr().(*net.TCPAddr)
		switch {
		case !ok || l.transport != kind || address.IP.IsLoopback():
		case address.IP.IsUnspecified():
			host, _, _ := net.SplitHostPort(s.config.Group.RaftAddr)
			return net.JoinHostPort(host, strconv.Itoa(address.Port))
		default:
			return address.String()
		}
	}
	return s.listeners.address(kind)
}

// secureAddr returns the TLS port beside an address that has the plain one, or else "".
func (s *Server) secureAddr(clientAddr string) string {
	secure := s.reachableAddr(secureTCP)
	if s.config.Group.AdvertiseAddr == "" {
		return secure
	}
	host, advertised, _ := net.SplitHostPort(clientAddr)
	_, plainPort, _ := net.SplitHostPort(s.listeners.address(plainTCP))
	_, securePort, err := net.SplitHostPort(secure)
	if err != nil || advertised != plainPort {
		return ""
	}
	return net.JoinHostPort(host, securePort)
}

// groupStorage is a node's snapshots and log, as the commands see them.
type groupStorage struct{ *replica.Node }

func (g groupStorage) Status() persist.Status { return g.StorageStatus() }

// SetFsync is never called: CONFIG SET refuses another mode in a group.
func (groupStorage) SetFsync(persist.Fsync) {}
