package conformance

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

type recordedPayload struct {
	From, Refusal string
	Header        []byte
	Payload       []byte // of a filter that holds harness.Items("item", 100)
}

func recordedPayloads(t *testing.T) []recordedPayload {
	return harness.ReadLines[recordedPayload](t, "internal/rdb/testdata/payloads.jsonl")
}

func TestRestoreTakesRecordedPayloadsOfRedisAndValkey(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	c, more := server.Connect(), harness.Items("more", 500)
	var keys []string
	for _, recorded := range recordedPayloads(t) {
		if recorded.Refusal != "" {
			c.Refused(recorded.Refusal, "RESTORE", recorded.From, "0", string(recorded.Payload))
			continue
		}
		c.Must("RESTORE", recorded.From, "0", string(recorded.Payload))
		c.Add(recorded.From, more)
		keys = append(keys, recorded.From)
	}
	acrossRestarts(server, func(c *harness.Session) {
		c.Want(":5\r\n", "DBSIZE")
		for _, key := range keys {
			c.Holds(key, append(harness.Items("item", 100), more...))
			c.Want("*1\r\n:3\r\n", "BF.INFO", key, "EXPANSION")
		}
	})
}

func TestRestoreGivesBackWhatDumpTook(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	c := server.Connect()
	c.Add("grown", copyItems)
	copyLarge(c, "large", copyItems)
	c.Must("BF.RESERVE", "deep", "0.01", "3", "EXPANSION", "1")
	c.Must("BF.RESERVE", "window", "0.01", "100", "WINDOW", "3600")
	c.Must("BF.RESERVE", "large window", "0.01", "1000000", "WINDOW", "3600")
	keys, contents := []string{"grown", "large", "deep", "window", "large window"}, map[string]string{}
	for _, key := range keys {
		c.Add(key, copyItems)
		c.Must("PEXPIREAT", key, "4102444800123")
		contents[key] = copyContent(t, c, key)
		payload := c.Must("DUMP", key).Text()

		c.Add("taken:"+key, []string{"old"})
		c.Want("-BUSYKEY Target key name already exists.\r\n", "RESTORE", "taken:"+key, "0", payload)
		c.Must("RESTORE", "taken:"+key, "4102444800123", payload, "ABSTTL", "REPLACE", "IDLETIME", "5")
		c.Must("MULTI")
		c.Must("RESTORE", "queued:"+key, "4102444800123", payload, "ABSTTL")
		c.Want("*1\r\n+OK\r\n", "EXEC")

		c.Must("RESTORE", key, "100000", payload, "REPLACE")
		if ttl := c.Must("TTL", key).Int(); ttl < 1 || ttl > 100 {
			t.Errorf("%q has %d s to live", key, ttl)
		}
		c.Must("RESTORE", key, "0", payload, "REPLACE")
		c.Want(":-1\r\n", "TTL", key)
		c.Refused("invalid expire time", "RESTORE", key, "9223372036854775807", payload, "REPLACE")
		c.Want("+OK\r\n", "RESTORE", key, "1", payload, "ABSTTL", "REPLACE")
	}
	acrossRestarts(server, func(c *harness.Session) {
		c.Want(integerReply(2*len(keys)), "DBSIZE")
		for _, key := range keys {
			if copyContent(t, c, "taken:"+key) != contents[key] || copyContent(t, c, "queued:"+key) != contents[key] {
				t.Errorf("%q came back changed", key)
			}
		}
	})
}

func TestARestoredWindowStillForgets(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	c := server.Connect()
	for _, capacity := range []string{"100", "4000000"} {
		c.Must("MULTI")
		c.Must(append([]string{"BF.INSERT", "w" + capacity, "CAPACITY", capacity, "WINDOW", "0.2", "ITEMS"}, copyItems[:90]...)...)
		c.Must("DUMP", "w"+capacity)
		payload := c.Must("EXEC").Elements()[1].Text()
		// The second time its generation is over already, and is retired while the bits are still coming.
		for range 2 {
			c.Must("RESTORE", "w", "0", payload, "REPLACE")
			harness.Eventually(t, func() error {
				if c.Must("BF.CARD", "w").Int() != 0 {
					return errors.New("its generation is not retired")
				}
				return nil
			})
		}
	}
	server.Crash()
	server.Connect().Want(":0\r\n", "BF.CARD", "w")
}

func TestRestoreThatCannotFitChangesNothing(t *testing.T) {
	t.Parallel()
	_, from := toolServer(t)
	copyLarge(from, "large", copyItems)
	payload := from.Must("DUMP", "large").Text()
	_, c := toolServer(t)
	c.Add("f", copyItems)
	before := c.Must("INFO", "memory").Text()
	c.Must("CONFIG", "SET", "maxmemory", "4mb")
	c.Refused("OOM", "RESTORE", "f", "0", payload, "REPLACE")
	c.Must("MULTI")
	c.Must("DEL", "f")
	c.Must("RESTORE", "f", "0", payload)
	c.Refused("OOM", "EXEC")
	c.Holds("f", copyItems)
	if used := strings.Fields(before)[2]; !strings.HasPrefix(used, "used_memory:") || !strings.Contains(c.Must("INFO", "memory").Text(), used+"\r") {
		t.Errorf("it had %s, and has %s", used, c.Must("INFO", "memory"))
	}
}

