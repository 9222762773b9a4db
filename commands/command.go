package commands

import (
	"iter"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// flags are the properties that COMMAND reports, and from immediate on those that only the pipeline reads.
type flags uint32

const (
	write flags = 1 << iota
	readOnly
	denyOOM
	admin
	fast
	noAuth
	noMulti
	immediate // runs at once after MULTI
	opens     // starts a transaction
	commits   // runs a transaction
	watches   // leaves a watch on the node where it ran
	selects   // changes the database, for the leader too if it is in a transaction
	caches    // speaks of the tracking of the next command
	waits     // may take long or wait for the group, so the requests before it are confirmed first
	itemized  // its words are mostly items of one filter
	measured  // its cost depends on the keyspace
	bulky     // its record can be far larger than the request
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
	access  route.Access // follows from write and readOnly, unless it is given
	keys    keyRange
	summary string

	// run answers a request, unless it returns an error, which then is the answer.
	run func(s *Session, args [][]byte) error
	// runMany answers and counts request i and those after it that it can take along, and returns how many.
	runMany     func(s *Session, c *command, batch *resp.Batch, i int) int
	subcommands []*command

	// accessOf replaces access where that depends on the request. In a group such a request is routed alone.
	accessOf func(s *Session, args [][]byte) route.Access
	// followUp does this node's part, without a reply, of a request that has succeeded on the leader.
	followUp func(s *Session, args [][]byte)
	forecast forecaster // for a command that can make, delete or name another filter
	claim    claimer    // for a write whose record is not just one key and one layer
	cost     estimator  // for a command whose memory is not the usual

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

// access returns what a request needs if it is the session's next.
func (s *Session) access(c *command, args [][]byte) route.Access {
	if c.accessOf != nil {
		return c.accessOf(s, args)
	}
	return c.access
}

// maxCommands is more than the table has, subcommands included.
const maxCommands = 128

// A request's tag is 0 until it is resolved, and then one more than its command's index, or one of these.
const (
	placeholderTag = 254
	invalidTag     = 255
)

func (c *command) tag() uint8 { return uint8(c.index + 1) }

var (
	topCommands  []*command // in the table's order
	everyCommand []*command // with subcommands
	// byHash finds a name in any case without copying it, several times faster than a map.
	byHash [256][]*command
	// byTag finds the command of a request that has been resolved. It is nil at invalidTag.
	byTag [256]*command
)

// The table's handlers read the table, so it cannot be a variable's initial value.
func init() {
	byTag[placeholderTag] = &command{flags: fast, runMany: (*Session).markPlaceholder}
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
	byTag[c.tag()] = c
	if c.is(write) {
		c.access = route.Write
	} else if c.is(readOnly) {
		c.access = max(c.access, route.Read)
	}
	if c.is(admin) {
		c.flags |= waits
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

// commandAt returns the command of request i, which it resolves only once. It is nil if [resolve] has an error.
func commandAt(batch *resp.Batch, i int) *command {
	tag := batch.Tag(i)
	if *tag == 0 {
		*tag = resolveTag(batch.At(i))
	}
	return byTag[*tag]
}

func resolveTag(args [][]byte) uint8 {
	c, err := resolve(args)
	if err != nil {
		return invalidTag
	}
	return c.tag()
}

// requestsOf yields the command and the words of each request of a queue or a segment, all of which are valid.
func requestsOf(batch *resp.Batch) iter.Seq2[*command, [][]byte] {
	return func(yield func(*command, [][]byte) bool) {
		for i := range batch.Len() {
			if !yield(commandAt(batch, i), batch.At(i)) {
				return
			}
		}
	}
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
