//go:build unix

package conformance

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// Under systemd the data belongs to a user that exists only while the service runs, so only root can detach it.
func TestDetachByRootLeavesEveryFileToTheServersUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory to another user")
	}
	const owner = 61000
	node := harness.StartGroup(t, 1).Nodes[0]
	groupEventually(t, node.Connect(), "BF.ADD", "f", "a")
	node.Kill()
	eachFile := func(visit func(path string) error) {
		if err := filepath.WalkDir(node.Dir, func(path string, _ fs.DirEntry, _ error) error { return visit(path) }); err != nil {
			t.Fatal(err)
		}
	}
	eachFile(func(path string) error { return os.Chown(path, owner, owner) })
	if err := os.Chmod(filepath.Dir(node.Dir), 0o700); err != nil {
		t.Fatal(err)
	}

	tool(t, "detach", node.Dir).succeeds(node.Dir, "single node")
	eachFile(func(path string) error {
		var stat syscall.Stat_t
		err := syscall.Stat(path, &stat)
		if stat.Uid != owner || stat.Gid != owner {
			t.Errorf("%s now belongs to %d:%d", path, stat.Uid, stat.Gid)
		}
		return err
	})
	single := singleNodeOn(t, node.Dir)
	single.Start()
	single.Connect().Holds("f", []string{"a"})
}
