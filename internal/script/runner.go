package script

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	errNotBusy = resp.Error("NOTBUSY No scripts in execution right now.")
	errKilled  = resp.Error("ERR Script killed by user with SCRIPT KILL...")
	// ErrNoRoom ends a script for which the host has no memory.
	ErrNoRoom = resp.Error("OOM the script was ended, since it needs more than maxmemory-clients has room for now")
)

// A Host is the server, as one run of a script sees it.
type Host interface {
	// Call runs a command and returns its reply, which has to last until the next call. It must not keep args.
	// An error ends the script, whatever pcall it is in.
	Call(args [][]byte, resp3 bool) ([]byte, error)
	// Permits reports whether the script's user may run a command. Its error says that there is no such command.
	Permits(args [][]byte) (bool, error)
	// Afford reports whether the script may take so many more bytes, until it ends.
	Afford(bytes int64) bool
	// Interrupted is asked at intervals during a long run. An error ends the script.
	Interrupted() error
	// Log takes a line of redis.log.
	Log(level slog.Level, message string)
}

// Limits bound one run.
type Limits struct {
	Time   time.Duration
	Spent  time.Duration // of that, by scripts that share it
	Memory int64         // of the values that it can still reach and its reply, beside its arguments
}

// A Runner runs one script at a time. The zero value is ready.
type Runner struct {
	state    atomic.Int32
	timeouts atomic.Uint64
	machine  *machine // kept from the last run
}

// A Runner's states.
const (
	idle int32 = iota
	running
	killed
)

// Run appends a script's reply to w, or else returns an error. That is a [resp.Error], or what the host has returned.
// If ended is set, the error is not the script's own: it was cut off at some point that it cannot have planned for.
func (r *Runner) Run(w *resp.Writer, s *Script, keys, argv [][]byte, host Host, limits Limits) (ended bool, err error) {
	m := r.machine
	if m == nil {
		m = newMachine(&r.state)
		m.timeouts = &r.timeouts
	}
	r.machine = nil
	r.state.Store(running)
	start := len(w.Buffer)
	err = m.run(w, s, keys, argv, host, limits)
	r.state.Store(idle)
	if err != nil {
		w.Buffer, ended = w.Buffer[:start], m.ended != nil
		if text, ok := errors.AsType[resp.Error](err); ok {
			err = resp.Error(fmt.Sprintf("%s script: %s, on @%s:%d.", string(text), s.Digest[:], mainChunk, max(m.failedLine, 1)))
		}
	}
	if m.reset() {
		r.machine = m
	}
	return ended, err
}

// Kill ends the script that is running. Any goroutine may call it.
func (r *Runner) Kill() error {
	if r.state.CompareAndSwap(running, killed) || r.state.Load() == killed {
		return nil
	}
	return errNotBusy
}

// Timeouts returns how many scripts have been ended at their time limit. Any goroutine may call it.
func (r *Runner) Timeouts() uint64 { return r.timeouts.Load() }
