package load

import (
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// mixed ends by itself, when its adds have used up the room.
var (
	mixed = Workload{Op: Mixed, Batch: 10, Pipeline: 4, Connections: 3}
	data  = Data{Held: 100, Room: 4000}
)

// runAgainstSet runs mixed against an exact set, which gives each answer through respond.
func runAgainstSet(t *testing.T, respond func(conn redcon.Conn, answer int)) (Result, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var set sync.Map
	for id := range data.Held {
		set.Store(data.Item(id), true)
	}
	handle := func(conn redcon.Conn, command redcon.Command) {
		if len(command.Args) == 1 {
			conn.WriteString("PONG")
			return
		}
		conn.WriteArray(len(command.Args) - 2)
		for _, item := range command.Args[2:] {
			_, yes := set.Load(string(item))
			if string(command.Args[0]) == "BF.MADD" {
				set.Store(string(item), true)
				yes = !yes
			}
			respond(conn, map[bool]int{true: 1}[yes])
		}
	}
	go redcon.Serve(listener, handle, nil, nil) //nolint:errcheck // It ends when the listener closes.

	generator, err := New(func() (*harness.Client, error) { return harness.Dial(listener.Addr().String()) }, data, mixed)
	if err != nil {
		t.Fatal(err)
	}
	defer generator.Close()
	return generator.Run(t.Context())
}

func TestRightRepliesAreCounted(t *testing.T) {
	result, err := runAgainstSet(t, redcon.Conn.WriteInt)
	if err != nil {
		t.Fatal(err)
	}
	// All of the adds and half of the lookups are of absent items.
	if result.Items != 8000 || result.FalsePositives != 0 || result.Absent < 5700 || result.Absent > 6300 {
		t.Fatalf("got %+v", result)
	}
}

func TestAServerThatAlwaysSaysYesHasFalsePositives(t *testing.T) {
	result, err := runAgainstSet(t, func(conn redcon.Conn, _ int) { conn.WriteInt(1) })
	if err != nil || result.FalsePositives != result.Absent-4000 {
		t.Fatalf("got %+v, %v", result, err)
	}
}

func TestWrongRepliesEndTheRun(t *testing.T) {
	for want, respond := range map[string]func(redcon.Conn, int){
		"denied":     func(conn redcon.Conn, _ int) { conn.WriteInt(0) },
		"wrong form": func(conn redcon.Conn, answer int) { conn.WriteInt(answer + 1) },
		"-E":         func(conn redcon.Conn, _ int) { conn.WriteError("E") },
	} {
		if _, err := runAgainstSet(t, respond); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestItemsDifferAndVaryInLength(t *testing.T) {
	for kind, want := range map[Kind][2]int{Varied: {7, 26}, Bytes100: {100, 100}, IDs: {7, 10}} {
		seen, lengths := map[string]bool{}, [2]int{1 << 30, 0}
		for id := range uint32(50_000) {
			item := kind.Item(id)
			seen[item], seen[kind.Item(id|FirstAbsent)] = true, true
			lengths = [2]int{min(lengths[0], len(item)), max(lengths[1], len(item))}
		}
		if len(seen) != 100_000 || lengths != want {
			t.Errorf("kind %d has %d different items of %v bytes, want 100000 of %v", kind, len(seen), lengths, want)
		}
	}
}
