package session

import (
	"strings"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// Flags are the properties that COMMAND reports, and from Immediate on those that only the pipeline reads.
type Flags uint32

// The flags of a command.
const (
	Write Flags = 1 << iota
	ReadOnly
	DenyOOM
	Admin
	Fast
	NoAuth
	NoMulti
	Immediate  // is not queued after MULTI, but runs at once
	Opens      // starts a transaction
	Commits    // runs a transaction
	Watches    // leaves a watch on the node where it ran
	Selects    // changes the database. If it can be queued, the leader runs it too, and its FollowUp makes the change
	Caches     // decides whether the next command's reads are tracked
	Waits      // may take long or wait for the group, so the requests before it are confirmed first
	Itemized   // its words are mostly items of one filter
	Measured   // its cost depends on the keyspace
	Secret     // its arguments may hold a password, so neither the slow log nor a monitor shows them
	Scripted   // runs a script, which may read or write as far as Access allows
	Scriptable // a script may call it. Write and ReadOnly imply this
)

// A KeyRange says which words of a request are keys. A negative Last counts from the end.
type KeyRange struct {
	First, Last int
	Count       int // if not 0, the index of the word that says how many keys follow it
}

// A Handler answers a request, unless it returns an error, which then is the answer.
type Handler func(s *Session, args [][]byte) error

// A Command is a row of the table. It has one of Run, RunMany and Subcommands, or Run beside Subcommands.
type Command struct {
	Name    string // in lower case; "client|list" for a subcommand
	Syntax  string // of what follows the name, as in the reference
	Arity   int    // words, the name included; if negative, at least as many
	Flags   Flags
	Access  route.Access // follows from Write and ReadOnly, unless it is given
	Keys    KeyRange
	Summary string

	// Categories replace the family's or the parent's. NewTable adds those that follow from the flags.
	Categories acl.Category
	// Needs says what a user must be granted for each key, with the last for all the rest. It follows from Write, unless it is given.
	Needs []acl.Access
	// NeedsAll is for a command that reaches keys that it does not name.
	NeedsAll acl.Access

	Run Handler
	// RunMany answers and counts request i and the following ones that can run with it, and returns their number.
	RunMany     func(s *Session, c *Command, batch *resp.Batch, i int) int
	Subcommands []*Command

	// AccessOf replaces Access where that depends on the request. In a group such a request is routed alone.
	AccessOf func(s *Session, args [][]byte) route.Access
	// FollowUp does this node's part, without a reply, of a request that has succeeded on the leader.
	FollowUp func(s *Session, args [][]byte)
	Cost     Estimator // for a command whose memory is not the usual

	Group string // its family's, which NewTable fills in

	word  string // the last part of Name
	upper string // word as most clients send it, which compares faster
	index int    // in the table
}

// Is reports whether the command has any of some flags.
func (c *Command) Is(flags Flags) bool { return c.Flags&flags != 0 }

func (c *Command) takes(words int) bool { return words == c.Arity || c.Arity < 0 && words >= -c.Arity }

// KeysOf returns the keys of a request that the command takes.
func (c *Command) KeysOf(args [][]byte) [][]byte {
	if at := c.Keys.Count; at > 0 {
		if n, _ := resp.ParseInt(args[at]); n > 0 && n < int64(len(args)-at) {
			return args[at+1:][:n]
		}
	}
	if c.Keys.First == 0 {
		return nil
	}
	last := c.Keys.Last
	if last < 0 {
		last += len(args)
	}
	return args[c.Keys.First : last+1]
}

// access returns what a request needs if it is the session's next.
func (s *Session) access(c *Command, args [][]byte) route.Access {
	if c.AccessOf != nil {
		return c.AccessOf(s, args)
	}
	return c.Access
}

// Title returns the name as a user types it.
func (c *Command) Title() string { return strings.ToUpper(strings.ReplaceAll(c.Name, "|", " ")) }

// Usage returns the name with the syntax.
func (c *Command) Usage() string { return strings.TrimSpace(c.Title() + " " + c.Syntax) }
