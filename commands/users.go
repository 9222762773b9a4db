package commands

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"math"
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// What commands need of their keys, where that is not just to read or to write each.
var (
	anyAccess   = []acl.Access{acl.AnyAccess}
	mergeAccess = []acl.Access{acl.WriteAccess, acl.ReadAccess}
	moveAccess  = []acl.Access{acl.FullAccess, acl.WriteAccess}
)

func aclCommand() *session.Command {
	return &session.Command{Name: "acl", Arity: -2, Summary: "Manages this node's users.", Subcommands: []*session.Command{
		{Name: "acl|whoami", Arity: 2, Run: aclWhoAmI, Summary: "Returns the connection's user."},
		{Name: "acl|users", Arity: 2, Flags: admin, Run: aclUsers, Cost: costUsers, Summary: "Lists the users' names."},
		{Name: "acl|list", Arity: 2, Flags: admin, Run: aclList, Cost: costUsers, Summary: "Lists the users with their rules."},
		{Name: "acl|getuser", Syntax: "username", Arity: 3, Flags: admin, Run: aclGetUser, Cost: costUser, Summary: "Returns a user's rules."},
		{Name: "acl|setuser", Syntax: "username [rule [rule ...]]", Arity: -3, Flags: admin | secret, Run: aclSetUser, Summary: "Makes or changes a user, on this node."},
		{Name: "acl|deluser", Syntax: "username [username ...]", Arity: -3, Flags: admin, Run: aclDelUser, Summary: "Deletes users on this node, and closes their connections."},
		{Name: "acl|cat", Syntax: "[category]", Arity: -2, Run: aclCat, Summary: "Lists the categories, or the commands in one."},
		{Name: "acl|dryrun", Syntax: "username command [argument [argument ...]]", Arity: -4, Flags: admin | secret, Run: aclDryRun, Summary: "Says whether a user may run a request."},
		{Name: "acl|genpass", Syntax: "[bits]", Arity: -2, Run: aclGenPass, Summary: "Returns a random password."},
		{Name: "acl|load", Arity: 2, Flags: admin | noMulti, Run: aclLoad, Summary: "Replaces the users by those in the file."},
		{Name: "acl|save", Arity: 2, Flags: admin | noMulti, Run: aclSave, Summary: "Writes the users to the file."},
		{Name: "acl|log", Syntax: "[count-or-reset]", Arity: -2, Flags: admin, Run: aclLog, Cost: costDenials, Summary: "Returns or forgets the latest failed logins and denied requests."},
		help("acl"),
	}}
}

func texts(words [][]byte) []string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return texts
}

// ACL WHOAMI
func aclWhoAmI(s *session.Session, _ [][]byte) error {
	s.Reply.String(s.Account().User().Name())
	return nil
}

// ACL USERS
func aclUsers(s *session.Session, _ [][]byte) error { return listUsers(s, (*acl.User).Name) }

// ACL LIST
func aclList(s *session.Session, _ [][]byte) error { return listUsers(s, (*acl.User).String) }

func listUsers(s *session.Session, line func(*acl.User) string) error {
	users := s.Engine.Options.Users.List()
	s.Reply.Array(len(users))
	for _, user := range users {
		s.Reply.String(line(user))
	}
	return nil
}

// ACL GETUSER username
func aclGetUser(s *session.Session, args [][]byte) error {
	account := s.Engine.Options.Users.Find(string(args[2]))
	if account == nil {
		s.Reply.Null()
		return nil
	}
	user := account.User().Describe()
	s.Reply.Map(6)
	s.Reply.String("flags")
	s.Reply.StringSet(user.Flags)
	s.Reply.String("passwords")
	s.Reply.Strings(user.Hashes)
	s.Reply.Field("commands", user.Commands)
	s.Reply.Field("keys", user.Keys)
	s.Reply.Field("channels", user.Channels)
	s.Reply.String("selectors")
	s.Reply.Array(0)
	return nil
}

// ACL SETUSER username [rule [rule ...]]
func aclSetUser(s *session.Session, args [][]byte) error {
	err := s.Engine.Options.Users.Set(string(args[2]), texts(args[3:]))
	if refused, ok := errors.AsType[acl.RuleError](err); ok {
		return resp.Errorf("Error in ACL SETUSER %v", refused)
	} else if err == nil {
		s.LogUsersChanged("setuser", string(args[2]))
	}
	return okUnless(s, err)
}

// ACL DELUSER username [username ...]
func aclDelUser(s *session.Session, args [][]byte) error {
	names := texts(args[2:])
	deleted, err := s.Engine.Options.Users.Delete(names)
	if err != nil {
		return err
	} else if deleted > 0 {
		s.LogUsersChanged("deluser", names...)
		s.Engine.DisconnectDeleted(s)
	}
	s.Reply.Int(int64(deleted))
	return nil
}

