package conformance

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/scalable"
)

var copyItems = harness.Items("item", 500)

// copyLarge makes a filter of three chunks, which a copy streams.
func copyLarge(c *harness.Session, key string, items []string) {
	c.Must("BF.RESERVE", key, "0.01", "7000000")
	c.Add(key, items)
}

// copyContent returns a key's expiry time and dump.
func copyContent(t *testing.T, c *harness.Session, key string) string {
	t.Helper()
	expiry := c.Must("PEXPIRETIME", key).Text()
	content, err := comparableDump(c, key)
	if err != nil {
		t.Fatalf("dumping %q: %v", key, err)
	}
	return expiry + content
}

// copyMatches wants two servers to have the same keys, with the same expiry times and bits.
func copyMatches(t *testing.T, from, to *harness.Session) {
	t.Helper()
	keys := from.Must("KEYS", "*").Elements()
	if got := to.Must("DBSIZE").Int(); got != int64(len(keys)) || got == 0 {
		t.Fatalf("the destination has %d keys, and the source %d", got, len(keys))
	}
	for _, key := range keys {
		if copyContent(t, from, key.Text()) != copyContent(t, to, key.Text()) {
			t.Errorf("the copy of %q differs", key.Text())
		}
	}
}

func TestCopyKeepsEveryFilterKeyDatabaseAndExpiry(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	for i, key := range []string{"", "a", "A", "../../etc/x", "nul\x00\xff\r\n\"\\", "end 3\n", "é", strings.Repeat("k", 5000)} {
		c.Add(key, copyItems[i:])
	}
	copyLarge(c, "large", copyItems)
	c.Must("BF.RESERVE", "empty", "0.001", "10", "NONSCALING")
	c.Must("BF.INSERT", "window", "WINDOW", "3600", "ITEMS", "x")
	c.Must("PEXPIREAT", "a", "4102444800123")
	c.Must("EXPIRE", "large", "3600")
	c.Must("SELECT", "7")
	c.Add("a", copyItems[:5])

	directURL, direct := toolServer(t)
	restoredURL, restored := toolServer(t)
	directory := filepath.Join(t.TempDir(), "backups")
	tool(t, "copy", url, directURL).succeeds("copied 12 filters")
	tool(t, "copy", url, directory+"/").succeeds("copied 12 filters")
	second := filepath.Join(t.TempDir(), "second")
	tool(t, "copy", directory, second).succeeds("copied 12 filters")
	tool(t, "copy", "-", restoredURL).reading(bytes.NewReader(toolRead(t, second))).succeeds("copied 12 filters")
	for _, database := range []string{"0", "7"} {
		for _, session := range []*harness.Session{c, direct, restored} {
			session.Must("SELECT", database)
		}
		copyMatches(t, c, direct)
		copyMatches(t, c, restored)
	}
}

func TestCopyTakesMoreFiltersThanFitABatch(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	keys := harness.Items("key", 4500)
	for _, key := range keys {
		c.Must("BF.ADD", key, key)
	}
	toURL, to := toolServer(t)
	tool(t, "copy", url, toURL).succeeds("copied 4,500 filters")
	to.Want(":4500\r\n", "DBSIZE")
	for _, key := range keys {
		to.Want(":1\r\n", "BF.EXISTS", key, key)
	}
}

func TestCopySelectsByPatternKeyAndDatabase(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	for _, key := range []string{"user:1", "user:2", "user:[x]", "order"} {
		c.Add(key, []string{key})
	}
	c.Must("SELECT", "3")
	c.Add("user:3", copyItems)
	file := filepath.Join(t.TempDir(), "all")
	tool(t, "copy", url, file).succeeds("copied 5 filters")
	tool(t, "copy", url+"/0", file+"0").succeeds("copied 4 filters", "database 3 has keys too")

	for _, source := range []string{url, file} {
		toURL, to := toolServer(t)
		tool(t, "copy", source, toURL, "--match", "user:[1-3]").succeeds("copied 3 filters")
		to.Want(":2\r\n", "DBSIZE")
		tool(t, "copy", source, toURL+"/5", "--key", "user:[x]", "--as", "x\xff").succeeds("copied 1 filter ")
		tool(t, "copy", source, toURL+"/5", "--database", "3").succeeds("copied 1 filter ")
		to.Must("SELECT", "5")
		to.Holds("x\xff", []string{"user:[x]"})
		to.Holds("user:3", copyItems)
		tool(t, "copy", source, toURL+"/6").fails("databases 0 and 3")
		tool(t, "copy", source, toURL, "--match", "none*").fails("no filter of the source matches")
		tool(t, "copy", source, toURL, "--as", "x").fails("choose it with --key")
	}
}

