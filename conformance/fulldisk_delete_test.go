package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func queue(c *harness.Session, commands ...[]string) {
	c.Must("MULTI")
	for _, command := range commands {
		c.Must(command...)
	}
}

func transact(c *harness.Session, commands ...[]string) []harness.Reply {
	queue(c, commands...)
	return c.Must("EXEC").Elements()
}

// awaitFull adds to the filter f until the server refuses for lack of space.
func awaitFull(t *testing.T, c *harness.Session) {
	t.Helper()
	for batch := range 3000 {
		if err := fullDiskAdd(c, harness.Items(fmt.Sprint(batch, ":"), 1000)); err != nil {
			if !strings.Contains(err.Error(), "MISCONF") || !strings.Contains(err.Error(), "space") {
				t.Fatalf("the refusal does not say why: %v", err)
			}
			return
		}
	}
	t.Fatal("a full disk took every write")
}

func TestDeletionsWorkOnAFullDiskAndGiveRoomBack(t *testing.T) {
	for i, way := range []struct {
		name, fsync string
		remove      func(*harness.Session)
	}{
		{"DEL", "always", func(c *harness.Session) { c.Want(":1\r\n", "DEL", "f") }},
		{"UNLINK", "always", func(c *harness.Session) { c.Want(":1\r\n", "UNLINK", "missing", "f") }},
		{"FLUSHDB", "everysec", func(c *harness.Session) { c.Must("FLUSHDB") }},
		{"FLUSHALL", "everysec", func(c *harness.Session) { c.Must("FLUSHALL") }},
		{"EXPIRE", "always", func(c *harness.Session) { c.Want(":1\r\n", "EXPIRE", "f", "-1") }},
		{"BF.CLEAR", "everysec", func(c *harness.Session) { c.Must("BF.CLEAR", "f") }},
		{"EXEC", "always", func(c *harness.Session) {
			transact(c, []string{"DEL", "missing"}, []string{"EXISTS", "f"}, []string{"PEXPIREAT", "f", "5"})
		}},
	} {
		for _, outgrown := range []bool{true, false} {
			// Half of the cases delete right after a start, and the others are killed right after the deletion.
			restarted := (i%2 == 1) == outgrown
			t.Run(fmt.Sprintf("%s outgrown %t", way.name, outgrown), func(t *testing.T) {
				t.Parallel()
				root := harness.SmallDisk(t, 12)
				s := startOnDisk(t, root, "--appendfsync", way.fsync)
				kept, c := harness.Items("kept", 3000), s.Connect()
				c.Must("SELECT", "1")
				c.Add("kept", kept)
				c.Must("SELECT", "0")
				if outgrown {
					c.Must("BF.RESERVE", "f", "0.01", "30000000")
				} else {
					c.Must("BF.RESERVE", "f", "0.01", "3000000")
					c.Add("f", harness.Items("first", 3000))
					c.Must("SAVE")
					harness.FillDisk(t, root)
				}
				awaitFull(t, c)
				if restarted {
					s.Kill()
					harness.FillDisk(t, root)
					s.Start()
					c = s.Connect()
				}
				harness.FillDisk(t, root)
				before := s.DirSize()

				way.remove(c)
				c.Want(":0\r\n", "BF.CARD", "f")
				if !restarted {
					s.Crash()
					c = s.Connect()
				}
				c.Want(":0\r\n", "BF.CARD", "f")
				harness.Eventually(t, func() error {
					if _, err := c.Call("BF.ADD", "new", "a"); err != nil {
						return err
					} else if now := s.DirSize(); now > before-2<<20 {
						return fmt.Errorf("the directory went from %d to %d bytes", before, now)
					}
					return nil
				})
				s.Crash()
				c = s.Connect()
				c.Want(":0\r\n", "BF.CARD", "f")
				c.Holds("new", []string{"a"})
				if c.Must("SELECT", "1"); way.name != "FLUSHALL" {
					c.Holds("kept", kept)
				}
			})
		}
	}
}