// ACL LOAD
func aclLoad(s *session.Session, _ [][]byte) error {
	err := s.Engine.Options.Users.Load()
	if err == nil {
		s.LogUsersChanged("load", "all")
		s.Engine.DisconnectDeleted(s)
	}
	return okUnless(s, err)
}

// ACL SAVE
func aclSave(s *session.Session, _ [][]byte) error { return okUnless(s, s.Engine.Options.Users.Save()) }

// ACL CAT [category]
func aclCat(s *session.Session, args [][]byte) error {
	if err := checkOneOption(args); err != nil {
		return err
	} else if len(args) == 2 {
		s.Reply.Strings(acl.CategoryNames())
		return nil
	}
	category, known := acl.ParseCategory(string(resp.Clip(args[2])))
	if !known {
		return resp.Errorf("Unknown category '%s'", resp.Clip(args[2]))
	}
	var names []string
	for _, c := range s.Table().All {
		if c.Categories&category != 0 {
			names = append(names, c.Name)
		}
	}
	s.Reply.Strings(names)
	return nil
}

// ACL DRYRUN username command [argument [argument ...]]
func aclDryRun(s *session.Session, args [][]byte) error {
	account := s.Engine.Options.Users.Find(string(args[2]))
	c, err := s.Table().Resolve(args[3:])
	switch {
	case account == nil:
		return resp.Errorf("User '%s' not found", resp.Clip(args[2]))
	case c == nil:
		return resp.Errorf("Command '%s' not found", resp.Clip(args[3]))
	case err != nil:
		return err
	}
	if denial := c.Check(account.User(), args[3:]); denial != nil {
		s.Reply.String(denial.String())
	} else {
		s.Reply.OK()
	}
	return nil
}

// ACL GENPASS [bits]
func aclGenPass(s *session.Session, args [][]byte) error {
	bits, isNumber := optionalInt(args, 256)
	switch err := checkOneOption(args); {
	case err != nil:
		return err
	case !isNumber:
		return errNotInteger
	case bits < 1 || bits > 4096:
		return resp.Errorf("ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096")
	}
	random := make([]byte, (bits+7)/8)
	rand.Read(random)
	s.Reply.String(hex.EncodeToString(random)[:(bits+3)/4])
	return nil
}

// ACL LOG [count|RESET]
func aclLog(s *session.Session, args [][]byte) error {
	count, isNumber := optionalInt(args, 10)
	switch err := checkOneOption(args); {
	case err != nil:
		return err
	case !isNumber && resp.Is(args[2], "reset"):
		s.Engine.Denials.Reset()
		return okUnless(s, nil)
	case !isNumber:
		return errNotInteger
	}
	entries := s.Engine.Denials.Latest(int(min(max(count, 0), math.MaxInt32)))
	s.Reply.Array(len(entries))
	for _, entry := range entries {
		s.Reply.Map(10)
		s.Reply.IntField("count", entry.Count)
		s.Reply.Field("reason", string(entry.Reason))
		s.Reply.Field("context", entry.Context)
		s.Reply.Field("object", entry.Object)
		s.Reply.Field("username", entry.User)
		s.Reply.String("age-seconds")
		s.Reply.Float(float64(time.Since(entry.Updated).Milliseconds()) / 1000)
		s.Reply.Field("client-info", entry.Client)
		s.Reply.IntField("entry-id", entry.ID)
		s.Reply.IntField("timestamp-created", entry.Created.UnixMilli())
		s.Reply.IntField("timestamp-last-updated", entry.Updated.UnixMilli())
	}
	return nil
}

func costUsers(s *session.Session, _ [][]byte, cost session.Cost) session.Cost {
	return withUsers(cost, s.Engine.Options.Users.List()...)
}

func costUser(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	if account := s.Engine.Options.Users.Find(string(args[2])); account != nil {
		return withUsers(cost, account.User())
	}
	return cost
}

func withUsers(cost session.Cost, users ...*acl.User) session.Cost {
	size := 0
	for _, user := range users {
		size += len(user.String())*9/8 + wordReply // each hash is a word of its own in ACL GETUSER
	}
	return withText(cost, int64(size))
}

func costDenials(s *session.Session, _ [][]byte, cost session.Cost) session.Cost {
	for _, entry := range s.Engine.Denials.Latest(math.MaxInt) {
		cost.Reply += int64(session.UsualReply + len(entry.Object) + len(entry.User) + len(entry.Client))
	}
	return cost
}
