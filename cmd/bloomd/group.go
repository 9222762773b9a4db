package main

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica"
	"github.com/bloomd-io/bloomd/server"
)

// groupFlags make the server one node of a replicated group.
type groupFlags struct {
	RaftAddr        string        `env:"BLOOMD_RAFT_ADDR" placeholder:"HOST:PORT" help:"Where the other nodes reach this one."`
	Peers           []string      `env:"BLOOMD_PEERS" placeholder:"HOST:PORT" help:"The --raft-addr of every node, this one's included."`
	RaftBind        string        `env:"BLOOMD_RAFT_BIND" placeholder:"HOST:PORT" help:"Where to listen for the other nodes, if not on --raft-addr."`
	AdvertiseAddr   string        `env:"BLOOMD_ADVERTISE_ADDR" placeholder:"HOST:PORT" help:"Where cluster clients reach this node, if not where it listens."`
	ElectionTimeout time.Duration `env:"BLOOMD_ELECTION_TIMEOUT" placeholder:"500ms" help:"How long a silent leader is waited for."`
	Shard           bool          `env:"BLOOMD_SHARD" help:"Serve nothing while the group is in no cluster, as after its directories were lost."`

	PeerSecret     string `env:"BLOOMD_PEER_SECRET" placeholder:"SECRET" help:"Secret that all nodes share, of 16 characters or more. Prefer the variable or a file."`
	PeerSecretFile string `env:"BLOOMD_PEER_SECRET_FILE" placeholder:"PATH" help:"File that holds the secret."`
	PeerCertFile   string `env:"BLOOMD_PEER_CERT_FILE" placeholder:"PATH" help:"In place of a secret: a certificate for the host of --raft-addr, in PEM."`
	PeerKeyFile    string `env:"BLOOMD_PEER_KEY_FILE" placeholder:"PATH" help:"Its private key."`
	PeerCACertFile string `name:"peer-ca-cert-file" env:"BLOOMD_PEER_CA_CERT_FILE" placeholder:"PATH" help:"The authority that signs the nodes' certificates."`
}

func (f *groupFlags) apply(config *server.Config) (err error) {
	config.Group = server.Group{
		RaftAddr: f.RaftAddr, RaftBind: f.RaftBind, Peers: f.Peers, AdvertiseAddr: f.AdvertiseAddr, ElectionTimeout: f.ElectionTimeout, Shard: f.Shard,
		CertFile: f.PeerCertFile, KeyFile: f.PeerKeyFile, CAFile: f.PeerCACertFile,
	}
	config.Group.Secret, err = secretOf("--peer-secret", f.PeerSecret, f.PeerSecretFile)
	return err
}

// detachCommand is the way back from a group to a single node.
type detachCommand struct {
	Dir          string `arg:"" help:"The data directory of a node that has been stopped."`
	LeaveCluster bool   `help:"Make a shard's directory one that runs alone, so that its filters can be copied out. It is never that shard again."`
}

func (c *detachCommand) Run() error {
	dir, err := becomeOwner(c.Dir)
	if err != nil {
		return err
	}
	shard, err := replica.Detach(dir, c.LeaveCluster, slog.Default())
	if err != nil {
		return fmt.Errorf("detaching %s: %w", c.Dir, err)
	}
	what := "is now a single node's directory"
	if shard {
		what = "holds a shard of a cluster, and can now found that shard's new group"
	}
	fmt.Printf("%s %s. It lacks any write that had not reached this node.\n", c.Dir, what)
	return nil
}
