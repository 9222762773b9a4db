package commands

import (
	"maps"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

func latencyCommand() *session.Command {
	return &session.Command{Name: "latency", Arity: -2, Summary: "Reports on latency.", Subcommands: []*session.Command{
		{Name: "latency|histogram", Syntax: "[command [command ...]]", Arity: -2, Flags: admin, Run: latencyHistogram, Cost: costReport, Summary: "Counts commands by the microseconds until their replies were ready."},
		{Name: "latency|latest", Arity: 2, Flags: admin, Run: latencyLatest, Summary: "Returns no events, as Redis does with its latency monitor off."},
		help("latency"),
	}}
}

// LATENCY LATEST
func latencyLatest(s *session.Session, _ [][]byte) error {
	s.Reply.Array(0)
	return nil
}

// LATENCY HISTOGRAM [command [command ...]]
func latencyHistogram(s *session.Session, args [][]byte) error {
	commands := s.Stats().Commands
	maps.DeleteFunc(commands, func(name string, stats session.CommandStats) bool {
		parent, _, _ := strings.Cut(name, "|")
		asked := slices.ContainsFunc(args[2:], func(arg []byte) bool { return resp.Is(arg, name) || resp.Is(arg, parent) })
		return stats.Calls == 0 || len(args) > 2 && !asked
	})
	s.Reply.Map(len(commands))
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		stats := commands[name]
		s.Reply.String(name)
		s.Reply.Map(2)
		s.Reply.IntField("calls", int64(stats.Calls))
		s.Reply.String("histogram_usec")
		s.Reply.Map(len(session.LatencyBounds))
		for bound, calls := range stats.Histogram {
			s.Reply.Int(bound.Microseconds())
			s.Reply.Int(int64(calls))
		}
	}
	return nil
}
