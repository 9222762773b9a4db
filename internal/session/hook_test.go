package session_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func startMonitor(e *session.Engine) *session.Session {
	m := connect(e)
	do(m, "MONITOR")
	return m
}

// monitored returns the lines that wait, from their database on.
func monitored(m *session.Session) (lines []string) {
	for {
		chunk := m.AppendMonitored(nil)
		if len(chunk) == 0 {
			return lines
		}
		for line := range strings.Lines(string(chunk)) {
			_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\r\n"), " ")
			lines = append(lines, rest)
		}
	}
}

func slowRequests(e *session.Engine) (requests []string) {
	for _, entry := range slices.Backward(e.SlowLog.Latest(1000)) {
		requests = append(requests, fmt.Sprint(entry.Words, entry.Took))
	}
	return requests
}

// A slowDisk keeps each write waiting before it runs, and longer before its reply.
type slowDisk struct{ testLog }

func (*slowDisk) Claim(keyspace.Claim) error   { time.Sleep(20 * time.Millisecond); return nil }
func (*slowDisk) Wait(keyspace.Position) error { time.Sleep(time.Second); return nil }

func TestTheSlowLogKeepsWhatIsSlowAndNotTheWaitForTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newTestEngine(t, new(slowDisk))
		s := connect(e)
		do(s, "BF.ADD f first")
		do(s, "SLOWLOG RESET", "BF.ADD f a")
		do(s, "BF.EXISTS f a", "PING")
		do(s, "BF.EXISTS f a", "DEL g", "BF.EXISTS f a")
		do(s, "BF.ADD f b", "BF.ADD f c", "BF.EXISTS f b", "KEYS *")
		do(s, "MULTI", "BF.ADD f d", "EXEC")
		do(s, "CONFIG SET slowlog-log-slower-than 999", "PING", "BF.ADD f e", "BF.EXISTS f e")
		do(s, "CONFIG SET slowlog-log-slower-than 20001", "BF.ADD f f")
		want := []string{"[BF.ADD f a] 20ms", "[DEL g] 20ms", "[BF.ADD f b ... (2 more commands)] 20ms", "[EXEC] 20ms", "[BF.ADD f e] 20ms"}
		if got := slowRequests(e); !slices.Equal(got, want) {
			t.Errorf("\n got %q\nwant %q", got, want)
		}
		time.Sleep(time.Second)
	})
}

func TestClientsThatWaitTogetherDoNotPushTheFirstOutOfTheSlowLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newTestEngine(t, new(slowDisk))
		e.SlowLog.Configure(session.SlowLogSettings{SlowerThan: 10_000, MaxLen: 2})
		for i := range 5 {
			go do(connect(e), fmt.Sprint("DEL f", i))
			time.Sleep(time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		do(connect(e), "PING")
		during := slowRequests(e)
		do(connect(e), "DEL later")
		if got, want := fmt.Sprint(during, slowRequests(e)), "[[DEL f0] 20ms [DEL f1] 20ms] [[DEL f1] 20ms [DEL later] 20ms]"; got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	})
}

func TestTheSlowLogIsBoundedWhateverItsLength(t *testing.T) {
	s := connect(newTestEngine(t, nil))
	do(s, "CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 9223372036854775807")
	for range 4000 {
		do(s, "EXISTS"+strings.Repeat(" "+strings.Repeat("k", 130), 40))
	}
	if n := s.Engine.SlowLog.Len(); n < 2000 || n > 16<<20/(30*128) || n >= 4000 {
		t.Errorf("it has %d entries", n)
	}
	checkPlan(t, s, "SLOWLOG GET -1")
}

func TestNoPasswordIsShown(t *testing.T) {
	for _, c := range commands.Table.All {
		if regexp.MustCompile(`password|rule|parameter|command \[argument`).MatchString(c.Syntax) && !c.Is(session.Secret) {
			t.Errorf("%s may have a password", c.Name)
		}
	}
	e := newTestEngine(t, nil)
	s, m := connect(e), startMonitor(e)
	do(s, "CONFIG SET slowlog-log-slower-than 0")
	lines := []string{
		"AUTH hunter2", "auth u hunter2", "AUTH a b hunter2", "HELLO 2 AUTH u hunter2", "HELLO hunter2", "ACL SETUSER u >hunter2", "ACL SETUSER >hunter2",
		"CONFIG SET requirepass hunter2", "ACL DRYRUN u AUTH hunter2", "COMMAND GETKEYS AUTH hunter2", "AUHT hunter2", "ACL SETUSR u >hunter2",
	}
	do(s, lines...)
	for _, line := range lines {
		do(s, "MULTI", line, "EXEC")
	}
	for _, shown := range []string{strings.Join(monitored(m), "\n"), strings.Join(slowRequests(e), "\n")} {
		if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "(redacted)") {
			t.Errorf("shown:\n%s", shown)
		}
	}
}

