package commands

import (
	"bytes"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

// flagNames are in the order of the bits of [session.Flags].
var flagNames = []string{"write", "readonly", "denyoom", "admin", "fast", "no_auth", "no_multi"}

// named returns the commands with some names, nil for each unknown one, or all if there are no names.
func named(table *session.Table, names [][]byte) []*session.Command {
	if len(names) == 0 {
		return table.Top
	}
	commands := make([]*session.Command, len(names))
	for i, name := range names {
		parent, word, isSub := bytes.Cut(name, []byte("|"))
		if commands[i] = table.Lookup(parent); isSub && commands[i] != nil {
			commands[i] = commands[i].Subcommand(word)
		}
	}
	return commands
}

// COMMAND
// COMMAND INFO [command [command ...]]
func commandInfo(s *session.Session, args [][]byte) error {
	if len(args) > 2+session.MaxCommands*8 {
		return resp.Errorf("too many command names") // each asks for a long answer
	}
	writeInfo(s, named(s.Table(), args[min(2, len(args)):]))
	return nil
}

func writeInfo(s *session.Session, commands []*session.Command) {
	s.Reply.Array(len(commands))
	for _, c := range commands {
		if c == nil {
			s.Reply.Null()
			continue
		}
		var flags []string
		for i, name := range flagNames {
			if c.Is(1 << i) {
				flags = append(flags, name)
			}
		}
		if c.Is(session.Scripted) && c.Access != route.Write {
			flags = append(flags, "readonly")
		}
		if c.Keys.Count > 0 {
			flags = append(flags, "movablekeys")
		}
		categories := c.Categories.Names()
		for i, name := range categories {
			categories[i] = "@" + name
		}
		s.Reply.Array(10)
		s.Reply.String(c.Name)
		s.Reply.Int(int64(c.Arity))
		statusSet(s, flags...)
		s.Reply.Int(int64(c.Keys.First))
		s.Reply.Int(int64(c.Keys.Last))
		s.Reply.Flag(c.Keys.First > 0) // the step between keys
		statusSet(s, categories...)
		statusSet(s) // tips
		writeKeySpecs(s, c)
		writeInfo(s, c.Subcommands)
	}
}

func statusSet(s *session.Session, members ...string) {
	s.Reply.Set(len(members))
	for _, member := range members {
		s.Reply.Status(member)
	}
}

// writeKeySpecs gives the key positions again, in the form that Redis 7 added.
func writeKeySpecs(s *session.Session, c *session.Command) {
	if c.Keys == (session.KeyRange{}) {
		s.Reply.Set(0)
		return
	}
	s.Reply.Set(1)
	s.Reply.Map(3)
	s.Reply.String("flags")
	if c.Access == route.Write {
		statusSet(s, "RW")
	} else {
		statusSet(s, "RO")
	}
	if c.Keys.Count > 0 {
		writeSearch(s, "begin_search", "index", []string{"index"}, c.Keys.Count)
		writeSearch(s, "find_keys", "keynum", []string{"keynumidx", "firstkey", "keystep"}, 0, 1, 1)
		return
	}
	last := c.Keys.Last
	if last > 0 {
		last -= c.Keys.First
	}
	writeSearch(s, "begin_search", "index", []string{"index"}, c.Keys.First)
	writeSearch(s, "find_keys", "range", []string{"lastkey", "keystep", "limit"}, last, 1, 0)
}

func writeSearch(s *session.Session, step, kind string, names []string, values ...int) {
	s.Reply.String(step)
	s.Reply.Map(2)
	s.Reply.Field("type", kind)
	s.Reply.String("spec")
	s.Reply.Map(len(names))
	for i, name := range names {
		s.Reply.IntField(name, int64(values[i]))
	}
}

// COMMAND COUNT
func commandCount(s *session.Session, _ [][]byte) error {
	s.Reply.Int(int64(len(s.Table().Top)))
	return nil
}

// COMMAND LIST
func commandList(s *session.Session, _ [][]byte) error {
	s.Reply.Array(len(s.Table().All))
	for _, c := range s.Table().All {
		s.Reply.String(c.Name)
	}
	return nil
}

// COMMAND GETKEYS command [argument [argument ...]]
func commandGetKeys(s *session.Session, args [][]byte) error {
	c, err := s.Table().Resolve(args[2:])
	switch {
	case c == nil:
		return resp.Errorf("Invalid command specified")
	case c.Keys == session.KeyRange{}:
		return resp.Errorf("The command has no key arguments")
	case err != nil:
		return resp.Errorf("Invalid number of arguments specified for command")
	}
	keys := c.KeysOf(args[2:])
	s.Reply.Array(len(keys))
	for _, key := range keys {
		s.Reply.Bulk(key)
	}
	return nil
}

// CLIENT HELP, and that of every other command with subcommands
func listSubcommands(s *session.Session, args [][]byte) error {
	subcommands := s.Table().Lookup(args[0]).Subcommands
	s.Reply.Array(2 * len(subcommands))
	for _, c := range subcommands {
		s.Reply.Status(c.Usage())
		s.Reply.Status("    " + c.Summary)
	}
	return nil
}
