package commands

import (
	"slices"

	"github.com/bloomd-io/bloomd/internal/session"
)

// COMMAND DOCS [command [command ...]]
func commandDocs(s *session.Session, args [][]byte) error {
	var commands []*session.Command
	for _, c := range named(s.Table(), args[2:]) {
		if c != nil && !slices.Contains(commands, c) {
			commands = append(commands, c)
		}
	}
	writeDocs(s, commands)
	return nil
}

func writeDocs(s *session.Session, commands []*session.Command) {
	s.Reply.Map(len(commands))
	for _, c := range commands {
		arguments := parseSyntax(c.Syntax)
		s.Reply.String(c.Name)
		s.Reply.Map(2 + countTrue(arguments != nil, c.Subcommands != nil))
		s.Reply.Field("summary", c.Summary)
		s.Reply.Field("group", c.Group)
		writeArguments(s, arguments)
		if c.Subcommands != nil {
			s.Reply.String("subcommands")
			writeDocs(s, c.Subcommands)
		}
	}
}

// writeArguments writes a pair of a map, unless there are no arguments.
func writeArguments(s *session.Session, arguments []argument) {
	if arguments == nil {
		return
	}
	s.Reply.String("arguments")
	s.Reply.Array(len(arguments))
	for _, a := range arguments {
		var flags []string
		for i, set := range []bool{a.optional, a.multiple, a.repeatsToken} {
			if set {
				flags = append(flags, []string{"optional", "multiple", "multiple_token"}[i])
			}
		}
		s.Reply.Map(2 + countTrue(a.kind == "key", a.token != "", flags != nil, a.parts != nil))
		s.Reply.Field("name", a.name)
		s.Reply.Field("type", a.kind)
		if a.kind == "key" {
			s.Reply.IntField("key_spec_index", 0)
		}
		if a.token != "" {
			s.Reply.Field("token", a.token)
		}
		if flags != nil {
			s.Reply.String("flags")
			statusSet(s, flags...)
		}
		writeArguments(s, a.parts)
	}
}

func countTrue(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}
