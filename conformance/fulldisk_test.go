package conformance

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// smallDisk returns the root of a real file system of a few megabytes. It is
// mounted in the namespace of a child process, which needs no privilege and
// cannot outlive the test, and is reached through /proc.
func smallDisk(t *testing.T, megabytes int) string {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("this test needs Linux's tmpfs")
	}
	dir := t.TempDir()
	holder := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c",
		fmt.Sprintf(`mount -t tmpfs -o size=%dm tmpfs "$0" && echo mounted && exec cat`, megabytes), dir)
	var complaint strings.Builder
	holder.Stderr = &complaint
	hold, _ := holder.StdinPipe()
	said, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		testenv.Missing(t, fmt.Sprintf("unshare (%v)", err))
	}
	if !bufio.NewScanner(said).Scan() {
		err := holder.Wait()
		testenv.Missing(t, fmt.Sprintf("a user namespace that may mount a tmpfs (%v: %s)", err, complaint.String()))
	}
	t.Cleanup(func() {
		hold.Close()
		_ = holder.Wait()
	})
	return filepath.Join(fmt.Sprintf("/proc/%d/root", holder.Process.Pid), dir)
}

func startOnDisk(t *testing.T, root string, flags ...string) *harness.Server {
	s := harness.New(t, flags...)
	s.Dir = filepath.Join(root, "data")
	s.Start()
	return s
}

// fillDisk takes all free space, and returns a function that gives it back.
func fillDisk(t *testing.T, root string) (free func()) {
	t.Helper()
	file, err := os.CreateTemp(root, "filler")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for page := make([]byte, 4096); err == nil; {
		_, err = file.Write(page)
	}
	return func() {
		if err := os.Remove(file.Name()); err != nil {
			t.Fatal(err)
		}
	}
}

// leaveFree takes all free space but so many bytes.
func leaveFree(t *testing.T, root string, bytes int) {
	t.Helper()
	path := filepath.Join(root, "gap")
	if err := os.WriteFile(path, make([]byte, bytes), 0o600); err != nil {
		t.Fatal(err)
	}
	fillDisk(t, root)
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
			root := smallDisk(t, 8)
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
			free := fillDisk(t, root)
			failed := addUntilRefused("a")
			c.Holds("f", held)
			c.Refused("no space left", "BF.ADD", "f", failed[0])

			free()
			harness.Eventually(t, func() error { return fullDiskAdd(c, failed) })
			held = append(held, failed...)
			count := c.Must("BF.CARD", "f")

			// A start on a full disk serves lookups too.
			s.Kill()
			free = fillDisk(t, root)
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
	s := startOnDisk(t, smallDisk(t, 4), "--appendfsync", "everysec")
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
