package commands

import (
	"bytes"
	"slices"
)

// named returns the commands with some names, nil for each unknown one, or all if there are no names.
func named(names [][]byte) []*command {
	if len(names) == 0 {
		return topCommands
	}
	commands := make([]*command, len(names))
	for i, name := range names {
		parent, word, isSub := bytes.Cut(name, []byte("|"))
		if commands[i] = lookup(parent); isSub && commands[i] != nil {
			commands[i] = find(commands[i].subcommands, word)
		}
	}
	return commands
}

// COMMAND
// COMMAND INFO [command [command ...]]
func (s *Session) commandInfo(args [][]byte) error {
	if len(args) > 2+maxCommands*8 {
		return errorf("too many command names") // each asks for a long answer
	}
	s.writeInfo(named(args[min(2, len(args)):]))
	return nil
}

func (s *Session) writeInfo(commands []*command) {
	s.reply.Array(len(commands))
	for _, c := range commands {
		if c == nil {
			s.reply.Null()
			continue
		}
		var flags []string
		for i, name := range flagNames {
			if c.is(1 << i) {
				flags = append(flags, name)
			}
		}
		s.reply.Array(10)
		s.reply.String(c.name)
		s.reply.Int(int64(c.arity))
		s.statusSet(flags...)
		s.reply.Int(int64(c.keys.first))
		s.reply.Int(int64(c.keys.last))
		s.reply.Flag(c.keys.first > 0) // the step between keys
		s.statusSet()                  // ACL categories
		s.statusSet()                  // tips
		s.writeKeySpecs(c)
		s.writeInfo(c.subcommands)
	}
}

func (s *Session) statusSet(members ...string) {
	s.reply.Set(len(members))
	for _, member := range members {
		s.reply.Status(member)
	}
}

// writeKeySpecs gives the key positions again, in the form that Redis 7 added.
func (s *Session) writeKeySpecs(c *command) {
	if c.keys.first == 0 {
		s.reply.Set(0)
		return
	}
	s.reply.Set(1)
	s.reply.Map(3)
	s.reply.String("flags")
	if c.is(write) {
		s.statusSet("RW")
	} else {
		s.statusSet("RO")
	}
	last := c.keys.last
	if last > 0 {
		last -= c.keys.first
	}
	s.writeSearch("begin_search", "index", []string{"index"}, c.keys.first)
	s.writeSearch("find_keys", "range", []string{"lastkey", "keystep", "limit"}, last, 1, 0)
}

func (s *Session) writeSearch(step, kind string, names []string, values ...int) {
	s.reply.String(step)
	s.reply.Map(2)
	s.field("type", kind)
	s.reply.String("spec")
	s.reply.Map(len(names))
	for i, name := range names {
		s.reply.String(name)
		s.reply.Int(int64(values[i]))
	}
}

// COMMAND COUNT
func (s *Session) commandCount([][]byte) error {
	s.reply.Int(int64(len(topCommands)))
	return nil
}

// COMMAND LIST
func (s *Session) commandList([][]byte) error {
	s.reply.Array(len(everyCommand))
	for _, c := range everyCommand {
		s.reply.String(c.name)
	}
	return nil
}

// COMMAND GETKEYS command [argument [argument ...]]
func (s *Session) commandGetKeys(args [][]byte) error {
	c, err := resolve(args[2:])
	switch {
	case c == nil:
		return errorf("Invalid command specified")
	case c.keys.first == 0:
		return errorf("The command has no key arguments")
	case err != nil:
		return errorf("Invalid number of arguments specified for command")
	}
	keys := c.keysOf(args[2:])
	s.reply.Array(len(keys))
	for _, key := range keys {
		s.reply.Bulk(key)
	}
	return nil
}

// COMMAND DOCS [command [command ...]]
func (s *Session) commandDocs(args [][]byte) error {
	var commands []*command
	for _, c := range named(args[2:]) {
		if c != nil && !slices.Contains(commands, c) {
			commands = append(commands, c)
		}
	}
	s.writeDocs(commands)
	return nil
}

func (s *Session) writeDocs(commands []*command) {
	s.reply.Map(len(commands))
	for _, c := range commands {
		arguments := parseSyntax(c.syntax)
		s.reply.String(c.name)
		s.reply.Map(2 + countTrue(arguments != nil, c.subcommands != nil))
		s.field("summary", c.summary)
		s.field("group", c.group)
		s.writeArguments(arguments)
		if c.subcommands != nil {
			s.reply.String("subcommands")
			s.writeDocs(c.subcommands)
		}
	}
}

// writeArguments writes a pair of a map, unless there are no arguments.
func (s *Session) writeArguments(arguments []argument) {
	if arguments == nil {
		return
	}
	s.reply.String("arguments")
	s.reply.Array(len(arguments))
	for _, a := range arguments {
		var flags []string
		for i, set := range []bool{a.optional, a.multiple, a.repeatsToken} {
			if set {
				flags = append(flags, []string{"optional", "multiple", "multiple_token"}[i])
			}
		}
		s.reply.Map(2 + countTrue(a.kind == "key", a.token != "", flags != nil, a.parts != nil))
		s.field("name", a.name)
		s.field("type", a.kind)
		if a.kind == "key" {
			s.reply.String("key_spec_index")
			s.reply.Int(0)
		}
		if a.token != "" {
			s.field("token", a.token)
		}
		if flags != nil {
			s.reply.String("flags")
			s.statusSet(flags...)
		}
		s.writeArguments(a.parts)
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

// CLIENT HELP, and that of every other command with subcommands
func (s *Session) help(args [][]byte) error {
	subcommands := lookup(args[0]).subcommands
	s.reply.Array(2 * len(subcommands))
	for _, c := range subcommands {
		s.reply.Status(c.usage())
		s.reply.Status("    " + c.summary)
	}
	return nil
}
