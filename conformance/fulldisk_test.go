package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func startOnDisk(t *testing.T, root string, flags ...string) *harness.Server {
	s := harness.New(t, flags...)
	s.Dir = filepath.Join(root, "data")
	s.Start()
	return s
}

// leaveFree takes all free space but so many bytes.
func leaveFree(t *testing.T, root string, bytes int) {
	t.Helper()
	path := filepath.Join(root, "gap")
	if err := os.WriteFile(path, make([]byte, bytes), 0o600); err != nil {
		t.Fatal(err)
	}
	harness.FillDisk(t, root)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
}

func fullDiskAdd(c *harness.Session, items []string) error {
	reply, err := c.Call(append([]string{"BF.MADD", "f"}, items...)...)
	for _, answer := range reply.Elements() {
		if answer.Err() != nil {
			return answer.Err()
		}
	}
	return err
}

func TestFullDiskRefusesWritesUntilSpaceIsBack(t *testing.T) {
	for _, mode := range []string{"always", "everysec"} {
		t.Run(mode, func(t *testing.T) {
			root := harness.SmallDisk(t, 8)
			s := startOnDisk(t, root, "--appendfsync", mode)
			c := s.Connect()
			held := harness.Items("first", 5000)
			c.Add("f", held)
			c.Must("SAVE")

			// addUntilRefused returns the batch that failed.
			addUntilRefused := func(prefix string) []string {
				for batch := range 1000 {
					items := harness.Items(fmt.Sprint(prefix, batch, ":"), 500)
					if err := fullDiskAdd(c, items); err != nil {
						if !strings.Contains(err.Error(), "no space left") {
							t.Fatalf("the refusal does not say why: %v", err)
						}
						return items
					}
					held = append(held, items...)
				}
				t.Fatal("a full disk took every write")
				return nil
			}
			c.Add("f", []string{"opens a segment"})
			free := harness.FillDisk(t, root)
			failed := addUntilRefused("a")
			c.Holds("f", held)
			c.Refused("no space left", "BF.ADD", "f", failed[0])

			free()
			harness.Eventually(t, func() error { return fullDiskAdd(c, failed) })
			held = append(held, failed...)
			count := c.Must("BF.CARD", "f")

			// A start on a full disk serves lookups too.
			s.Kill()
			free = harness.FillDisk(t, root)
			s.Start()
			c = s.Connect()
			c.Holds("f", held)
			c.Want(count, "BF.CARD", "f")
			failed = addUntilRefused("b")
			free()
			harness.Eventually(t, func() error { return fullDiskAdd(c, failed) })
			s.Restart()
			s.Connect().Holds("f", append(held, failed...))
		})
	}
}

func TestJournalMakesItsOwnRoomOnASmallDisk(t *testing.T) {
	s := startOnDisk(t, harness.SmallDisk(t, 4), "--appendfsync", "everysec")
	c := s.Connect()
	const batches, batchSize = 100, 5000 // twice the disk, at 16 bytes an item
	c.Must("BF.RESERVE", "f", "0.01", fmt.Sprint(batches*batchSize))
	for batch := range batches {
		items := harness.Items(fmt.Sprint(batch, ":"), batchSize)
		harness.Eventually(t, func() error { return fullDiskAdd(c, items) })
	}
	s.Crash()
	c = s.Connect()
	for batch := range batches {
		c.Holds("f", harness.Items(fmt.Sprint(batch, ":"), batchSize))
	}
}