func TestAMonitorsLineGivesBackTheWords(t *testing.T) {
	e := newTestEngine(t, nil)
	s, m := connect(e), startMonitor(e)
	rapid.Check(t, func(t *rapid.T) {
		word := string(rapid.SliceOf(rapid.Byte()).Draw(t, "word"))
		s.Execute(nil, batchOf(string(harness.AppendCommand(nil, "ECHO", word))))
		lines := monitored(m)
		if len(lines) != 1 || !regexp.MustCompile(`^[ -~]*$`).MatchString(lines[0]) {
			t.Fatalf("got %q", lines)
		}
		_, quoted, _ := strings.Cut(lines[0], "] ")
		if batch := batchOf(quoted + "\n"); batch.Len() != 1 || len(batch.At(0)) != 2 || string(batch.At(0)[1]) != word {
			t.Fatalf("%s is not %q", quoted, word)
		}
	})
	do(s, "ECHO "+strings.Repeat("x", 1<<20), "EXISTS"+strings.Repeat(" key", 100_000))
	if lines := monitored(m); !strings.HasSuffix(lines[0], `x... (1044480 more bytes)"`) || !strings.HasSuffix(lines[1], ` more arguments)"`) || len(lines[1]) > 33<<10 {
		t.Errorf("lines of %d and %d bytes", len(lines[0]), len(lines[1]))
	}
}

func TestAMonitorThatFallsBehindIsToldWhatItMissed(t *testing.T) {
	const sent = 6000
	e := newTestEngine(t, nil)
	s, m := connect(e), startMonitor(e)
	for range sent {
		do(s, "ECHO "+strings.Repeat("x", 1000))
	}
	held := e.Stats().Buffers.Used
	lines := monitored(m)
	dropped := sent - (len(lines) - 1)
	if last := lines[len(lines)-1]; last != `[0 bloomd] "... (`+strconv.Itoa(dropped)+` commands dropped)"` || e.Stats().DroppedLines != uint64(dropped) {
		t.Errorf("%d lines end with %.60s", len(lines), last)
	}
	if held < 4<<20 || held > 8<<20 {
		t.Errorf("%d bytes were charged", held)
	}
	if do(s, "PING"); len(monitored(m)) != 1 {
		t.Error("it does not go on")
	}
	do(s, "ECHO "+strings.Repeat("x", 1000))
	if m.Close(); e.Stats().Monitors != 0 || e.Stats().Buffers.Used != 0 {
		t.Errorf("it has left %+v", e.Stats().Buffers)
	}
}

func TestOnlyAUserWhoMayReadAllKeysSeesOthersCommands(t *testing.T) {
	e := newTestEngine(t, nil)
	s, m := connect(e), connect(e)
	do(s, "ACL SETUSER u on nopass +@all ~own:*")
	wantWithin(t, do(m, "AUTH u x", "MONITOR", "SLOWLOG GET", "SLOWLOG LEN"), "NOPERM User u may not run 'monitor'", "NOPERM User u may not run 'slowlog|get'", " :0")
	do(s, "ACL SETUSER u %R~*")
	want(t, do(m, "MONITOR"), "+OK")
	do(s, "ACL SETUSER u resetkeys", "EXISTS private")
	if lines := monitored(m); len(lines) > 0 || !m.Killed() {
		t.Errorf("it goes on, with %q", lines)
	}
}

func TestRatesAreThoseOfTheLastSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := connect(newTestEngine(t, nil))
		for range 5000 {
			do(s, "PING", "PING")
			time.Sleep(time.Millisecond)
		}
		if rates := s.Engine.Stats().Rates; rates.Commands < 1990 || rates.Commands > 2010 || int(rates.OutputBytes/rates.Commands+0.5) != len("+PONG\r\n") {
			t.Errorf("got %+v", rates)
		}
		time.Sleep(2 * time.Second)
		wantWithin(t, do(s, "INFO stats"), "instantaneous_ops_per_sec:0 ")
	})
}
