package shards

import (
	"context"
	"encoding/json"
	"net"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// scripted connects to a node whose CLUSTER subcommands a test answers.
func scripted(t *testing.T, answer func(conn redcon.Conn, subcommand string)) *Cluster {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		_ = redcon.Serve(listener, func(conn redcon.Conn, command redcon.Command) {
			if string(command.Args[0]) != "CLUSTER" {
				conn.WriteError("ERR unknown command")
			} else if subcommand := string(command.Args[1]); subcommand == "MYSHARDID" {
				conn.WriteBulkString("source")
			} else {
				answer(conn, subcommand)
			}
		}, nil, nil)
	}()
	c, err := Connect(t.Context(), "redis://"+listener.Addr().String(), remote.Credentials{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// The second move begins first, since the other's target is busy. The start of a move clears its source's last failure.
func TestRunStopsWithTheReasonBeforeItBeginsAnotherMove(t *testing.T) {
	planned := []report.Shard{{ID: "source", Slots: [][2]int{{0, 1}}}, {ID: "busy"}, {ID: "full"}}
	moves := []Move{{From: 0, To: 1}, {From: 0, To: 2}}
	moves[0].Slots.Add(0, 0)
	moves[1].Slots.Add(1, 1)
	source, busy, begun := planned[0], report.Shard{ID: "busy", Strays: 1}, 0
	c := scripted(t, func(conn redcon.Conn, subcommand string) {
		if subcommand == "REPORT" {
			text, _ := json.Marshal([]report.Shard{source, busy, planned[2]})
			conn.WriteBulk(text)
			return
		}
		if begun, busy.Strays, source.Failure = begun+1, 0, ""; begun == 1 {
			source.Failure = "no room"
		}
		conn.WriteString("OK")
	})
	if err := c.Run(t.Context(), planned, moves, func(Progress) {}); err == nil || !strings.HasSuffix(err.Error(), "to full was abandoned: no room") {
		t.Errorf("got %v", err)
	}
}

func TestRemoveDoesNotWaitForAShardOfAnotherCluster(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	calls := 0
	c := scripted(t, func(conn redcon.Conn, _ string) {
		if calls++; calls > 1 {
			cancel()
		}
		conn.WriteError("ERR the cluster has no such shard or node")
	})
	if err := c.Remove(ctx, "stranger"); err == nil || ctx.Err() != nil {
		t.Errorf("got %v, or it asked again", err)
	}
}

func TestRunOutlastsAReportFromANodeThatIsBehind(t *testing.T) {
	planned := []report.Shard{{ID: "source", Slots: [][2]int{{0, 0}}}, {ID: "target"}}
	moves := []Move{{From: 0, To: 1}}
	moves[0].Slots.Add(0, 0)
	reports := [][]report.Shard{planned[:1], {{ID: "source"}, {ID: "target", Slots: [][2]int{{0, 0}}}}}
	c := scripted(t, func(conn redcon.Conn, _ string) {
		text, _ := json.Marshal(reports[0])
		conn.WriteBulk(text)
		reports = reports[len(reports)-1:]
	})
	if err := c.Run(t.Context(), planned, moves, func(Progress) {}); err != nil {
		t.Error(err)
	}
}
