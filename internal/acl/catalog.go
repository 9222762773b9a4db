// Package acl keeps a server's users: their passwords, and the commands and keys that each may use.
// Rules and files have Redis's syntax. A rule that cannot be enforced is refused.
package acl

import (
	"slices"
	"strings"
)

// A Category is a set of Redis's ACL categories, one bit for each.
type Category uint64

// To add a category, give it a constant here and a name in categoryNames, and put it on its commands' rows.
const (
	Keyspace Category = 1 << iota
	Read
	Write
	String
	Admin
	Fast
	Slow
	Blocking
	Dangerous
	Connection
	Transaction
	Scripting
	Bloom
	Mirror
)

// categoryNames are in the order of the bits.
var categoryNames = []string{"keyspace", "read", "write", "string", "admin", "fast", "slow", "blocking", "dangerous", "connection", "transaction", "scripting", "bloom", "mirror"}

// emptyCategories are those of Redis and its modules in which bloomd has no command. A rule for one is accepted, and has no effect.
var emptyCategories = []string{
	"set", "sortedset", "list", "hash", "array", "bitmap", "hyperloglog", "geo", "stream", "pubsub",
	"cuckoo", "cms", "topk", "tdigest", "json", "search", "timeseries",
}

// CategoryNames returns every name that a rule may have after its @, except all.
func CategoryNames() []string { return slices.Concat(categoryNames, emptyCategories) }

// ParseCategory takes a name in any case.
func ParseCategory(name string) (_ Category, known bool) {
	name = strings.ToLower(name)
	if i := slices.Index(categoryNames, name); i >= 0 {
		return 1 << i, true
	}
	return 0, slices.Contains(emptyCategories, name)
}

// Names returns the name of each category in the set.
func (c Category) Names() (names []string) {
	for i, name := range categoryNames {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// A Command is what the rules know of a command or a subcommand.
type Command struct {
	Name       string // in lower case; "client|list" for a subcommand
	Categories Category
}

// A Catalog lists a server's commands. [User.MayRun] takes an index into it.
type Catalog []Command

func (c Catalog) has(name string) bool {
	return slices.ContainsFunc(c, func(command Command) bool { return command.Name == name })
}

// covers reports whether name is target or one of its subcommands.
func covers(target, name string) bool {
	rest, ok := strings.CutPrefix(name, target)
	return ok && (rest == "" || rest[0] == '|')
}
