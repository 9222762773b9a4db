//go:build unix

package mirror_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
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
