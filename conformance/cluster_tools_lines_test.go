package conformance

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// withEvents returns lines as an input that stops for each event in turn, at even distances.
// A tool is still working on the lines before an event when it begins.
func withEvents(lines []string, events ...func()) io.Reader {
	var parts []io.Reader
	for i, part := range slices.Collect(slices.Chunk(lines, len(lines)/(len(events)+1)+1)) {
		if i > 0 {
			parts = append(parts, inputEvent(events[i-1]))
		}
		parts = append(parts, strings.NewReader(asLines(part)))
	}
	return io.MultiReader(parts...)
}

type inputEvent func()

func (happen inputEvent) Read([]byte) (int, error) {
	happen()
	return 0, io.EOF
}

func TestClusterToolsFollowAFilterThroughMovesAndFailovers(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 3)
	at, home := slot.Of(lowKey), 0
	move := func() {
		c.Rest()
		home = 1 - home
		c.BeginMove(at, at, c.Shards[home])
	}
	var dead *harness.Node
	failOver := func() {
		c.Rest()
		dead = c.Shards[home].Leader()
		dead.Kill()
	}
	url := func() string {
		c.Rest()
		for _, shard := range c.Shards {
			shard.Start()
		}
		return "--url=" + c.Shards[1-home].Leader().URL() + "/9" // where the filter will be at the failover
	}
	idle := func() {}

	items := harness.Items("item-with-some-length-", 200_000)
	tool(t, "load", url(), lowKey, "--error-rate=1e-9").reading(withEvents(items, move, idle, failOver)).succeeds("loaded 200,000 items")
	var out bytes.Buffer
	tool(t, "check", url(), lowKey).reading(withEvents(items, move, idle, failOver)).writing(&out).succeeds()
	if out.String() != asLines(items) {
		t.Fatalf("check printed %d of %d lines", strings.Count(out.String(), "\n"), len(items))
	}

	all, distinct := dedupeInput(200_000)
	out.Reset()
	tool(t, "dedupe", url(), "{"+lowKey+"}seen").reading(withEvents(all, move, idle, failOver, idle, move)).writing(&out).succeeds()
	if out.String() != asLines(distinct) {
		t.Fatalf("dedupe printed %d lines for %d", strings.Count(out.String(), "\n"), len(distinct))
	}
	tool(t, "dedupe", url(), "{"+lowKey+"}seen").given(asLines(all)).prints("", 0)
}

func TestClusterToolsFollowAGroupIntoAShardThatIsNewerThanThey(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1)
	old := c.Nodes()[0]
	run := tool(t, "dedupe", "--url", old.URL(), "f")
	ask, input := run.converse()
	ask("a\n", "a\n")
	shard := c.NewShard(1)
	shard.Start()
	c.Add(shard)
	c.Move(0, slot.Count-1, shard)
	ask("a\nb\n", "b\n")
	old.Kill()
	ask("b\nc\n", "c\n")
	input.Close()
	run.succeeds()
}

func TestClusterToolsTakeTheirUserAndTLSToEveryNode(t *testing.T) {
	t.Parallel()
	c, authority := harness.StartCluster(t, 2, 1, "--peer-secret", groupSecret), testenv.NewAuthority(t)
	// secure restarts a node with a TLS port and a certificate for a host, and returns that port's address.
	secure := func(node *harness.Node, host string) string {
		port := harness.Port(t)
		certFile, keyFile := authority.Issue(host)
		node.Flags = append(node.Flags, "--tls-port", strconv.Itoa(port), "--tls-cert-file", certFile, "--tls-key-file", keyFile)
		node.Restart()
		node.Connect().Must("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@bloom", "+@read", "+select", "+cluster|slots")
		return harness.Loopback(port)
	}
	first, second := c.Shards[0].Nodes[0], c.Shards[1].Nodes[0]
	url := "rediss://app@" + secure(first, "127.0.0.1")
	run := func(args ...string) *toolRun {
		return tool(t, append(args, "--cacert", authority.File)...).withEnv("BLOOMD_URL="+url, "BLOOMD_PASSWORD=secret", "BLOOMD_SOURCE_PASSWORD=secret")
	}

	// announces waits until TLS clients are sent to an address. Others are still sent to the plain port.
	announces := func(addr string) {
		harness.Eventually(t, func() error {
			client := redis.NewClient(&redis.Options{Addr: strings.TrimPrefix(url, "rediss://app@"), TLSConfig: &tls.Config{RootCAs: authority.Pool()}})
			defer client.Close()
			if err := client.Exists(t.Context(), highKey).Err(); !strings.HasSuffix(fmt.Sprint(err), " "+addr) {
				return fmt.Errorf("got %w, want MOVED to %s", err, addr)
			}
			return nil
		})
		first.Connect().Want(movedTo(highKey, second), "EXISTS", highKey)
	}

	announces(second.Addr())
	run("load", highKey).given("a\n").fails(second.Addr(), "has no TLS")
	announces(secure(second, "192.0.2.1"))
	run("load", highKey).given("a\n").fails("certificate")
	announces(secure(second, "127.0.0.1"))

	ask, input := run("dedupe", lowKey).converse()
	ask("a\n", "a\n")
	c.Move(0, 5000, c.Shards[1])
	ask("a\nb\n", "b\n")
	c.Move(0, 5000, c.Shards[0])
	ask("b\na\nc\n", "c\n")
	input.Close()
	run("load", highKey).given("a\n").succeeds("loaded 1 item")
	run("list", url).succeeds("listed 2 filters")

	second.Connect().Must("ACL", "SETUSER", "app", "resetpass", ">another")
	run("load", highKey).given("a\n").fails("the cluster's node", "WRONGPASS")
}
