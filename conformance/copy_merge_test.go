package conformance

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestCopyMergeLosesNoItemOfEitherAfterBothHaveGrown(t *testing.T) {
	t.Parallel()
	for layout, start := range map[string]func(*testing.T) (string, *harness.Session){
		"redisbloom": copyRedisBloom,
		"blocked":    func(t *testing.T) (string, *harness.Session) { return toolServer(t) },
	} {
		t.Run(layout, func(t *testing.T) {
			oldURL, old := start(t)
			url, c := toolServer(t)
			keys := harness.Items("key", 20)
			copyLarge(old, "large", nil)
			for _, key := range append(keys, "large") {
				old.Add(key, copyItems)
			}
			tool(t, "copy", oldURL, url).succeeds()

			held := map[string][]string{"large": copyItems, "new": nil}
			for _, key := range keys {
				held[key] = copyItems
			}
			for round := range 3 {
				for i, key := range append(keys, "large", "new") {
					theirs, ours := harness.Items(fmt.Sprint("theirs", round), 1+i%5*400), harness.Items(fmt.Sprint("ours", round), i%4*400)
					if key == "new" {
						ours = nil
					}
					old.Add(key, theirs)
					c.Add(key, ours)
					held[key] = slices.Concat(held[key], theirs, ours)
				}
				tool(t, "copy", oldURL, url, "--merge").succeeds("copied 22 filters", fmt.Sprint(21+min(round, 1), " of them merged"))
				for key, items := range held {
					c.Holds(key, items)
				}
			}

			before := map[string]string{}
			for key := range held {
				before[key] = copyContent(t, c, key)
			}
			tool(t, "copy", oldURL, url, "--merge").succeeds("22 of them merged")
			c.Want(":22\r\n", "DBSIZE")
			for key := range held {
				if copyContent(t, c, key) != before[key] {
					t.Errorf("merging again changed %q", key)
				}
			}
		})
	}
}

func TestCopyMergeNamesEveryFilterThatIsOverItsRate(t *testing.T) {
	t.Parallel()
	oldURL, old := toolServer(t)
	url, c := toolServer(t)
	theirs, ours, keys := harness.Items("theirs", 950), harness.Items("ours", 950), harness.Items("full", 12)
	for session, items := range map[*harness.Session][]string{old: theirs, c: ours} {
		for _, key := range keys {
			session.Must("BF.RESERVE", key, "0.01", "1000", "NONSCALING")
			session.Add(key, items)
		}
		session.Must("BF.RESERVE", "roomy", "0.01", "5000")
		session.Add("roomy", items)
	}
	old.Must("BF.RESERVE", "strict", "0.000001", "1000")
	old.Add("strict", theirs)
	c.Add("strict", ours)

	output := tool(t, "copy", oldURL, url, "--merge").succeeds("14 of them merged", "13 now over the error rate", "over the 1e-06 asked for")
	for _, key := range append(keys, "strict", "roomy") {
		c.Holds(key, slices.Concat(theirs, ours))
		if named := strings.Contains(output, fmt.Sprintf("%q is merged, and its estimated error rate", key)); named == (key == "roomy") {
			t.Errorf("%q is named: %v", key, named)
		}
	}
}

func TestCopyMergeKeepsTheLaterExpiryTime(t *testing.T) {
	t.Parallel()
	oldURL, old := toolServer(t)
	url, c := toolServer(t)
	const never, early, late = "-1", "4102444800000", "4102444900000"
	cases := [][3]string{{early, late, late}, {late, early, late}, {never, early, never}, {early, never, never}, {never, never, never}}
	for i, times := range cases {
		for side, session := range []*harness.Session{old, c} {
			if session.Add(fmt.Sprint(i), copyItems); times[side] != never {
				session.Must("PEXPIREAT", fmt.Sprint(i), times[side])
			}
		}
	}
	tool(t, "copy", oldURL, url, "--merge").succeeds("5 of them merged")
	for i, times := range cases {
		c.Want(harness.Reply(":"+times[2]+"\r\n"), "PEXPIRETIME", fmt.Sprint(i))
	}

	// The destination's filter goes between the look at it and the merge.
	vanishing := copyAt(t, url, "BF.FORCEMERGE", 2, copyMeanwhile(t, url, []string{"DEL", "0"}))
	tool(t, "copy", oldURL, vanishing, "--merge", "--key=0").succeeds()
	c.Holds("0", copyItems)
	c.Want(":"+late+"\r\n", "PEXPIRETIME", "0")
}

func TestCopyMergeLeavesBothWhereItCannotUnite(t *testing.T) {
	t.Parallel()
	oldURL, old := toolServer(t)
	url, c := toolServer(t)
	items := copyRecorded(t, old)
	old.Must("BF.INSERT", "window", "WINDOW", "3600", "ITEMS", "theirs")
	old.Add("plain", copyItems)
	old.Add("fixed", copyItems)
	c.Must("BF.RESERVE", "fixed", "0.01", "1000", "NONSCALING")
	before := map[string]string{}
	for _, key := range []string{"dump0", "window", "fixed", "plain"} {
		c.Add(key, []string{"ours"})
		c.Must("EXPIRE", key, "3600")
		before[key] = copyContent(t, c, key)
	}
	tool(t, "copy", oldURL, url, "--merge").fails("copied 4 filters", "1 of them merged", "3 failed", `"fixed" is not copied`, "differ in size",
		`"dump0" is not copied`, "layouts differ", `"window" is not copied`, "has a window", "--key with --as")
	c.Want(":7\r\n", "DBSIZE")
	c.Holds("plain", append([]string{"ours"}, copyItems...))
	for key, content := range before {
		if key != "plain" && copyContent(t, c, key) != content {
			t.Errorf("a refused merge changed %q", key)
		}
	}
	tool(t, "copy", oldURL, url, "--key=dump0", "--as=dump0:old").succeeds()
	c.Holds("dump0:old", items[0])

	otherURL, _ := copyRedisBloom(t)
	tool(t, "copy", oldURL, otherURL, "--merge").fails("--merge needs a bloomd")
	tool(t, "copy", oldURL, filepath.Join(t.TempDir(), "backup"), "--merge").fails("--merge needs a server")
	tool(t, "copy", oldURL, url, "--merge", "--replace").fails("can't be used together")
}

func TestCopyMergeKeepsTheAddsThatGoOnAtAGroup(t *testing.T) {
	t.Parallel()
	oldURL, old := toolServer(t)
	group := harness.StartGroup(t, 3, longElectionTimeout...)
	follower := group.Without(group.Leader())[0]
	c := follower.Connect()
	for _, session := range []*harness.Session{old, c} {
		copyLarge(session, "large", nil)
		session.Add("small", []string{"first"})
	}
	old.Add("large", copyItems)
	old.Add("small", copyItems)
	writer := startWriter(t, follower.Addr(), "large", "small")
	tool(t, "copy", oldURL, follower.URL(), "--merge").succeeds("2 of them merged")
	for key, items := range writer.stop() {
		c.Holds(key, append(items, copyItems...))
	}
}
