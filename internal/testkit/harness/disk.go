package harness

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// SmallDisk returns the root of a real file system of a few megabytes. It is
// mounted in the namespace of a child process, which needs no privilege and
// cannot outlive the test, and is reached through /proc.
func SmallDisk(t testing.TB, megabytes int) string {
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

// FillDisk takes all free space, and returns a function that gives it back.
func FillDisk(t testing.TB, root string) (free func()) {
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
