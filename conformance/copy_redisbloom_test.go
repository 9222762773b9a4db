package conformance

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/scalable"
)

// copyRedisBloom returns a server that the tools take for RedisBloom. It is the real one if
// BLOOMD_TEST_REDISBLOOM holds its command line, and otherwise a bloomd that hides its name and dumps as 2.2.5 does.
func copyRedisBloom(t *testing.T) (string, *harness.Session) {
	t.Helper()
	if harness.HasRedisBloom() {
		server := harness.StartRedisBloom(t)
		return server.URL(), server.Connect()
	}
	url, c := toolServer(t, redisBloomLayout)
	inquirer := harness.Connect(t, strings.TrimPrefix(url, "redis://"))
	return toolProxy(t, url, func(args []string) harness.Reply {
		switch args[0] {
		case "BF.SCANDUMP":
			return copyWholeLayer(inquirer.Client, args[1], args[2])
		case "INFO":
			reply, err := inquirer.Do(args...)
			if err != nil {
				return toolHangUp
			}
			return harness.Reply(strings.ReplaceAll(string(reply), "bloomd_version", "server_version"))
		}
		return ""
	}), c
}

// copyWholeLayer answers BF.SCANDUMP from whatever is under the key now, with the rest of a layer however large.
func copyWholeLayer(c *harness.Client, key, iterator string) harness.Reply {
	var chunks []string
	if c.Dump(key, func(chunk harness.Chunk) error { chunks = append(chunks, chunk.Data); return nil }) != nil {
		return ""
	}
	next, data := uint64(1), chunks[0]
	if from, _ := strconv.ParseUint(iterator, 10, 64); from > 0 {
		plan, _ := dump.ParseHeader([]byte(chunks[0]))
		if next, data = 0, ""; from <= plan.Size() {
			index, offset := plan.Locate(from - 1)
			next = from + plan.Description.Layers[index].Bytes - offset
			data = strings.Join(chunks[1:], "")[from-1 : next-1]
		}
	}
	return harness.Reply(redcon.AppendBulkString(redcon.AppendUint(redcon.AppendArray(nil, 2), next), data))
}

// copyRecorded loads RedisBloom's recorded dumps as dump0, dump1 and so on, and returns each one's items.
func copyRecorded(t *testing.T, c *harness.Session) (items [][]string) {
	t.Helper()
	for i, recorded := range recordedDumps(t) {
		loadChunks(t, c, fmt.Sprint("dump", i), recorded.chunks(t))
		items = append(items, recorded.items(0, recorded.Added))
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

func TestCopyTakesChunksLargerThanTodaysRedisBloomSends(t *testing.T) {
	t.Parallel()
	oldURL, old := copyRedisBloom(t)
	old.Must("BF.RESERVE", "f", "0.01", "13000000") // 17.9 MB
	old.Add("f", copyItems)
	url, c := toolServer(t)
	tool(t, "copy", oldURL, url).succeeds("copied 1 filter ")
	c.Holds("f", copyItems)
	c.Want(old.Must("BF.DEBUG", "f"), "BF.DEBUG", "f")
}

func TestCopyNamesWhatOnlyLooksLikeRedisBloom(t *testing.T) {
	t.Parallel()
	oldURL, old := copyRedisBloom(t)
	old.Add("f", copyItems)
	url, c := toolServer(t)
	answering := func(name string, reply []byte) string {
		return toolProxy(t, oldURL, func(args []string) harness.Reply {
			return map[string]harness.Reply{name: harness.Reply(reply)}[args[0]]
		})
	}
	recorded := recordedPayloads(t)
	header := redcon.AppendBulk([]byte("*2\r\n:1\r\n"), recorded[len(recorded)-1].Header)
	tool(t, "copy", answering("BF.SCANDUMP", header), url).fails(`"f" is not copied`, "RedisBloom 2.0")
	tool(t, "list", answering("BF.SCANDUMP", header)).fails(`"f" is not listed`, "RedisBloom 2.0")
	dragonfly := answering("INFO", redcon.AppendBulkString(nil, "# Server\r\ndragonfly_version:df-v1\r\n"))
	tool(t, "copy", dragonfly, url).fails("is Dragonfly", "a hash and a layout of their own")
	c.Want(":0\r\n", "DBSIZE")
}

func TestCopyKeepsGrowingFiltersFromARedisBloomThatLosesTheirExpansion(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t, redisBloomLayout)
	c.Add("growing", copyItems)
	c.Must("BF.INSERT", "fixed", "NONSCALING", "ITEMS", "a")
	oldURL, old := copyRedisBloom(t)
	// It answers the first transaction itself, which loads a header and dumps it, and loses the expansion on the way.
	var header []byte
	var answered atomic.Bool
	early := toolProxy(t, oldURL, func(args []string) harness.Reply {
		switch {
		case answered.Load() || !slices.Contains([]string{"MULTI", "BF.LOADCHUNK", "BF.SCANDUMP", "DEL", "EXEC"}, args[0]):
			return ""
		case args[0] == "MULTI":
			return "+OK\r\n"
		case args[0] == "BF.LOADCHUNK":
			header = []byte(args[3])
			clear(header[16:20])
		case args[0] == "EXEC":
			answered.Store(true)
			return harness.Reply(append(redcon.AppendBulk([]byte("*3\r\n+OK\r\n*2\r\n:1\r\n"), header), ":1\r\n"...))
		}
		return "+QUEUED\r\n"
	})
	file := filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", url, file).succeeds()
	tool(t, "copy", file, early).fails("copied 1 filter ", `"growing" is not copied`, "early 2.2")
	old.Want("*1\r\n$5\r\nfixed\r\n", "KEYS", "*")
}
