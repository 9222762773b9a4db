package session

import (
	"fmt"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// describeRights fills in what the rules need to know of a command beyond its row. inherited is its family's or its parent's.
func (c *Command) describeRights(inherited acl.Category) {
	if c.Categories == 0 {
		c.Categories = inherited
	}
	for flag, category := range map[Flags]acl.Category{Write: acl.Write, ReadOnly: acl.Read, Admin: acl.Admin | acl.Dangerous, Fast: acl.Fast} {
		if c.Is(flag) {
			c.Categories |= category
		}
	}
	if !c.Is(Fast) {
		c.Categories |= acl.Slow
	}
	if c.Needs == nil && c.Is(Write) {
		c.Needs = []acl.Access{acl.WriteAccess}
	} else if c.Needs == nil {
		c.Needs = []acl.Access{acl.ReadAccess}
	}
}

// Catalog returns the commands for which there can be rules.
func (t *Table) Catalog() (catalog acl.Catalog) {
	for _, c := range t.All {
		catalog = append(catalog, acl.Command{Name: c.Name, Categories: c.Categories})
	}
	return catalog
}

// Check returns why a user may not run a request that the command takes, or nil. Its Context is left empty.
func (c *Command) Check(user *acl.User, args [][]byte) *acl.Denial {
	switch {
	case c.Is(NoAuth):
		return nil
	case !user.MayRun(c.index):
		return &acl.Denial{Reason: acl.ReasonCommand, Object: c.Name, User: user.Name()}
	case c.NeedsAll != acl.AnyAccess && !user.MayAccessAll(c.NeedsAll):
		return &acl.Denial{Reason: acl.ReasonKey, Object: "*", User: user.Name()}
	}
	for i, key := range c.KeysOf(args) {
		if !user.MayAccess(key, c.Needs[min(i, len(c.Needs)-1)]) {
			return &acl.Denial{Reason: acl.ReasonKey, Object: string(resp.Clip(key)), User: user.Name()}
		}
	}
	return nil
}

// permits is like authorize, but adds nothing to ACL LOG.
func (s *Session) permits(c *Command, args [][]byte) bool {
	return s.user.Unrestricted() || c.Check(s.user, args) == nil
}

// authorize returns why the session's user may not run a request. That also covers the requests
// that join it in a run, since they have its command and its key.
func (s *Session) authorize(c *Command, args [][]byte) error {
	if denial := c.Check(s.user, args); denial != nil {
		return s.deny(c, *denial)
	} else if t := s.transaction; t != nil && c.Is(Commits) && t.admittedAs != s.user {
		return s.authorizeQueue(&t.queue)
	}
	return nil
}

// authorizeQueue checks a transaction that was queued under other rules, or on another node.
func (s *Session) authorizeQueue(queue *resp.Batch) error {
	for c, args := range s.table.requestsOf(queue) {
		if denial := c.Check(s.user, args); denial != nil {
			return s.deny(c, *denial)
		}
	}
	return nil
}

func (s *Session) deny(c *Command, denial acl.Denial) error {
	s.noteDenial(c, denial)
	switch {
	case denial.Reason == acl.ReasonCommand:
		return resp.Error("NOPERM " + denial.String())
	case c.NeedsAll != acl.AnyAccess:
		return resp.Error(fmt.Sprintf("NOPERM User %s may not run '%s', which needs permissions for all keys", denial.User, c.Name))
	}
	return resp.Error("NOPERM No permissions to access a key")
}

// noteDenial adds to ACL LOG.
func (s *Session) noteDenial(c *Command, denial acl.Denial) {
	if denial.Context = "toplevel"; s.scripted {
		denial.Context = "lua"
	} else if s.transaction != nil {
		denial.Context = "multi"
	}
	state := s.State()
	state.Last = c
	s.Engine.Denials.Add(denial, s.Describe(state))
}
