package conformance

import (
	"os"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// target returns the address of an empty server, for tests that RedisBloom
// passes too: a new bloomd, or the server at BLOOMD_TEST_ADDR, which it flushes.
func target(t *testing.T) string {
	t.Helper()
	if addr := os.Getenv("BLOOMD_TEST_ADDR"); addr != "" {
		harness.Connect(t, addr).Must("FLUSHALL")
		return addr
	}
	return harness.Start(t).Addr()
}

func TestRepliesMatchRedisBloom(t *testing.T) {
	harness.Replay(t, target(t))
}