func TestCopyOverwritesOnlyWhenTold(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("taken", copyItems)
	copyLarge(c, "large", copyItems)
	c.Add("free", copyItems)
	file := toolFile(t, "backup", []byte("precious"))
	tool(t, "copy", url, file).fails("--replace")
	if got := toolRead(t, file); string(got) != "precious" {
		t.Fatalf("the file now holds %.20q", got)
	}
	tool(t, "copy", url, file, "--replace").succeeds("copied 3 filters")

	toURL, to := toolServer(t)
	for _, key := range []string{"taken", "large"} {
		to.Add(key, []string{"mine"})
		to.Must("EXPIRE", key, "1000")
	}
	tool(t, "copy", file, toURL).withEnv("BLOOMD_REPLACE=true").fails("copied 1 filter ", "2 already there", `"taken" is not copied`)
	tool(t, "copy", file, toURL, "--skip-existing").succeeds("3 already there")
	to.Holds("taken", []string{"mine"})
	to.Holds("large", []string{"mine"})
	tool(t, "copy", file, toURL, "--replace").succeeds("copied 3 filters")
	copyMatches(t, c, to)
}

func TestCopyOntoItselfIsRefused(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("f", copyItems)
	alias := toolProxy(t, url, func([]string) harness.Reply { return "" })
	tool(t, "copy", url, alias, "--replace").fails("same as the source")
	tool(t, "copy", url+"/0", alias+"/0", "--key=f", "--as=f", "--replace").fails("same as the source")
	c.Want("*1\r\n$1\r\nf\r\n", "KEYS", "*")
	tool(t, "copy", url, alias, "--key=f", "--as=g").succeeds("copied 1 filter ")
	tool(t, "copy", url+"/0", alias+"/1").succeeds("copied 2 filters")

	file := filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", url, file).succeeds()
	if err := os.Symlink(file, file+".link"); err != nil {
		t.Fatal(err)
	}
	tool(t, "copy", file, file+".link", "--replace", "--match=g").fails("same as the source")
}

func TestCopyExchangesFilesWithPackageScalable(t *testing.T) {
	t.Parallel()
	var offline scalable.Filter
	if _, err := offline.AddStrings(copyItems, nil); err != nil {
		t.Fatal(err)
	}
	data, err := offline.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	url, c := toolServer(t)
	built := toolFile(t, "built.bloom", data)
	tool(t, "copy", built, url).succeeds()
	tool(t, "copy", built, url, "--as", "chosen").succeeds()
	c.Holds("built", copyItems)
	c.Holds("chosen", copyItems)
	tool(t, "copy", toolFile(t, "twice.bloom", slices.Concat(data, data)), url).fails("more follows the filter")

	c.Add("chosen", []string{"online"})
	c.Must("PEXPIREAT", "chosen", "4102444800000")
	single, all := filepath.Join(t.TempDir(), "one.bloom"), filepath.Join(t.TempDir(), "all")
	tool(t, "copy", url, single).fails("holds one filter")
	tool(t, "copy", url, single, "--key", "chosen").succeeds("expires at 2100-01-01T00:00:00Z")
	var opened scalable.Filter
	if err := opened.UnmarshalBinary(toolRead(t, single)); err != nil || !opened.ContainsString("online") {
		t.Errorf("the single filter lacks its item, or: %v", err)
	}

	// As docs/backup.md reads a backup.
	tool(t, "copy", url, all).succeeds()
	in, found := bufio.NewReader(bytes.NewReader(toolRead(t, all))), map[string]string{}
	for {
		line, err := in.ReadString('\n')
		if err != nil {
			t.Fatal(err)
		} else if strings.HasPrefix(line, "end ") {
			break
		}
		var database, expiry int64
		var key string
		if _, err := fmt.Sscanf(line, "filter %d %q %d", &database, &key, &expiry); err == nil {
			if _, err := opened.ReadFrom(in); err != nil {
				t.Fatal(err)
			}
			found[key] = strconv.FormatInt(expiry, 10) + " " + strconv.FormatBool(opened.ContainsString(copyItems[0]))
		}
	}
	if got := fmt.Sprint(found); got != "map[built:0 true chosen:4102444800000 true]" {
		t.Errorf("the backup holds %s", got)
	}
}

func TestCopyAndLoadWorkThroughAnyNodeOfAGroup(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3, longElectionTimeout...)
	url := func(node int) string { return group.Nodes[node].URL() }
	for node := range 3 {
		tool(t, "load", "--url", url(node), fmt.Sprint("f", node)).reading(loadText(copyItems)).succeeds()
	}
	first := group.Nodes[0].Connect()
	copyLarge(first, "large", copyItems)
	tool(t, "copy", url(0), url(1), "--replace").fails("same as the source")
	toURL, to := toolServer(t)
	for node := range 2 {
		tool(t, "copy", url(node), toURL, "--replace").succeeds("copied 4 filters")
		first.Must("FLUSHALL")
		tool(t, "copy", toURL, url(node+1)).succeeds("copied 4 filters")
	}
	copyMatches(t, to, first)
	first.Holds("large", copyItems)
}
