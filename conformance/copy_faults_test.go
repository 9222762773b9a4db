package conformance

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
)

// copyInterrupted runs a copy through a proxy, and signals it at the third command of a name.
func copyInterrupted(t *testing.T, url, name string, signal os.Signal, args func(proxy string) []string) {
	t.Helper()
	reached, signalled := make(chan struct{}), make(chan struct{})
	run := tool(t, args(copyAt(t, url, name, 3, func() harness.Reply {
		close(reached)
		<-signalled
		return toolHangUp
	}))...).start()
	select {
	case <-reached:
	case <-time.After(harness.Patience):
		t.Fatalf("the copy did not get halfway: %s", run.fails())
	}
	err := run.Process.Signal(signal)
	close(signalled)
	if err != nil {
		t.Fatal(err)
	}
	run.fails()
}

func TestCopyInterruptedLeavesNoHalfFilter(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	copyLarge(c, "f", copyItems)
	toURL, to := toolServer(t)
	to.Add("f", []string{"old"})
	args := func(proxy string) []string { return []string{"copy", url, proxy, "--replace"} }

	copyInterrupted(t, toURL, "BF.LOADCHUNK", os.Interrupt, args)
	to.Want("*1\r\n$1\r\nf\r\n", "KEYS", "*")

	copyInterrupted(t, toURL, "BF.LOADCHUNK", os.Kill, args)
	to.Holds("f", []string{"old"})
	partial := to.Must("KEYS", "bloomd-copy-partial:*").Elements()
	if len(partial) != 1 || to.Must("TTL", partial[0].Text()).Int() <= 0 {
		t.Fatalf("want one partial key that expires, have %q", partial)
	}
	tool(t, "copy", toURL, filepath.Join(t.TempDir(), "backup")).succeeds("copied 1 filter ", "1 half loaded")
}

func TestCopyInterruptedLeavesNoHalfFile(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	copyLarge(c, "f", copyItems)
	file := toolFile(t, "backup", []byte("old"))
	args := func(proxy string) []string { return []string{"copy", proxy, file, "--replace"} }

	copyInterrupted(t, url, "BF.SCANDUMP", os.Interrupt, args)
	if entries, err := os.ReadDir(filepath.Dir(file)); err != nil || len(entries) != 1 {
		t.Errorf("the directory holds %v: %v", entries, err)
	}
	copyInterrupted(t, url, "BF.SCANDUMP", os.Kill, args)
	tool(t, args(copyAt(t, url, "BF.SCANDUMP", 3, func() harness.Reply { return "-ERR no\r\n" }))...).fails("ERR no", "no file is written")
	if got := toolRead(t, file); string(got) != "old" {
		t.Errorf("the file now holds %.20q", got)
	}
}

func TestCopyYieldsToANameTakenMeanwhile(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("f", copyItems)
	toURL, to := toolServer(t)
	tool(t, "copy", url, copyAt(t, toURL, "BF.LOADCHUNK", 2, copyMeanwhile(t, toURL, []string{"BF.ADD", "f", "mine"}))).fails("1 already there")
	to.Holds("f", []string{"mine"})
	to.Want(":1\r\n", "DBSIZE")

	file := filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", copyAt(t, url, "BF.SCANDUMP", 1, func() harness.Reply {
		if err := os.WriteFile(file, []byte("mine"), 0o600); err != nil {
			t.Error(err)
		}
		return ""
	}), file).fails("exists")
	if got := toolRead(t, file); string(got) != "mine" {
		t.Errorf("the file now holds %.20q", got)
	}
}

