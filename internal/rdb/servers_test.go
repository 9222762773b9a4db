package rdb

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

var record = flag.String("record", "", "keep the file of BLOOMD_TEST_REDISBLOOM's server in testdata, under this name")

const expiry = 4102444800123

// A sample is a filter in every file from a server with RedisBloom. It holds harness.Items("item", added).
type sample struct {
	Key
	reserve string
	added   int
}

var samples = []sample{
	{Key{0, "grown", 0, FilterType}, "0.01 10 EXPANSION 3", 100},
	{Key{0, "-129", expiry, FilterType}, "0.001 50 NONSCALING", 40},
	{Key{0, "empty \x00\xff" + strings.Repeat("long", 30), 0, FilterType}, "0.1 1000", 0},
	{Key{9, "sparse", expiry, FilterType}, "0.01 1000000", 50},
}

// otherValues makes a key in each encoding, named for its type. A server that lacks a command goes without.
func otherValues() []string {
	var numbers, pairs, scores string
	for i := range 600 {
		numbers, pairs, scores = fmt.Sprint(numbers, " ", i), fmt.Sprint(pairs, " f", i, " ", i), fmt.Sprint(scores, " ", i, ".5 m", i)
	}
	long := strings.Repeat("abc", 4000)
	return []string{
		"SET string:short x", "SET string:8 -5", "SET string:16 30000", "SET string:32 -2000000000", "SET string:long " + long,
		"SET string:expiring x", fmt.Sprint("PEXPIREAT string:expiring ", expiry),
		"RPUSH list:small a 1", "RPUSH list:large " + long + numbers,
		"SADD set:numbers 1 2", "SADD set:small a b", "SADD set:large a" + numbers,
		"ZADD zset:small 1 a", "ZADD zset:large inf top" + scores,
		"HSET hash:small a 1", "HSET hash:large" + pairs,
		"HSET hash:small-expiring a 1 b 2", "HEXPIRE hash:small-expiring 2000000000 FIELDS 1 a",
		"HSET hash:large-expiring" + pairs, "HEXPIRE hash:large-expiring 2000000000 FIELDS 2 f1 f7",
		"XADD stream:read 1-1 a 1", "XADD stream:read 2-1 b 2", "XADD stream:read 4102444800000-70000 c 3", "XDEL stream:read 2-1",
		"XGROUP CREATE stream:read g 0", "XGROUP CREATE stream:read idle $", "XGROUP CREATECONSUMER stream:read g idle",
		"XREADGROUP GROUP g c STREAMS stream:read >", "XNACK stream:read g FAIL IDS 1 1-1",
		"XGROUP CREATE stream:empty g 0 MKSTREAM",
		"XADD stream:idempotent IDMP p1 i1 * a 1", "XADD stream:idempotent IDMP p1 i2 * a 1", "XADD stream:idempotent IDMP p2 i1 * a 1",
		"ARSET array:mixed 0 short -7 3.5 " + long, "ARSET array:mixed 5000000000 far", "ARINSERT array:inserted" + numbers,
		"VADD vectorset:v VALUES 3 1 2 3 a", "VADD vectorset:v VALUES 3 3 2 1 b",
		"CF.ADD MBbloomCF:c a", "CMS.INITBYDIM CMSk-TYPE:c 10 2", "TOPK.RESERVE TopK-TYPE:t 3", "TOPK.ADD TopK-TYPE:t a",
		"TDIGEST.CREATE TDIS-TYPE:t", "TDIGEST.ADD TDIS-TYPE:t 1 2.5",
	}
}

// populate returns the type of each key that it made, by database and name.
func populate(c *harness.Session) map[string]string {
	for _, command := range otherValues() {
		_, _ = c.Do(strings.Fields(command)...)
	}
	_, _ = c.Do("FUNCTION", "LOAD", "#!lua name=library\nredis.register_function('one', function() return 1 end)")
	for _, s := range samples {
		_, _ = c.Do("SELECT", strconv.Itoa(s.Database)) // which a cluster refuses
		_, _ = c.Do(append([]string{"BF.RESERVE", s.Name}, strings.Fields(s.reserve)...)...)
		_, _ = c.Do(append([]string{"BF.MADD", s.Name}, harness.Items("item", s.added)...)...)
		if s.ExpireAt != 0 {
			c.Must("PEXPIREAT", s.Name, strconv.FormatInt(s.ExpireAt, 10))
		}
	}
	types := map[string]string{}
	for _, database := range []string{"9", "0"} {
		if _, err := c.Call("SELECT", database); err == nil {
			for _, key := range c.Must("KEYS", "*").Elements() {
				types[database+" "+key.Text()] = c.Must("TYPE", key.Text()).Text()
			}
		}
	}
	return types
}

// startServer starts the server of BLOOMD_TEST_REDISBLOOM, or else a plain Redis.
func startServer(t *testing.T) *harness.Server {
	t.Helper()
	start := harness.StartRedis
	if harness.HasRedisBloom() {
		start = harness.StartRedisBloom
	}
	server := start(t, "--repl-diskless-sync-delay", "0")
	if slices.Contains(server.Flags, "--cluster-enabled") {
		c := server.Connect()
		c.Must("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
		harness.Eventually(t, func() error { _, err := c.Call("GET", "any"); return err })
	}
	return server
}

func TestEveryKeyOfARunningServerIsFound(t *testing.T) {
	server := startServer(t)
	c := server.Connect()
	want := populate(c)
	check := func(how string, file []byte) {
		found, err := readAll(file)
		got := map[string]string{}
		for _, v := range found {
			got[fmt.Sprint(v.Database, " ", v.Name)] = v.Type
		}
		if err != nil || !maps.Equal(got, want) || len(got) < 20 {
			t.Fatalf("%s: %v, and the keys are\n%q, not\n%q", how, err, got, want)
		}
	}
	saved := func() []byte {
		c.Must("SAVE")
		return testenv.ReadFile(t, filepath.Join(server.Dir, "dump.rdb"))
	}
	file := saved()
	check("as saved", file)
	if *record != "" {
		t.Logf("%s has %d keys", *record, len(want))
		if err := os.WriteFile(filepath.Join("testdata", *record), file, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, setting := range [][2]string{{"maxmemory-policy", "allkeys-lru"}, {"maxmemory-policy", "allkeys-lfu"}, {"rdbcompression", "no"}} {
		c.Must("CONFIG", "SET", setting[0], setting[1])
		check(setting[0]+" "+setting[1], saved())
	}

	// Valkey does not stream these to a client that gives no version.
	for _, key := range []string{"hash:small-expiring", "hash:large-expiring"} {
		c.Must("DEL", key)
		delete(want, "0 "+key)
	}
	cli := testenv.Program(t, strings.TrimSuffix(server.Command[0], "server")+"cli")
	streamed, err := exec.CommandContext(t.Context(), cli, "-p", strconv.Itoa(server.Port), "--rdb", "-").Output()
	if err != nil {
		t.Fatal(err)
	}
	check("from redis-cli --rdb -", streamed)
}

func TestTheBaseOfAnAppendOnlyFileIsRefused(t *testing.T) {
	server := harness.StartRedis(t, "--appendonly", "yes")
	bases, err := filepath.Glob(filepath.Join(server.Dir, "appendonlydir", "*.base.rdb"))
	if err != nil || len(bases) != 1 {
		t.Fatalf("found %q: %v", bases, err)
	}
	wantFailure(t, testenv.ReadFile(t, bases[0]), "append-only file")
}