// densePayload returns the DUMP of a filter of over 1 MiB, every chunk of which has bits set.
func densePayload(t *testing.T) string {
	_, c := toolServer(t)
	c.Must("BF.RESERVE", "f", "0.01", "6000000")
	c.Add("f", harness.Items("item", 20_000))
	return c.Must("DUMP", "f").Text()
}

func TestRestoreThatCannotFitOnTheDiskChangesNothing(t *testing.T) {
	t.Parallel()
	payload, root := densePayload(t), harness.SmallDisk(t, 24)
	server := startOnDisk(t, root)
	c := server.Connect()
	c.Add("f", copyItems)
	leaveFree(t, root, 1<<20)
	c.Refused("no space left", "RESTORE", "f", "0", payload, "REPLACE")
	queue(c, []string{"DEL", "f"}, []string{"RESTORE", "f", "0", payload})
	c.Refused("no space left", "EXEC")
	c.Add("small writes go on", copyItems[:1])
	acrossRestarts(server, func(c *harness.Session) {
		c.Want(":2\r\n", "DBSIZE")
		c.Holds("f", copyItems)
	})
}

func TestARestoreInATransactionOutlivesTheLeader(t *testing.T) {
	t.Parallel()
	payload, group := densePayload(t), harness.StartGroup(t, 3)
	leader := group.Leader()
	c := group.Without(leader)[0].Connect()
	c.Add("f", []string{"replaced"})
	replies := transact(c, []string{"RESTORE", "f", "0", payload, "REPLACE"}, []string{"BF.ADD", "f", "added"}, []string{"DUMP", "f"})
	if !slices.Equal(replies[:2], []harness.Reply{"+OK\r\n", ":1\r\n"}) {
		t.Fatalf("the replies are %q", replies[:2])
	}
	leader.Kill()
	harness.Eventually(t, func() error { _, err := c.Call("BF.ADD", "after", "a"); return err })
	if c.Must("DUMP", "f") != replies[2] {
		t.Error("the new leader has another filter")
	}
	c.Holds("f", append(harness.Items("item", 20_000), "added"))
}

func TestDumpRefusesWhatIsTooLargeOrHalfLoaded(t *testing.T) {
	t.Parallel()
	_, c := toolServer(t, "--client-output-buffer-limit=4mb")
	copyLarge(c, "large", nil)
	c.Refused("use BF.SCANDUMP", "DUMP", "large")
	loadChunks(t, c, "half", recordedDumps(t)[0].chunks(t)[:1])
	c.Refused("half loaded", "DUMP", "half")
}

func TestOneOfSeveralRestoresOfAKeyWins(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3, longElectionTimeout...)
	c := group.Nodes[0].Connect()
	copyLarge(c, "large", copyItems)
	payload := c.Must("DUMP", "large").Text()
	var restores errgroup.Group
	replies := make([]harness.Reply, 3)
	for i, node := range group.Nodes {
		client := node.Connect()
		restores.Go(func() (err error) {
			replies[i], err = client.Do("RESTORE", "f", "0", payload)
			return err
		})
	}
	const busy = "-BUSYKEY Target key name already exists.\r\n"
	err := restores.Wait()
	if slices.Sort(replies); err != nil || !slices.Equal(replies, []harness.Reply{"+OK\r\n", busy, busy}) {
		t.Fatalf("the replies are %q: %v", replies, err)
	}
	for _, node := range group.Nodes {
		if node.Connect().Must("DUMP", "f").Text() != payload {
			t.Errorf("the node on port %d has another filter", node.Port)
		}
	}
}

func TestPayloadsOfOtherTypesAreRefusedOnBothSides(t *testing.T) {
	t.Parallel()
	redis := harness.StartRedis(t).Connect()
	_, c := toolServer(t)
	redis.Must("SET", "s", "x")
	c.Refused("not a Bloom filter", "RESTORE", "s", "0", redis.Must("DUMP", "s").Text())
	// Redis comes to the type only if it accepts the version and the checksum.
	c.Add("f", copyItems)
	redis.Refused("Bad data format", "RESTORE", "f", "0", c.Must("DUMP", "f").Text())
}

func TestFiltersMigrateFromRedisBloomAndRestoreThere(t *testing.T) {
	t.Parallel()
	old := harness.StartRedisBloom(t).Connect()
	server := harness.Start(t)
	c, more := server.Connect(), harness.Items("more", 1000)
	copyLarge(old, "sparse", copyItems)
	old.Add("grown", copyItems)
	old.Must("BF.RESERVE", "fixed", "0.001", "2000", "NONSCALING")
	old.Add("fixed", copyItems)
	old.Must("EXPIRE", "fixed", "3600")
	keys := []string{"sparse", "grown", "fixed"}
	old.Must(append([]string{"MIGRATE", "127.0.0.1", strconv.Itoa(server.Port), "", "0", "60000", "COPY", "KEYS"}, keys...)...)
	if c.Must("TTL", "fixed").Int() < 3000 {
		t.Error("the expiry time is lost")
	}
	for _, key := range keys {
		c.Add(key, more)
		old.Add(key, more)
		old.Must("RESTORE", "back", "0", c.Must("DUMP", key).Text(), "REPLACE")
		if old.Must("DUMP", "back") != old.Must("DUMP", key) {
			t.Errorf("%q came back other than it grew there", key)
		}
	}
	old.Must("CF.ADD", "cuckoo", "a")
	c.Refused("MBbloomCF", "RESTORE", "cuckoo", "0", old.Must("DUMP", "cuckoo").Text())
}
