package transfer

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// partialPrefix starts the key of a filter that a copy is still writing.
const partialPrefix = "bloomd-copy-partial:"

func isPartial(key string) bool { return strings.HasPrefix(key, partialPrefix) }

// A server is either end of a copy.
type server struct {
	*remote.Server
	info *redis.InfoCmd // an ACL may have refused it
}

func connect(ctx context.Context, endpoint Endpoint) (server, error) {
	connection, err := remote.Connect(ctx, endpoint.Address, endpoint.Credentials)
	if err != nil {
		return server{}, err
	}
	s := server{connection, connection.Client(connection.Database).InfoMap(ctx)}
	if err := s.info.Err(); err != nil && !remote.IsReply(err) {
		s.close()
		return server{}, fmt.Errorf("asking %s for INFO: %w", s, err)
	}
	if s.info.Item("Server", "dragonfly_version") != "" {
		s.close()
		return server{}, fmt.Errorf("%s is Dragonfly: %w", s, dump.ErrDragonfly)
	}
	return s, nil
}

func (s server) isBloomd() bool { return s.info.Item("Server", "bloomd_version") != "" }

func (s server) isGroup() bool {
	return s.isBloomd() && s.info.Item("Cluster", "cluster_enabled") == "1"
}

// isRedisCluster is false for a bloomd group, each of whose nodes serves every key.
func (s server) isRedisCluster() bool {
	return !s.isBloomd() && s.info.Item("Cluster", "cluster_enabled") == "1"
}

func (s server) close() { s.Close() }

// send runs a pipeline. Error replies stay with their commands: it fails only if some reply never came.
func (s server) send(ctx context.Context, pipeline redis.Pipeliner) error {
	commands, err := pipeline.Exec(ctx)
	if err == nil {
		return nil
	}
	for _, command := range commands {
		if err := command.Err(); err != nil && !remote.IsReply(err) {
			return fmt.Errorf("talking to %s: %w", s, err)
		}
	}
	// A refusal of the connection itself, as of its database, may be on no command.
	for _, command := range commands {
		if command.Err() != nil {
			return nil
		}
	}
	return fmt.Errorf("talking to %s: %w", s, err)
}
