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
