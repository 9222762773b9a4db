package commands

import (
	"errors"
	"math"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/session"
)

func slowlogCommand() *session.Command {
	return &session.Command{Name: "slowlog", Arity: -2, Summary: "Reports on slow commands.", Subcommands: []*session.Command{
		{Name: "slowlog|get", Syntax: "[count]", Arity: -2, Flags: admin, NeedsAll: acl.ReadAccess, Run: slowlogGet, Cost: costSlowlog, Summary: "Returns the latest slow commands: 10, or all for -1."},
		{Name: "slowlog|len", Arity: 2, Flags: admin, Run: slowlogLen, Summary: "Counts the slow log's entries."},
		{Name: "slowlog|reset", Arity: 2, Flags: admin, Run: slowlogReset, Summary: "Empties the slow log."},
		help("slowlog"),
	}}
}

// askedEntries returns those that SLOWLOG GET asks for, and their size.
func askedEntries(s *session.Session, args [][]byte) (entries []*session.SlowEntry, size int64, err error) {
	count, ok := optionalInt(args, 10)
	switch err := checkOneOption(args); {
	case err != nil:
		return nil, 0, err
	case !ok || count < -1:
		return nil, 0, errors.New("count should be greater than or equal to -1")
	case count == -1 || count > math.MaxInt32:
		count = math.MaxInt32
	}
	entries = s.Engine.SlowLog.Latest(int(count))
	for _, entry := range entries {
		size += entry.Size()
	}
	return entries, size, nil
}

func costSlowlog(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	_, size, _ := askedEntries(s, args)
	cost.Reply += size
	return cost
}

// SLOWLOG GET [count]
func slowlogGet(s *session.Session, args [][]byte) error {
	entries, size, err := askedEntries(s, args)
	if err != nil {
		return err
	} else if !s.AffordReply(size) {
		return session.ErrNoRoom
	}
	s.Reply.Array(len(entries))
	for _, entry := range entries {
		s.Reply.Array(6)
		s.Reply.Int(entry.ID)
		s.Reply.Int(entry.At.Unix())
		s.Reply.Int(entry.Took.Microseconds())
		s.Reply.Strings(entry.Words)
		s.Reply.String(entry.Addr)
		s.Reply.String(entry.Name)
	}
	return nil
}

// SLOWLOG LEN
func slowlogLen(s *session.Session, _ [][]byte) error {
	s.Reply.Int(int64(s.Engine.SlowLog.Len()))
	return nil
}

// SLOWLOG RESET
func slowlogReset(s *session.Session, _ [][]byte) error {
	s.Engine.SlowLog.Reset()
	return okUnless(s, nil)
}
