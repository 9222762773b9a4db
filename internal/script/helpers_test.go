package script

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

var ample = Limits{Time: harness.Patience, Memory: 64 << 20}

// A testHost answers each command with the function that it has.
type testHost struct {
	call     func(args []string, resp3 bool) string
	failure  error
	room     int64
	afforded int64
	logged   []string
}

func (h *testHost) Call(args [][]byte, resp3 bool) ([]byte, error) {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = string(arg)
	}
	return []byte(h.call(words, resp3)), h.failure
}

func (h *testHost) Permits([][]byte) (bool, error) { return false, errors.ErrUnsupported }

func (*testHost) Interrupted() error { return nil }

func (h *testHost) Afford(bytes int64) bool {
	h.afforded += bytes
	return h.room == 0 || h.afforded <= h.room
}

func (h *testHost) Log(level slog.Level, message string) {
	h.logged = append(h.logged, level.String()+" "+message)
}

// A testRunner runs scripts one after the other, as a server does.
type testRunner struct {
	Runner
	testHost
	limits Limits
	resp3  bool
	ended  bool // the last script
}

func newTestRunner() *testRunner { return &testRunner{limits: ample} }

// eval returns the reply to a script that has one key, k.
func (b *testRunner) eval(source string, argv ...string) harness.Reply {
	w := resp.Writer{RESP3: b.resp3}
	words := [][]byte{[]byte("k")}
	for _, arg := range argv {
		words = append(words, []byte(arg))
	}
	s, err := Compile([]byte(source))
	if err == nil {
		b.ended, err = b.Run(&w, s, words[:1], words[1:], &b.testHost, b.limits)
	}
	if err != nil {
		w.Error(resp.Error(err.Error()))
	}
	return harness.Reply(w.Buffer)
}

// A sideBySide runs each script here and in a real Redis, to which the commands of both go.
type sideBySide struct {
	*testRunner
	t     *testing.T
	redis map[bool]*harness.Session // by whether it speaks RESP3
}

func newSideBySide(t *testing.T) *sideBySide {
	server := harness.NewRedis(t)
	server.Env = append(server.Env, "LC_ALL=C")
	server.Start()
	d := &sideBySide{newTestRunner(), t, map[bool]*harness.Session{false: server.Connect(), true: server.Connect()}}
	d.redis[true].Must("HELLO", "3")
	d.call = func(args []string, resp3 bool) string { return string(d.ask(resp3, args...)) }
	return d
}

func (d *sideBySide) ask(resp3 bool, args ...string) harness.Reply {
	reply, err := d.redis[resp3].Do(args...)
	if err != nil {
		d.t.Fatal(err)
	}
	return reply
}

func (d *sideBySide) both(source string, argv ...string) (got, want harness.Reply) {
	return d.eval(source, argv...), d.ask(d.resp3, append([]string{"EVAL", source, "1", "k"}, argv...)...)
}

// agree fails the test unless both give the same reply.
func (d *sideBySide) agree(source string, argv ...string) {
	d.t.Helper()
	if got, want := d.both(source, argv...); got != want {
		d.t.Errorf("%s\nwith %.300q\n  got %.600q\nRedis %.600q", source, argv, got, want)
	}
}

func wantError(t *testing.T, reply harness.Reply, text string) {
	t.Helper()
	if reply.Err() == nil || !strings.Contains(reply.Text(), text) {
		t.Errorf("got %.300q, want an error with %q", reply, text)
	}
}

func briefLimits(memory int64) Limits { return Limits{Time: 50 * time.Millisecond, Memory: memory} }
