package harness

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// NewRedis is New for a redis-server that listens on loopback, and saves only when it is told to.
func NewRedis(t testing.TB, flags ...string) *Server {
	t.Helper()
	return NewProgram(t, testenv.Program(t, "redis-server"), append([]string{"--bind", "127.0.0.1", "--save", ""}, flags...)...)
}

// StartRedis is NewRedis and the start.
func StartRedis(t testing.TB, flags ...string) *Server {
	t.Helper()
	server := NewRedis(t, flags...)
	server.Start()
	return server
}

func redisBloomCommand() []string { return strings.Fields(os.Getenv("BLOOMD_TEST_REDISBLOOM")) }

// HasRedisBloom reports whether StartRedisBloom has a server to start.
func HasRedisBloom() bool { return len(redisBloomCommand()) > 0 }

// StartRedisBloom starts the server whose command line is in BLOOMD_TEST_REDISBLOOM.
// Without one the test is skipped, even in CI, which cannot install RedisBloom.
func StartRedisBloom(t testing.TB, flags ...string) *Server {
	t.Helper()
	if !HasRedisBloom() {
		t.Skip("set BLOOMD_TEST_REDISBLOOM to the command line of a server with RedisBloom")
	}
	command := redisBloomCommand()
	server := NewProgram(t, command[0], slices.Concat(command[1:], []string{"--bind", "127.0.0.1"}, flags)...)
	server.Start()
	return server
}

// StartRedisCluster returns the masters of a Redis Cluster, which have equal ranges of slots
// in their order. start is StartRedis or StartRedisBloom.
func StartRedisCluster(t testing.TB, size int, start func(testing.TB, ...string) *Server, flags ...string) (nodes []*Server) {
	t.Helper()
	var buses []string
	for i := range size {
		bus := strconv.Itoa(Port(t))
		node := start(t, append([]string{"--cluster-enabled", "yes", "--cluster-port", bus}, flags...)...)
		admin := node.Connect()
		admin.Must("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		admin.Must("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slot.Count/size), strconv.Itoa((i+1)*slot.Count/size-1))
		for j, other := range nodes {
			admin.Must("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(other.Port), buses[j])
		}
		nodes, buses = append(nodes, node), append(buses, bus)
	}
	for _, node := range nodes {
		admin := node.Connect()
		Eventually(t, func() error {
			if info := admin.Must("CLUSTER", "INFO").Text(); !strings.Contains(info, "cluster_state:ok") {
				return fmt.Errorf("the cluster has not formed: %s", info)
			}
			return nil
		})
	}
	return nodes
}
