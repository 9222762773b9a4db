package replica

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

const (
	maxMembers = 9

	// DefaultElectionTimeout has writes resume within about a second of a leader's death.
	DefaultElectionTimeout = 500 * time.Millisecond
	minElectionTimeout     = 100 * time.Millisecond
	maxElectionTimeout     = time.Minute
)

// Config describes one node of a group.
type Config struct {
	Dir             string
	Address         string   // where the other nodes reach this one's peer port
	Bind            string   // where it listens; Address if empty
	Peers           []string // the Address of every node, this one's included
	ClientAddr      string   // where cluster clients reach this node
	TLSAddr         string   // where those that use TLS do, if that differs
	Credentials     *peer.Credentials
	ElectionTimeout time.Duration // how long a silent leader is waited for, at least
	Logger          *slog.Logger
	Shard           bool // see [cluster.Config]

	fs vfs.FS // for tests
}

// Normalize checks a configuration, and returns it with its defaults filled in.
func (c Config) Normalize() (Config, error) {
	c.Bind, c.Logger = cmp.Or(c.Bind, c.Address), cmp.Or(c.Logger, slog.Default())
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, DefaultElectionTimeout)
	c.Peers = slices.Sorted(slices.Values(c.Peers))
	for _, address := range append([]string{c.Address, c.ClientAddr}, c.Peers...) {
		if err := checkAddress(address); err != nil {
			return c, err
		}
	}
	switch {
	case len(slices.Compact(slices.Clone(c.Peers))) < len(c.Peers):
		return c, fmt.Errorf("the peers %q hold an address twice", c.Peers)
	case len(c.Peers) > maxMembers:
		return c, fmt.Errorf("a group has at most %d members, and %d peers are given", maxMembers, len(c.Peers))
	case !slices.Contains(c.Peers, c.Address):
		return c, fmt.Errorf("the peers %q must include this node's own Raft address, %s", c.Peers, c.Address)
	case c.ElectionTimeout < minElectionTimeout || c.ElectionTimeout > maxElectionTimeout:
		return c, fmt.Errorf("the election timeout must be from %v to %v", minElectionTimeout, maxElectionTimeout)
	}
	return c, nil
}

// checkAddress accepts a host and port that others can dial, and that stay one word in every reply.
func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 64)
	odd := strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || r == '@' || r == ',' })
	if err != nil || host == "" || len(host) > 253 || odd || net.ParseIP(host).IsUnspecified() || number == 0 || number > 65535 {
		return fmt.Errorf("%.80q is not a HOST:PORT that other machines can connect to", address)
	}
	return nil
}
