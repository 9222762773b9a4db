package session

import (
	"cmp"
	"iter"
	"strings"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// MaxCommands is more than a table has, subcommands included.
const MaxCommands = 192

// A request's tag is 0 until it is resolved, and then one more than its command's index, or one of these.
const (
	placeholderTag = 254
	invalidTag     = 255
)

func (c *Command) tag() uint8 { return uint8(c.index + 1) }

// A Family is the commands of one of Redis's documentation groups.
type Family struct {
	Group    string
	Category acl.Category // of its commands
	Commands []*Command
}

// A Table finds commands by name. It never changes.
type Table struct {
	Top []*Command // in the order given
	All []*Command // with subcommands
	// byHash finds a name in any case without copying it, several times faster than a map.
	byHash [256][]*Command
	// byTag finds the command of a request that has been resolved. It is nil at invalidTag.
	byTag [256]*Command
}

// NewTable indexes commands, which then belong to it.
func NewTable(families []Family) *Table {
	t := new(Table)
	t.byTag[placeholderTag] = &Command{Flags: Fast | NoAuth, RunMany: (*Session).markPlaceholder}
	for _, family := range families {
		for _, c := range family.Commands {
			t.register(c, family.Group, family.Category)
			t.Top = append(t.Top, c)
			slot := &t.byHash[hashName([]byte(c.Name))]
			*slot = append(*slot, c)
		}
	}
	return t
}

func (t *Table) register(c *Command, group string, category acl.Category) {
	c.word, c.Group, c.index = c.Name[strings.IndexByte(c.Name, '|')+1:], group, len(t.All)
	c.upper, t.All = strings.ToUpper(c.word), append(t.All, c)
	t.byTag[c.tag()] = c
	if c.Is(Write) {
		c.Access = route.Write
	} else if c.Is(ReadOnly) {
		c.Access = max(c.Access, route.Read)
	}
	if c.Is(Admin) {
		c.Flags |= Waits
	}
	for _, sub := range c.Subcommands {
		t.register(sub, group, cmp.Or(c.Categories, category))
	}
	c.describeRights(category)
}

func hashName(name []byte) uint8 {
	const lower = 0x20
	return uint8(len(name))*67 + (name[0]|lower)*29 + (name[len(name)/2]|lower)*7 + (name[len(name)-1] | lower)
}

// Lookup returns the command of a name in any case, or nil.
func (t *Table) Lookup(name []byte) *Command {
	if len(name) == 0 {
		return nil
	}
	return find(t.byHash[hashName(name)], name)
}

// Subcommand returns the subcommand of a word in any case, or nil.
func (c *Command) Subcommand(word []byte) *Command { return find(c.Subcommands, word) }

func find(commands []*Command, word []byte) *Command {
	for _, c := range commands {
		if string(word) == c.upper || resp.Is(word, c.word) {
			return c
		}
	}
	return nil
}

// commandAt returns the command of request i, which it resolves only once. It is nil if [Table.Resolve] has an error.
func (t *Table) commandAt(batch *resp.Batch, i int) *Command {
	if c := t.byTag[*batch.Tag(i)]; c != nil {
		return c
	}
	return t.resolveAt(batch, i)
}

func (t *Table) resolveAt(batch *resp.Batch, i int) *Command {
	tag := batch.Tag(i)
	if *tag == invalidTag {
		return nil
	}
	*tag = invalidTag
	if c, err := t.Resolve(batch.At(i)); err == nil {
		*tag = c.tag()
	}
	return t.byTag[*tag]
}

// requestsOf yields the command and the words of each request of a queue or a segment, all of which are valid.
func (t *Table) requestsOf(batch *resp.Batch) iter.Seq2[*Command, [][]byte] {
	return func(yield func(*Command, [][]byte) bool) {
		for i := range batch.Len() {
			if !yield(t.commandAt(batch, i), batch.At(i)) {
				return
			}
		}
	}
}

// Resolve finds a request's command or subcommand, and checks its arity.
func (t *Table) Resolve(args [][]byte) (*Command, error) {
	c := t.Lookup(args[0])
	if c == nil {
		return nil, unknownCommand(args)
	}
	if c.Subcommands != nil && len(args) > 1 {
		sub := c.Subcommand(args[1])
		if sub == nil {
			return nil, resp.Errorf("unknown subcommand '%s'. Try %s HELP.", resp.Clip(args[1]), strings.ToUpper(c.Name))
		}
		c = sub
	}
	if !c.takes(len(args)) {
		return c, WrongArity(c.Name)
	}
	return c, nil
}
