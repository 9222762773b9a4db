package transfer

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// partialPrefix starts the key of a filter that a copy is still writing, or follows that filter's name and a colon.
const partialPrefix = "bloomd-copy-partial:"

func isPartial(key string) bool {
	return strings.HasPrefix(key, partialPrefix) || strings.Contains(key, ":"+partialPrefix)
}

// A server is either end of a copy.
type server struct {
	*remote.Server
	info              *redis.InfoCmd // an ACL may have refused it
	bloomd, clustered bool
}

func connect(ctx context.Context, endpoint Endpoint) (server, error) {
	connection, err := remote.Connect(ctx, endpoint.Address, endpoint.Credentials)
	if err != nil {
		return server{}, err
	}
	s := server{Server: connection, info: connection.Client(connection.Database).InfoMap(ctx)}
	if err := s.info.Err(); err != nil && !remote.IsReply(err) {
		s.close()
		return server{}, fmt.Errorf("asking %s for INFO: %w", s, err)
	}
	if s.info.Item("Server", "dragonfly_version") != "" {
		s.close()
		return server{}, fmt.Errorf("%s is Dragonfly: %w", s, dump.ErrDragonfly)
	}
	s.bloomd, s.clustered = s.info.Item("Server", "bloomd_version") != "", s.info.Item("Cluster", "cluster_enabled") == "1"
	if s.info.Err() != nil {
		// Every user may send HELLO. A server that lacks it is no bloomd.
		hello := redis.NewMapStringInterfaceCmd(ctx, "HELLO")
		if err := s.Client(s.Database).Process(ctx, hello); err != nil && !remote.IsReply(err) {
			s.close()
			return server{}, fmt.Errorf("asking %s for HELLO: %w", s, err)
		}
		s.bloomd, s.clustered = hello.Val()["server"] == "bloomd", hello.Val()["mode"] == "cluster"
	}
	return s, nil
}

func (s server) isBloomd() bool { return s.bloomd }

func (s server) isGroup() bool { return s.bloomd && s.clustered }

// isRedisCluster is false for a bloomd group, each of whose nodes serves every key.
func (s server) isRedisCluster() bool { return !s.bloomd && s.clustered }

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