func TestCopyFollowsAKeyThatChangesWhileItIsRead(t *testing.T) {
	t.Parallel()
	for name, create := range map[string]func(*harness.Session, string, []string){
		"large": copyLarge,
		"small": func(c *harness.Session, key string, items []string) { c.Add(key, items) },
	} {
		t.Run(name, func(t *testing.T) {
			url, c := toolServer(t)
			toURL, to := toolServer(t)
			file := filepath.Join(t.TempDir(), "backup")
			for _, destination := range []string{toURL + "/1", file, file + ".gz", file + ".zst", "-"} {
				create(c, "next", copyItems)
				create(c, "f", harness.Items("old", 500))
				replace := copyMeanwhile(t, url, []string{"RENAME", "next", "f"})
				var piped bytes.Buffer
				tool(t, "copy", copyAt(t, url, "BF.SCANDUMP", 3, replace), destination, "--key=f").writing(&piped).succeeds()
				tool(t, "copy", destination, toURL+"/0", "--replace").reading(&piped).succeeds("copied 1 filter ")
				copyMatches(t, c, to)
				c.Must("DEL", "f")
			}

			create(c, "f", copyItems)
			remove := copyMeanwhile(t, url, []string{"DEL", "f"})
			tool(t, "copy", copyAt(t, url, "BF.SCANDUMP", 3, remove), file, "--replace").succeeds("1 expired or deleted")
			tool(t, "copy", file, toURL).succeeds("copied 0 filters")
		})
	}
}

func TestCopyTakesAKeyOnceAndCountsOtherTypes(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("f", copyItems)
	mixed := toolProxy(t, url, func(args []string) harness.Reply {
		switch {
		case args[0] == "SCAN":
			return "*2\r\n$1\r\n0\r\n*4\r\n$1\r\nf\r\n$1\r\ns\r\n$1\r\nt\r\n$1\r\nf\r\n"
		case args[0] == "TYPE" && args[1] != "f":
			return "+string\r\n"
		}
		return ""
	})
	toURL, _ := toolServer(t)
	tool(t, "copy", mixed, toURL).succeeds("copied 1 filter ", "skipped 2 keys of type string")
}

func TestCopyGoesOnPastAFilterThatTheDestinationRefuses(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("a", copyItems)
	copyLarge(c, "large", copyItems)
	c.Add("z", copyItems)
	toURL, to := toolServer(t, "--maxmemory=4mb")
	tool(t, "copy", url, toURL).fails("copied 2 filters", "1 failed", `"large" is not copied`, "OOM")
	to.Want(":2\r\n", "DBSIZE")
}

func TestCopyRestoresWhatPrecedesDamageAndReportsIt(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("a", copyItems)
	c.Must("SELECT", "1")
	copyLarge(c, "b", copyItems)
	file := filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", url, file).succeeds()
	whole := toolRead(t, file)
	second := bytes.Index(whole, []byte(`filter 1 "b"`))
	flipped := slices.Clone(whole)
	flipped[len(whole)-1000] ^= 1

	toURL, to := toolServer(t)
	for _, damaged := range [][]byte{
		whole[:second], whole[:second+25], whole[:len(whole)/2], flipped, bytes.Replace(whole, []byte(`1 "b"`), []byte(`1 "c"`), 1),
	} {
		to.Must("FLUSHALL")
		tool(t, "copy", toolFile(t, "damaged", damaged), toURL).fails("bad data", "copied 1 filter ")
		if keyspace := to.Must("INFO", "keyspace").Text(); strings.Contains(keyspace, "db1") || !strings.Contains(keyspace, "db0:keys=1,") {
			t.Errorf("the destination has %s", keyspace)
		}
	}
	tool(t, "copy", toolFile(t, "text", []byte("hello\n")), toURL).fails("neither a backup nor")

	label := backup.Label{Key: "a"}
	expired := bytes.Replace(whole, label.Line(), backup.Label{Key: "past", ExpireAt: 1}.Line(), 1)
	tool(t, "copy", toolFile(t, "expired", expired), toURL).succeeds("copied 1 filter ", "1 expired")
	to.Want(":1\r\n", "DBSIZE")
}

func TestCopyRefusesADestinationThatIsNoFile(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	tool(t, "copy", url, strings.TrimPrefix(url, "redis://")).fails("put redis:// before")
	missing := filepath.Join(t.TempDir(), "no", "backup")
	tool(t, "copy", url, missing).fails(missing)
	if _, err := os.Stat(filepath.Dir(missing)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a directory was made: %v", err)
	}
}
