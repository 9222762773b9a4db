package conformance

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/harness"
	"github.com/bloomd-io/bloomd/scalable"
)

// copyRedisBloom returns a server that the tools take for RedisBloom. It is the real one if
// BLOOMD_TEST_REDISBLOOM holds its command line, and otherwise a bloomd that hides its name.
func copyRedisBloom(t *testing.T) (string, *harness.Session) {
	t.Helper()
	if command := strings.Fields(os.Getenv("BLOOMD_TEST_REDISBLOOM")); len(command) > 0 {
		server := harness.NewProgram(t, command[0], append(command[1:], "--bind", "127.0.0.1")...)
		server.Start()
		return "redis://" + server.Addr(), server.Connect()
	}
	url, c := toolServer(t)
	inquirer := harness.Connect(t, strings.TrimPrefix(url, "redis://"))
	return toolProxy(t, url, func(args []string) harness.Reply {
		if args[0] != "INFO" {
			return ""
		}
		reply, err := inquirer.Do(args...)
		if err != nil {
			return toolHangUp
		}
		return harness.Reply(strings.ReplaceAll(string(reply), "bloomd_version", "server_version"))
	}), c
}

// copyRecorded loads RedisBloom's recorded dumps as dump0, dump1 and so on, and returns each one's items.
func copyRecorded(t *testing.T, c *harness.Session) (items [][]string) {
	t.Helper()
	type recorded struct {
		Item   string
		Added  int
		Chunks [][2]any
	}
	for i, line := range harness.ReadLines[recorded](t, "internal/dump/testdata/dumps.jsonl") {
		for _, chunk := range line.Chunks {
			data, err := base64.StdEncoding.DecodeString(chunk[1].(string))
			if err != nil {
				t.Fatal(err)
			}
			if len(data) > 0 {
				c.Must("BF.LOADCHUNK", fmt.Sprint("dump", i), fmt.Sprintf("%.0f", chunk[0]), string(data))
			}
		}
		items = append(items, make([]string, line.Added))
		for n := range line.Added {
			items[i][n] = fmt.Sprintf(line.Item, n)
		}
	}
	return items
}

func TestCopyMovesInFromRedisBloomAndBackOut(t *testing.T) {
	t.Parallel()
	oldURL, old := copyRedisBloom(t)
	items := copyRecorded(t, old)
	old.Must("EXPIRE", "dump1", "3600")
	url, c := toolServer(t)
	tool(t, "copy", oldURL, url).succeeds("copied 4 filters")
	copyMatches(t, old, c)

	more := harness.Items("more", 3000)
	c.Add("dump0", more)
	file, single := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "one.bloom")
	tool(t, "copy", url, file).succeeds()
	for _, source := range []string{url, file} {
		old.Must("FLUSHALL")
		tool(t, "copy", source, oldURL).succeeds("copied 4 filters")
		copyMatches(t, c, old)
		old.Holds("dump0", append(more, items[0]...))
	}

	tool(t, "copy", oldURL, single, "--key=dump0").succeeds()
	var opened scalable.Filter
	if err := opened.UnmarshalBinary(toolRead(t, single)); err != nil {
		t.Fatal(err)
	}
	for _, item := range append(more, items[0]...) {
		if !opened.ContainsString(item) {
			t.Fatalf("the file lacks %q", item)
		}
	}
}

func TestCopyRefusesToPutANativeFilterInRedisBloom(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	copyRecorded(t, c)
	c.Add("native", copyItems)
	oldURL, old := copyRedisBloom(t)
	tool(t, "copy", url, oldURL).fails("copied 4 filters", `"native" is not copied`, "RedisBloom cannot read")
	old.Want(":4\r\n", "DBSIZE")
}

func TestCopyRereadsAKeyThatRedisBloomReplacedDuringItsDump(t *testing.T) {
	t.Parallel()
	for _, replacement := range []string{"dump1", "twin"} {
		oldURL, old := copyRedisBloom(t)
		copyRecorded(t, old)
		// The twin has the header of dump0, and other bits.
		if err := old.Dump("dump0", func(chunk harness.Chunk) error {
			if chunk.Iterator != 1 {
				chunk.Data = strings.Repeat("\x11", len(chunk.Data))
			}
			return old.Load("twin", chunk)
		}); err != nil {
			t.Fatal(err)
		}
		url, c := toolServer(t)
		replace := copyMeanwhile(t, oldURL, []string{"RENAME", replacement, "dump0"})
		tool(t, "copy", copyAt(t, oldURL, "BF.SCANDUMP", 3, replace), url, "--key=dump0").succeeds("copied 1 filter ")
		if copyContent(t, c, "dump0") != copyContent(t, old, "dump0") {
			t.Errorf("the copy is not of %s", replacement)
		}
	}
}

func TestCopyKeepsExpiryFromARedisBefore7(t *testing.T) {
	t.Parallel()
	oldURL, old := copyRedisBloom(t)
	copyRecorded(t, old)
	old.Must("EXPIRE", "dump0", "3600")
	older := toolProxy(t, oldURL, func(args []string) harness.Reply {
		if args[0] == "PEXPIRETIME" {
			return "-ERR unknown command\r\n"
		}
		return ""
	})
	url, c := toolServer(t)
	tool(t, "copy", older, url).succeeds("copied 4 filters")
	if late := c.Must("EXPIRETIME", "dump0").Int() - old.Must("EXPIRETIME", "dump0").Int(); late < -1 || late > 60 {
		t.Errorf("the copy expires %d s after the original", late)
	}
	c.Want(":-1\r\n", "TTL", "dump1")
}

func TestCopyReadsOneNodeOfARedisClusterAndWritesToNone(t *testing.T) {
	t.Parallel()
	oldURL, old := copyRedisBloom(t)
	copyRecorded(t, old)
	node := toolProxy(t, oldURL, func(args []string) harness.Reply {
		switch {
		case args[0] == "INFO":
			const info = "# Cluster\r\ncluster_enabled:1\r\n# Keyspace\r\ndb0:keys=4,expires=0\r\n"
			return harness.Reply(redcon.AppendBulkString(nil, info))
		case len(args) > 1 && strings.HasPrefix(args[1], "bloomd-"):
			return "-MOVED 1 127.0.0.1:1\r\n"
		}
		return ""
	})
	url, c := toolServer(t)
	tool(t, "copy", node, url).succeeds("copied 4 filters", "each master in turn")
	copyMatches(t, old, c)
	tool(t, "copy", url, node, "--replace").fails("node of a Redis cluster")
}
