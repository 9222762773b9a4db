package conformance

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// A toolRun is one run of a subcommand, such as bloomd copy.
type toolRun struct {
	*exec.Cmd
	t      *testing.T
	limit  context.Context // ends a run that hangs
	output bytes.Buffer
}

func tool(t *testing.T, args ...string) *toolRun {
	t.Helper()
	program, err := harness.Binary()
	if err != nil {
		t.Fatal(err)
	}
	limit, cancel := context.WithTimeout(t.Context(), 5*harness.Patience)
	t.Cleanup(cancel)
	r := &toolRun{Cmd: exec.CommandContext(limit, program, args...), t: t, limit: limit}
	r.Dir, r.Stdout, r.Stderr = t.TempDir(), &r.output, &r.output
	// A run without --url must not reach whatever listens on the default port.
	r.Env = []string{"GORACE=atexit_sleep_ms=0", "BLOOMD_URL=unix://" + filepath.ToSlash(filepath.Join(r.Dir, "no-server"))}
	return r
}

func (r *toolRun) reading(input io.Reader) *toolRun {
	r.Stdin = input
	return r
}

func (r *toolRun) given(text string) *toolRun { return r.reading(strings.NewReader(text)) }

// writing keeps standard output apart from the rest.
func (r *toolRun) writing(output io.Writer) *toolRun {
	r.Stdout = output
	return r
}

func (r *toolRun) withEnv(settings ...string) *toolRun {
	r.Env = append(r.Env, settings...)
	return r
}

func (r *toolRun) start() *toolRun {
	r.t.Helper()
	if err := r.Start(); err != nil {
		r.t.Fatal(err)
	}
	return r
}

// succeeds runs the tool to its end, and wants status 0 and each of the texts in its output.
func (r *toolRun) succeeds(texts ...string) string {
	r.t.Helper()
	return r.ends(true, texts)
}

// fails is succeeds for a run that must report an error.
func (r *toolRun) fails(texts ...string) string {
	r.t.Helper()
	return r.ends(false, texts)
}

func (r *toolRun) ends(well bool, texts []string) string {
	r.t.Helper()
	if r.Process == nil {
		r.start()
	}
	err := r.Wait()
	output := r.output.String()
	if (err == nil) != well || r.limit.Err() != nil || strings.Contains(output, "goroutine ") {
		r.t.Fatalf("%q ended with %v:\n%s", r.Args[1:], err, output)
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			r.t.Fatalf("%q did not say %q:\n%s", r.Args[1:], text, output)
		}
	}
	return output
}

// printed runs check or dedupe to its end, wants a status and each of the texts on standard error, and returns standard output.
func (r *toolRun) printed(status int, texts ...string) string {
	r.t.Helper()
	var out bytes.Buffer
	r.Stdout = &out
	r.exits(status, texts...)
	return out.String()
}

func (r *toolRun) exits(status int, texts ...string) {
	r.t.Helper()
	if complaint := r.ends(status == 0, texts); r.ProcessState.ExitCode() != status {
		r.t.Fatalf("%q ended with %v, want status %d:\n%s", r.Args[1:], r.ProcessState, status, complaint)
	}
}

func (r *toolRun) prints(want string, status int, texts ...string) {
	r.t.Helper()
	if got := r.printed(status, texts...); got != want {
		r.t.Errorf("%q printed %d bytes, %.200q; want %d, %.200q", r.Args[1:], len(got), got, len(want), want)
	}
}

// converse starts a tool on open pipes. ask writes to it and wants a line back.
func (r *toolRun) converse() (ask func(input, want string), input io.WriteCloser) {
	r.t.Helper()
	r.Stdout = nil
	input, _ = r.StdinPipe()
	pipe, _ := r.StdoutPipe()
	output := bufio.NewReader(pipe)
	r.start()
	return func(text, want string) {
		r.t.Helper()
		fmt.Fprint(input, text)
		if got, err := output.ReadString('\n'); got != want {
			r.t.Fatalf("%q was answered with %q, %v; want %q", text, got, err, want)
		}
	}, input
}

// toolServer starts a server and returns its URL and a connection.
func toolServer(t *testing.T, flags ...string) (string, *harness.Session) {
	t.Helper()
	server := harness.Start(t, append(flags, "--appendfsync=everysec")...)
	return server.URL(), server.Connect()
}

var toolFile, toolRead = testenv.WriteFile, testenv.ReadFile
