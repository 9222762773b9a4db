package harness

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// Process is a server that takes --port and --dir, as bloomd, Redis and Valkey
// do. It can be started again after it has ended, and its fields changed in between.
type Process struct {
	Command []string // the program, after any wrapper such as taskset
	Flags   []string
	Env     []string // added to this process's, from which BLOOMD_* is removed
	Port    int
	Dir     string      // empty: no --dir
	TLS     *tls.Config // set it if Port speaks TLS
	// Ready replaces the wait for an answer to PING. It is called until it returns nil.
	Ready func() error

	output  testenv.Output
	runFrom int // where the latest run begins in output
	cmd     *exec.Cmd
	exited  chan struct{}
	exitErr error // valid once exited is closed
}

// Addr returns the address that clients connect to.
func (p *Process) Addr() string { return Loopback(p.Port) }

// URL returns Addr as the tools take it.
func (p *Process) URL() string { return "redis://" + p.Addr() }

// PID returns the process id of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the latest run has written to standard output and error.
func (p *Process) Output() string { return p.output.String()[p.runFrom:] }

// AllOutput is Output for all runs so far.
func (p *Process) AllOutput() string { return p.output.String() }

// Running reports whether the process was launched and has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Launch starts the process without waiting for it.
func (p *Process) Launch() error {
	if p.Running() {
		return errors.New("the server is already running")
	}
	args := slices.Concat(p.Command[1:], []string{"--port", strconv.Itoa(p.Port)})
	if p.Dir != "" {
		args = append(args, "--dir", p.Dir)
	}
	cmd := exec.Command(p.Command[0], append(args, p.Flags...)...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BLOOMD_") })
	cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0"}, p.Env)
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.WaitDelay = time.Second // a forked child may keep the pipe open
	endWithParent(cmd)
	p.runFrom = len(p.output.String())
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the server: %w", err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		p.exitErr = cmd.Wait()
		close(exited)
	}()
	return nil
}

// WaitReady returns once the server answers, or with its output if it ends first.
func (p *Process) WaitReady() error {
	ready := p.Ready
	if ready == nil {
		ready = p.ping
	}
	for deadline := time.Now().Add(Patience); ; {
		err := ready()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the server is not ready: %w\n%s", err, p.Output())
		}
		select {
		case <-p.exited:
			return fmt.Errorf("the server ended with %s:\n%s", p.cmd.ProcessState, p.Output())
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// ping accepts any answer but LOADING, so that NOAUTH counts as ready.
func (p *Process) ping() error {
	client, err := p.Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	reply, err := client.Do("PING")
	if strings.HasPrefix(string(reply), "-LOADING") {
		return reply.Err()
	}
	return err
}

// Dial connects to the server.
func (p *Process) Dial() (*Client, error) {
	client, err := Dial(p.Addr())
	if err != nil || p.TLS == nil {
		return client, err
	}
	return NewClient(tls.Client(client.Conn, p.TLS)), nil
}

// Start launches the process and waits until it is ready.
func (p *Process) Start() error {
	if err := p.Launch(); err != nil {
		return err
	}
	return p.WaitReady()
}

// Wait waits for the process to end, and returns an error unless its status was 0.
func (p *Process) Wait() error {
	select {
	case <-p.exited:
		if p.exitErr != nil {
			return fmt.Errorf("the server ended with %w:\n%s", p.exitErr, p.Output())
		}
		return nil
	case <-time.After(Patience):
		return fmt.Errorf("the server is still running:\n%s", p.Output())
	}
}

// Kill ends the process at once, as kill -9 does, if it is running.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill() // fails only if it has just ended
		<-p.exited
	}
}

// Stop sends SIGTERM and waits for a clean exit.
func (p *Process) Stop() error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return p.Wait()
}

// Signal sends a signal to the process.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Pause freezes the process with SIGSTOP.
func (p *Process) Pause() error { return p.Signal(pauseSignal) }

// Resume lets a paused process go on.
func (p *Process) Resume() error { return p.Signal(resumeSignal) }
