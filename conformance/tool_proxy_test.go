package conformance

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// toolProxy stands before a server and returns its own URL. intercept sees each command
// first, in upper case as far as its name goes. It may answer it, or return "" to pass it on.
func toolProxy(t *testing.T, url string, intercept func(args []string) harness.Reply) string {
	t.Helper()
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go toolRelay(conn, strings.TrimPrefix(url, "redis://"), intercept)
		}
	}()
	return "redis://" + listener.Addr().String()
}

// toolHangUp is an answer of toolProxy's that closes the connection.
const toolHangUp harness.Reply = "hang up"

func toolRelay(conn net.Conn, addr string, intercept func([]string) harness.Reply) {
	defer conn.Close()
	server, err := harness.Dial(addr)
	if err != nil {
		return
	}
	defer server.Close()
	for commands := redcon.NewReader(conn); err == nil; {
		var command redcon.Command
		if command, err = commands.ReadCommand(); err != nil {
			return
		}
		args := []string{strings.ToUpper(string(command.Args[0]))}
		for _, arg := range command.Args[1:] {
			args = append(args, string(arg))
		}
		reply := intercept(args)
		switch reply {
		case toolHangUp:
			return
		case "":
			reply, err = server.Do(args...)
		}
		_, writeErr := io.WriteString(conn, string(reply))
		err = errors.Join(err, writeErr)
	}
}

// copyAt is a proxy that calls act just before the nth command of a name.
func copyAt(t *testing.T, url, name string, nth int64, act func() harness.Reply) string {
	t.Helper()
	var seen atomic.Int64
	return toolProxy(t, url, func(args []string) harness.Reply {
		if args[0] == name && seen.Add(1) == nth {
			return act()
		}
		return ""
	})
}

// copyMeanwhile returns an act for copyAt that runs commands on a server.
func copyMeanwhile(t *testing.T, url string, commands ...[]string) func() harness.Reply {
	t.Helper()
	c := harness.Connect(t, strings.TrimPrefix(url, "redis://"))
	return func() harness.Reply {
		for _, command := range commands {
			if _, err := c.Call(command...); err != nil {
				t.Error(err)
			}
		}
		return ""
	}
}

// meanwhile makes an act for copyAt that lets the command go on.
func meanwhile(act func()) func() harness.Reply {
	return func() harness.Reply { act(); return "" }
}
