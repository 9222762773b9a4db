//go:build unix

package mirror_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestAPausedProcessDeniesNothingWhenItGoesOn(t *testing.T) {
	t.Parallel()
	server, c := serve(t)
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), childVariable+"="+server.Addr()), os.Stderr
	in, err := child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() }) // it is killed
	answers := bufio.NewScanner(out)
	for _, item := range []string{"a", "b", "c"} {
		fmt.Fprintln(in)
		answers.Scan()
		must(t, child.Process.Signal(syscall.SIGSTOP))
		c.Must("BF.ADD", key, item)
		fmt.Fprintln(in, item)
		must(t, child.Process.Signal(syscall.SIGCONT))
		if answers.Scan(); answers.Text() != "true <nil>" {
			t.Fatalf("%q: %q", item, answers.Text())
		}
	}
}

// By itself, go-redis would look for the new leader only after a minute.
func TestAMirrorLeavesALeaderThatIsPaused(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3)
	leader := group.Leader()
	leader.Connect().Must("BF.RESERVE", key, "1e-9", "100")
	m := openInCluster(t, group.Nodes, key)
	leader.Pause()
	defer leader.Resume()
	followers := group.Without(leader)
	group.Settle(followers...)
	followers[0].Connect().Must("BF.ADD", key, "new")
	m.holds("new")
}
