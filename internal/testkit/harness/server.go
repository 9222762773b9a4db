package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// Server is a Process that belongs to a test: its methods fail the test, and
// it is killed when the test ends. A panic or a data race in it fails the test too.
type Server struct {
	*Process
	t testing.TB
}

var crashReport = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)`)

// Start starts bloomd with flags, on a free port and a new directory.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	server := New(t, flags...)
	server.Start()
	return server
}

// New is Start without the start, so that the fields of Process can be changed first.
// Dir does not exist yet.
func New(t testing.TB, flags ...string) *Server {
	t.Helper()
	binary, err := Binary()
	check(t, err)
	server := NewProgram(t, binary, flags...)
	server.Dir = filepath.Join(server.Dir, "data")
	return server
}

// NewProgram is New for another server, such as redis-server. Dir exists and is empty.
func NewProgram(t testing.TB, program string, flags ...string) *Server {
	t.Helper()
	process := &Process{Command: []string{program}, Flags: flags, Port: Port(t), Dir: t.TempDir()}
	t.Cleanup(func() {
		process.Kill()
		output := process.AllOutput()
		if crashReport.MatchString(output) {
			t.Errorf("the server on port %d crashed or raced:\n%s", process.Port, output)
		} else if t.Failed() {
			t.Logf("the last output of the server on port %d:\n%s", process.Port, output[max(0, len(output)-4000):])
		}
	})
	return &Server{process, t}
}

// Port is FreePort for a test.
func Port(t testing.TB) int {
	t.Helper()
	port, err := FreePort()
	check(t, err)
	return port
}

// Start starts the server, or starts it again on the same port and directory, and waits until it answers.
func (s *Server) Start() { s.t.Helper(); check(s.t, s.Process.Start()) }

// Launch starts the server without waiting, for nodes that wait for each other.
func (s *Server) Launch() { s.t.Helper(); check(s.t, s.Process.Launch()) }

// WaitReady waits until a launched server answers.
func (s *Server) WaitReady() { s.t.Helper(); check(s.t, s.Process.WaitReady()) }

// Stop sends SIGTERM and waits for a clean exit.
func (s *Server) Stop() { s.t.Helper(); check(s.t, s.Process.Stop()) }

// Pause freezes the server with SIGSTOP.
func (s *Server) Pause() { s.t.Helper(); check(s.t, s.Process.Pause()) }

// Resume lets a paused server go on.
func (s *Server) Resume() { s.t.Helper(); check(s.t, s.Process.Resume()) }

// Restart stops the server cleanly and starts it again.
func (s *Server) Restart() { s.t.Helper(); s.Stop(); s.Start() }

// Crash kills the server and starts it again.
func (s *Server) Crash() { s.t.Helper(); s.Kill(); s.Start() }

// Wipe kills the server and removes its directory.
func (s *Server) Wipe() { s.t.Helper(); s.Kill(); check(s.t, os.RemoveAll(s.Dir)) }

// AwaitOutput waits until the latest run has printed some text.
func (s *Server) AwaitOutput(text string) {
	s.t.Helper()
	Await(s.t, fmt.Sprintf("the server on port %d to print %q", s.Port, text), func() bool { return strings.Contains(s.Output(), text) })
}

// StartFails starts a server that must exit with an error, and returns what it printed.
func (s *Server) StartFails() string {
	s.t.Helper()
	s.Launch()
	if s.Wait() == nil || s.Running() {
		s.t.Fatalf("the server should have refused to start:\n%s", s.Output())
	}
	return s.Output()
}

// PeakMemory returns the most resident memory that the latest run has had. The server must be running.
func (s *Server) PeakMemory() int64 {
	s.t.Helper()
	if runtime.GOOS != "linux" {
		s.t.Skip("this test needs Linux's /proc")
	}
	process, err := procfs.NewProc(s.PID())
	check(s.t, err)
	status, err := process.NewStatus()
	check(s.t, err)
	return int64(status.VmHWM)
}

// Connect opens a connection that is closed when the test ends.
func (s *Server) Connect() *Session {
	s.t.Helper()
	client, err := s.Dial()
	return newSession(s.t, client, err)
}

var check = testenv.Must