func TestExpiryGivesRoomBackOnAFullDisk(t *testing.T) {
	t.Parallel()
	root := harness.SmallDisk(t, 12)
	s := startOnDisk(t, root)
	c := s.Connect()
	c.Must("BF.RESERVE", "f", "0.01", "3000000")
	c.Add("f", harness.Items("first", 3000))
	c.Must("SAVE")
	c.Must("PEXPIRE", "f", "2000")
	s.Kill()
	harness.FillDisk(t, root)
	before := s.DirSize()
	s.Start()
	c = s.Connect()
	harness.Eventually(t, func() error {
		if now := s.DirSize(); now > before-3<<20 {
			return fmt.Errorf("the directory went from %d to %d bytes", before, now)
		}
		_, err := c.Call("BF.ADD", "new", "a")
		return err
	})
	s.Crash()
	s.Connect().Want(":1\r\n", "DBSIZE")
}

func TestAnExpiryTimeCanBeSetOnAFullDisk(t *testing.T) {
	t.Parallel()
	root := harness.SmallDisk(t, 12)
	s := startOnDisk(t, root)
	c := s.Connect()
	c.Must("BF.RESERVE", "f", "0.01", "3000000")
	c.Add("f", harness.Items("first", 3000))
	c.Must("SAVE")
	harness.FillDisk(t, root)
	awaitFull(t, c)
	harness.FillDisk(t, root)
	c.Want(":0\r\n", "EXPIRE", "missing", "100")
	c.Want(":1\r\n", "PEXPIREAT", "f", fixtureExpiry)
	s.Crash()
	c = s.Connect()
	c.Want(harness.Reply(":"+fixtureExpiry+"\r\n"), "PEXPIRETIME", "f")

	before := s.DirSize()
	transact(c, []string{"PEXPIRE", "f", "300"})
	harness.Eventually(t, func() error {
		if now := s.DirSize(); now > before-3<<20 {
			return fmt.Errorf("the directory went from %d to %d bytes", before, now)
		}
		return nil
	})
	s.Crash()
	s.Connect().Want(":0\r\n", "DBSIZE")
}

func TestWriteThatCannotFitOnTheDiskChangesNothing(t *testing.T) {
	t.Parallel()
	root := harness.SmallDisk(t, 24)
	s := startOnDisk(t, root)
	c, items := s.Connect(), harness.Items("item", 300_000)
	c.Must("BF.RESERVE", "source", "0.01", "6000000")
	c.Add("source", items[:5000])
	c.Add("f", items[:100])
	c.Must("SAVE")
	chunks := dumpChunks(t, c, "source")
	loadChunks(t, c, "half", chunks[:1])
	c.Must("SAVE")
	leaveFree(t, root, 1<<20)

	unchanged := func() {
		t.Helper()
		c.Want(":3\r\n", "DBSIZE")
		c.Want(":100\r\n", "BF.CARD", "f")
		c.Must("PEXPIREAT", "f", fixtureExpiry) // small writes go on
	}
	c.Refused("no space left", slices.Concat([]string{"BF.MADD", "f"}, items)...)
	unchanged()
	c.Refused("no space left", slices.Concat([]string{"BF.INSERT", "new", "ITEMS"}, items)...)
	unchanged()
	c.Refused("no space left", "BF.MERGE", "union", "source")
	unchanged()
	if err := c.Load("half", chunks[1]); err == nil || !strings.Contains(err.Error(), "no space left") {
		t.Errorf("a chunk of %d bytes: %v", len(chunks[1].Data), err)
	}
	unchanged()
	for _, large := range [][][]string{
		{slices.Concat([]string{"BF.MADD", "new"}, items)},
		{{"BF.MERGE", "union", "source"}},
		{{"RENAME", "source", "renamed"}, {"BF.MERGE", "union", "renamed"}},
		// Each item takes a layer of its own, which makes the record several times as large as the request.
		{{"BF.RESERVE", "tiny", "0.01", "1", "EXPANSION", "1"}, slices.Concat([]string{"BF.MADD", "tiny"}, items[:10_000])},
	} {
		queue(c, slices.Concat([][]string{{"BF.ADD", "f", "taken back"}, {"DEL", "f"}, {"BF.ADD", "other", "a"}}, large)...)
		c.Refused("MISCONF", "EXEC")
		unchanged()
	}
	s.Crash()
	c = s.Connect()
	unchanged()
}
