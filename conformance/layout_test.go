package conformance

import (
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

const redisBloomLayout = "--bf-layout=redisbloom"

func wantLayout(t *testing.T, c *harness.Session, layout string, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if got := c.Must("BF.STATS", key).Fields()["Layout"].Text(); got != layout {
			t.Errorf("%q has the layout %q, want %q", key, got, layout)
		}
	}
}

func TestRedisBloomsLayoutBuildsWhatRedisBloomDid(t *testing.T) {
	t.Parallel()
	_, c := toolServer(t, redisBloomLayout)
	for i, recorded := range recordedDumps(t) {
		key := strconv.Itoa(i)
		c.Must(append([]string{"BF.RESERVE", key}, strings.Fields(recorded.Reserve)...)...)
		c.Add(key, recorded.items(0, recorded.Added))
		recorded.checkLoaded(t, c, key)
	}
}

func TestTheLayoutHoldsForEveryNewFilterAndNoOldOne(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	c := server.Connect()
	c.Want("*2\r\n$9\r\nbf-layout\r\n$7\r\nblocked\r\n", "CONFIG", "GET", "bf-layout")
	c.Add("native", copyItems)
	c.Must("BF.RESERVE", "window", "0.01", "100", "WINDOW", "3600")

	server.Flags = []string{redisBloomLayout, "--bf-error-rate=0.9"}
	server.Restart()
	c = server.Connect()
	c.Want("*2\r\n$9\r\nbf-layout\r\n$10\r\nredisbloom\r\n", "CONFIG", "GET", "bf-layout")
	c.Refused("immutable", "CONFIG", "SET", "bf-layout", "blocked")
	c.Add("added", copyItems)
	c.Want("$4\r\n0.25\r\n", "BF.INFO", "added", "ERROR")
	c.Must("CONFIG", "SET", "bf-error-rate", "0.001")
	c.Add("configured", copyItems)
	c.Must("BF.INSERT", "inserted", "ITEMS", "a")
	c.Must("BF.RESERVE", "strict", "1e-300", "10")
	c.Must("BF.MERGE", "merged", "configured")
	c.Must("BF.CLEAR", "native")
	c.Refused("--bf-layout", "BF.RESERVE", "new", "0.01", "100", "WINDOW", "60")
	c.Refused("--bf-layout", "BF.INSERT", "new", "WINDOW", "60", "ITEMS", "a")
	c.Refused("out of range", "BF.RESERVE", "new", "5e-324", "100")
	c.Want("*1\r\n:1\r\n", "BF.INSERT", "window", "WINDOW", "3600", "ITEMS", "a")

	server.Flags = nil
	server.Crash()
	c = server.Connect()
	c.Must("BF.CLEAR", "inserted")
	c.Add("new", copyItems)
	c.Holds("added", copyItems)
	wantLayout(t, c, "redisbloom", "added", "configured", "inserted", "strict", "merged")
	wantLayout(t, c, "blocked", "native", "window", "new")
}

func TestAGroupKeepsTheLayoutThroughConfigSetAndAFailover(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3, redisBloomLayout)
	leader := group.Leader()
	c := group.Without(leader)[0].Connect()
	c.Refused("at least 1e-30", "CONFIG", "SET", "bf-error-rate", "1e-40")
	c.Must("CONFIG", "SET", "bf-initial-size", "7")
	c.Add("before", copyItems)
	leader.Kill()
	harness.Eventually(t, func() error { _, err := c.Call("BF.ADD", "after", "a"); return err })
	wantLayout(t, c, "redisbloom", "before", "after")
	c.Want("*1\r\n:7\r\n", "BF.INFO", "after", "CAPACITY")
}

func TestATrialInRedisBloomsLayoutGoesBackWhole(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t, redisBloomLayout)
	c.Add("added", copyItems)
	c.Must("BF.INSERT", "fixed", "CAPACITY", "1000", "NONSCALING", "ITEMS", "a")
	copyLarge(c, "large", copyItems)
	c.Add("other", harness.Items("other", 700))
	c.Must("BF.FORCEMERGE", "merged", "added", "other", "fixed")
	c.Must("BF.CLEAR", "other")
	oldURL, old := copyRedisBloom(t)
	tool(t, "copy", url, oldURL).succeeds("copied 5 filters")
	copyMatches(t, c, old)
	more := harness.Items("more", 5000)
	old.Add("merged", more)
	old.Holds("merged", append(more, copyItems...))
}
