package conformance

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/manual"
)

// A liveWriter adds to some keys in turn, as an application does, and remembers what was acknowledged.
type liveWriter struct {
	t     *testing.T
	addr  atomic.Pointer[string] // where it writes; nil stops it
	count atomic.Int64
	done  sync.WaitGroup
	added map[string][]string
}

// startWriter returns once adds are under way. A # in a key stands for a number that grows now and then.
func startWriter(t *testing.T, addr string, keys ...string) *liveWriter {
	w := &liveWriter{t: t, added: map[string][]string{}}
	w.addr.Store(&addr)
	w.done.Go(func() {
		for addr := w.addr.Load(); addr != nil; addr = w.addr.Load() {
			if c, err := harness.Dial(*addr); err == nil {
				w.write(c, addr, keys)
				c.Close()
			}
		}
	})
	t.Cleanup(func() { w.stop() })
	w.await(20)
	return w
}

func (w *liveWriter) write(c *harness.Client, addr *string, keys []string) {
	for w.addr.Load() == addr {
		n := int(w.count.Load())
		key, item := strings.ReplaceAll(keys[n%len(keys)], "#", fmt.Sprint(n/500)), fmt.Sprint("live", n)
		reply, err := c.Do("BF.ADD", key, item)
		if err != nil {
			return
		} else if reply.Err() == nil {
			w.added[key] = append(w.added[key], item)
			w.count.Add(1)
		}
	}
}

// await waits for so many more adds.
func (w *liveWriter) await(more int64) {
	w.t.Helper()
	goal := w.count.Load() + more
	harness.Eventually(w.t, func() error {
		if w.count.Load() < goal {
			return errors.New("the writer does not get on")
		}
		return nil
	})
}

func (w *liveWriter) stop() map[string][]string {
	w.addr.Store(nil)
	w.done.Wait()
	return w.added
}

func (w *liveWriter) wantAllIn(c *harness.Session) {
	w.t.Helper()
	for key, items := range w.stop() {
		c.Holds(key, items)
	}
	w.t.Logf("%d adds to %d filters are all held", w.count.Load(), len(w.added))
}

// migrationBlock returns the block of code in docs/migration.md that has some text.
func migrationBlock(t *testing.T, text string) string {
	t.Helper()
	return migrationText(t, "(?s)```\\w+\n(.*?)```", text)
}

// migrationText is migrationBlock for the first group of any pattern.
func migrationText(t *testing.T, pattern, text string) string {
	t.Helper()
	for _, block := range regexp.MustCompile(pattern).FindAllStringSubmatch(manual.Read(t, "docs/migration.md"), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("no block has %q", text)
	return ""
}

// This follows the first recipe of docs/migration.md, with its very settings and commands.
func TestACutoverWithRedisShakeLosesNoAdd(t *testing.T) {
	t.Parallel()
	shake := os.Getenv("BLOOMD_TEST_REDISSHAKE")
	if shake == "" {
		t.Skip("set BLOOMD_TEST_REDISSHAKE to the path of redis-shake")
	}
	peer, server := harness.StartRedisBloom(t, "--repl-diskless-sync-delay", "0"), harness.Start(t, redisBloomLayout)
	old, c := peer.Connect(), server.Connect()
	old.Must("BF.RESERVE", "bf:large", "0.01", "30000000")
	old.Must("EXPIRE", "bf:large", "3600")
	old.Must("SET", "other", "1")
	old.Must("EVAL", "return redis.call('BF.ADD', KEYS[1], 'early')", "1", "bf:scripted")
	writer := startWriter(t, peer.Addr(), "bf:large", "bf:growing", "bf:new#")

	old.Must("BF.MADD", "bf:cutover", "ready", "done") // of an attempt that was given up
	old.Must(strings.Fields(migrationText(t, "`(DEL .*?)` on the old server", "DEL"))...)
	settings := strings.NewReplacer("old:6379", peer.Addr(), "new:6379", server.Addr()).Replace(migrationBlock(t, "[sync_reader]"))
	follower := exec.CommandContext(t.Context(), shake, toolFile(t, "shake.toml", []byte(settings)))
	var log strings.Builder
	follower.Dir, follower.Stdout, follower.Stderr = t.TempDir(), &log, &log
	if err := follower.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _ = follower.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})
	arrived := func(args ...string) {
		harness.Eventually(t, func() error {
			if reply, err := c.Do(args...); err != nil || !reply.True() {
				return fmt.Errorf("%q gives %q: %w", args, reply, err)
			}
			return nil
		})
	}
	old.Must("BF.ADD", "bf:cutover", "ready")
	arrived("BF.EXISTS", "bf:cutover", "ready")
	old.Must("INCR", "other")
	old.Must("PUBLISH", "news", "1")
	old.Must("EVAL", "return redis.call('BF.ADD', KEYS[1], 'late')", "1", "bf:scripted")
	writer.await(3000)
	c.Want(":0\r\n", "BF.EXISTS", "bf:cutover", "done")

	for line := range strings.Lines(migrationBlock(t, "min-replicas-to-write")) {
		if words := strings.Fields(line); len(words) > 0 {
			old.Must(words...)
		}
	}
	old.Refused("NOREPLICAS", "BF.ADD", "bf:growing", "late")
	arrived("BF.EXISTS", "bf:cutover", "done")
	for _, key := range old.Must("KEYS", "bf:*").Elements() {
		if old.Must("BF.DEBUG", key.Text()) != c.Must("BF.DEBUG", key.Text()) {
			t.Errorf("%q differs", key.Text())
		}
	}
	writer.addr.Store(new(server.Addr()))
	writer.await(500)
	writer.wantAllIn(c)
	c.Holds("bf:scripted", []string{"early", "late"})
	if c.Must("TTL", "bf:large").Int() < 3000 {
		t.Error("the expiry time is lost")
	}
}

// This is the recipe for a server that cannot be followed.
func TestACopyASwitchAndAMergeLoseNoAdd(t *testing.T) {
	t.Parallel()
	oldURL, old := copyRedisBloom(t)
	url, c := toolServer(t, redisBloomLayout)
	copyLarge(old, "large", nil)
	writer := startWriter(t, old.RemoteAddr().String(), "large", "growing", "new#")
	tool(t, "copy", oldURL, url).succeeds()
	writer.await(2000)
	writer.addr.Store(new(c.RemoteAddr().String()))
	writer.await(2000)
	tool(t, "copy", oldURL, url, "--merge").succeeds("of them merged")
	writer.wantAllIn(c)
}
