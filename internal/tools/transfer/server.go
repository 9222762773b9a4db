package transfer

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// A server is either end of a copy, or another node of its cluster.
type server struct {
	*remote.Server
	info              *redis.InfoCmd // an ACL may have refused it
	bloomd, clustered bool
	cluster           *remote.Cluster // of an end that is clustered
}

func connect(ctx context.Context, endpoint Endpoint) (server, error) {
	connection, err := remote.Connect(ctx, endpoint.Address, endpoint.Credentials)
	if err != nil {
		return server{}, err
	}
	s, err := describe(ctx, connection)
	if err != nil {
		connection.Close()
	} else if s.clustered {
		s.cluster = remote.NewCluster(ctx, connection)
	}
	return s, err
}

func describe(ctx context.Context, connection *remote.Server) (server, error) {
	s := server{Server: connection, info: connection.Client(connection.Database).InfoMap(ctx)}
	if err := s.info.Err(); err != nil && (!remote.IsReply(err) || remote.DidNotReach(err)) {
		return s, fmt.Errorf("asking %s for INFO: %w", s, err)
	}
	if s.info.Item("Server", "dragonfly_version") != "" {
		return s, fmt.Errorf("%s is Dragonfly: %w", s, dump.ErrDragonfly)
	}
	s.bloomd, s.clustered = s.info.Item("Server", "bloomd_version") != "", s.info.Item("Cluster", "cluster_enabled") == "1"
	if s.info.Err() == nil {
		return s, nil
	}
	// Every user may send HELLO. A server that lacks it is no bloomd.
	hello, err := s.Hello(ctx)
	s.bloomd, s.clustered = hello["bloomd_version"] != nil, hello["mode"] == "cluster"
	return s, err
}

// keys returns the client for commands that name a key. Client is for those that ask the node itself.
func (s server) keys(database int) *redis.Client {
	if s.cluster != nil {
		return s.cluster.Client(database)
	}
	return s.Client(database)
}

func (s server) isBloomd() bool { return s.bloomd }

func (s server) isGroup() bool { return s.bloomd && s.clustered }

func (s server) isRedisCluster() bool { return !s.bloomd && s.clustered }

func (s server) close() {
	if s.cluster != nil {
		s.cluster.Close()
	} else {
		s.Close()
	}
}

// send runs a pipeline. Error replies stay with their commands: it fails only if some reply never came.
func (s server) send(ctx context.Context, pipeline redis.Pipeliner) error {
	commands, err := pipeline.Exec(ctx)
	if err == nil {
		return nil
	}
	for _, command := range commands {
		if err := command.Err(); err != nil && (!remote.IsReply(err) || remote.IsUnavailable(err)) {
			return fmt.Errorf("talking to %s: %w", s, err)
		}
	}
	// An error in setting up the connection, as from SELECT, may be recorded on none of the commands.
	for _, command := range commands {
		if command.Err() != nil {
			return nil
		}
	}
	return fmt.Errorf("talking to %s: %w", s, err)
}

// currentInfo asks for INFO again, and checks it.
func (s server) currentInfo(ctx context.Context) (*redis.InfoCmd, error) {
	info := s.Client(s.Database).InfoMap(ctx)
	return info, s.checkSame(info)
}

// checkSame fails unless a later INFO is from the server, or the group, that the copy began with.
func (s server) checkSame(info *redis.InfoCmd) error {
	section, field := "Server", "run_id"
	if s.isGroup() {
		section, field = "Replication", "master_replid"
	}
	before := s.info.Item(section, field)
	switch err := info.Err(); {
	case err != nil && (before != "" || !remote.IsReply(err)):
		return fromNode(fmt.Errorf("asking %s for INFO: %w", s, err))
	case info.Item(section, field) != before:
		return fmt.Errorf("%s restarted, or another server took its place, so keys may have been missed: run the command again", s)
	case before == "" && s.Reconnected():
		return fmt.Errorf("the connection to %s was lost, and without INFO that may have been a restart: run the command again", s)
	}
	return s.checkLink(info)
}

// checkLink refuses a Redis replica that is cut off, or has not finished its first sync. It answers from whatever it has.
// In a cluster only masters are read.
func (s server) checkLink(info *redis.InfoCmd) error {
	if !s.clustered && info.Item("Replication", "master_link_status") == "down" {
		return fmt.Errorf("%s is a replica without a link to its master, and may lack filters: copy from the master, or promote the replica", s)
	}
	return nil
}

func isLeaderless(err error) bool { return redis.HasErrorPrefix(err, "CLUSTERDOWN") }

// retryLeaderless repeats a read while a group has no leader.
func retryLeaderless(ctx context.Context, read func() error) error {
	for retry := new(remote.Backoff); ; {
		if err := read(); !isLeaderless(err) || remote.IsUnavailable(err) || !retry.Pause(ctx) {
			return err
		}
	}
}
