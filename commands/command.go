package commands

import (
	"iter"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/resp"
)

// Access is what a command needs of the data. Each level includes those before it.
type Access uint8

const (
	// Local commands concern only the connection or the process.
	Local Access = iota
	// Read commands look at the keyspace.
	Read
	// Write commands may change it.
	Write
	// Leader commands use state that, in a group, only the leader has.
	Leader
)

// flags are the properties that COMMAND reports, and one that it does not.
type flags uint16

const (
	write flags = 1 << iota
	readOnly
	denyOOM
	admin
	fast
	noAuth
	noMulti
	immediate // runs at once after MULTI
)

var flagNames = []string{"write", "readonly", "denyoom", "admin", "fast", "no_auth", "no_multi"}

// A keyRange says which words of a request are keys. A negative last counts from the end.
type keyRange struct{ first, last int }

// A command is a row of the table. It has one of run, runMany and subcommands, or run beside subcommands.
type command struct {
	name    string // in lower case; "client|list" for a subcommand
	syntax  string // of what follows the name, as in the reference
	arity   int    // words, the name included; if negative, at least as many
	flags   flags
	access  Access // follows from write and readOnly, unless it is given
	keys    keyRange
	summary string

	// run answers a request, unless it returns an error, which then is the answer.
	run func(s *Session, args [][]byte) error
	// runMany answers and counts request i and those after it that it can take along, and returns how many.
	runMany     func(s *Session, c *command, batch *resp.Batch, i int) int
	subcommands []*command
	forecast    forecaster // for a command that can make, delete or name another filter

	word  string // the last part of name
	upper string // word as most clients send it, which compares faster
	group string
	index int // in everyCommand
}

func (c *command) is(flag flags) bool { return c.flags&flag != 0 }

func (c *command) takes(words int) bool { return words == c.arity || c.arity < 0 && words >= -c.arity }

// keysOf returns the keys of a request that the command takes.
func (c *command) keysOf(args [][]byte) [][]byte {
	if c.keys.first == 0 {
		return nil
	}
	last := c.keys.last
	if last < 0 {
		last += len(args)
	}
	return args[c.keys.first : last+1]
}

func (c *command) accessFor(args [][]byte) Access {
	if c.name == "config|get" && slices.ContainsFunc(args[2:], isFilterSetting) {
		return Read
	}
	if c.name == "config|set" && slices.ContainsFunc(args[2:], isFilterSetting) {
		return Leader
	}
	return c.access
}

// maxCommands is more than the table has, subcommands included.
const maxCommands = 128

var (
	topCommands  []*command // in the table's order
	everyCommand []*command // with subcommands
	// byHash finds a name in any case without copying it, several times faster than a map.
	byHash [256][]*command
)

// The table's handlers read the table, so it cannot be a variable's initial value.
func init() {
	for _, family := range table() {
		for _, c := range family.commands {
			register(c, family.group)
			topCommands = append(topCommands, c)
			slot := &byHash[hashName([]byte(c.name))]
			*slot = append(*slot, c)
		}
	}
}

func register(c *command, group string) {
	c.word, c.group, c.index = c.name[strings.IndexByte(c.name, '|')+1:], group, len(everyCommand)
	c.upper, everyCommand = strings.ToUpper(c.word), append(everyCommand, c)
	if c.is(write) {
		c.access = Write
	} else if c.is(readOnly) {
		c.access = max(c.access, Read)
	}
	for _, sub := range c.subcommands {
		register(sub, group)
	}
}

func hashName(name []byte) uint8 {
	const lower = 0x20
	return uint8(len(name))*67 + (name[0]|lower)*29 + (name[len(name)/2]|lower)*7 + (name[len(name)-1] | lower)
}

func lookup(name []byte) *command {
	if len(name) == 0 {
		return nil
	}
	return find(byHash[hashName(name)], name)
}

func find(commands []*command, word []byte) *command {
	for _, c := range commands {
		if string(word) == c.upper || is(word, c.word) {
			return c
		}
	}
	return nil
}

// is reports whether a client's word is, in any case, the lower-case ASCII word lower.
func is(word []byte, lower string) bool {
	if len(word) != len(lower) {
		return false
	}
	for i, char := range word {
		if char-'A' <= 'Z'-'A' {
			char += 'a' - 'A'
		}
		if char != lower[i] {
			return false
		}
	}
	return true
}

// resolve finds a request's command or subcommand, and checks its arity.
func resolve(args [][]byte) (*command, error) {
	c := lookup(args[0])
	if c == nil {
		return nil, unknownCommand(args)
	}
	if c.subcommands != nil && len(args) > 1 {
		sub := find(c.subcommands, args[1])
		if sub == nil {
			return nil, errorf("unknown subcommand '%s'. Try %s HELP.", clip(args[1]), strings.ToUpper(c.name))
		}
		c = sub
	}
	if !c.takes(len(args)) {
		return c, wrongArity(c.name)
	}
	return c, nil
}

// title returns the name as a user types it.
func (c *command) title() string { return strings.ToUpper(strings.ReplaceAll(c.name, "|", " ")) }

// usage returns the name with the syntax.
func (c *command) usage() string { return strings.TrimSpace(c.title() + " " + c.syntax) }

// pairs yields each option with its value. The number of words must be even.
func pairs(words [][]byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(option, value []byte) bool) {
		for pair := range slices.Chunk(words, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}
