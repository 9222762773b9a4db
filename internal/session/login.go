package session

import (
	"log/slog"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const errWrongPassword = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")

// Account returns the account that the client has logged in to, or the default user's. Any goroutine may ask.
func (s *Session) Account() *acl.Account { return s.account.Load() }

// User returns the rules under which the running request was admitted.
func (s *Session) User() *acl.User { return s.user }

// logOut makes the client the default user, which it has yet to prove unless that needs no password.
func (s *Session) logOut() {
	s.become(s.Engine.Options.Users.Default())
	s.user = s.Account().User()
	s.authenticated = s.user.Open()
}

// LogIn makes the client a user, from its next request on, if the password is right. command is AUTH or HELLO, for ACL LOG.
func (s *Session) LogIn(command, name, password []byte) error {
	users := s.Engine.Options.Users
	if account := users.LogIn(name, password); account != nil {
		s.become(account)
		s.authenticated = true
		return nil
	}
	s.noteDenial(s.table.Lookup(command), acl.Denial{Reason: acl.ReasonAuth, Object: "AUTH", User: string(resp.Clip(name))})
	s.Engine.events.failedLogin.Log(func() []slog.Attr {
		user := "(unknown)" // the name may be a password in the wrong place
		if users.Find(string(name)) != nil {
			user = string(name)
		}
		return []slog.Attr{slog.String("user", user), slog.String("client", s.Addr())}
	})
	return errWrongPassword
}

func (s *Session) become(account *acl.Account) {
	if former := s.account.Swap(account); former != account && s.tracker != nil {
		s.tracker.Flushed() // it will not hear of what only the former user sees
	}
}

// DisconnectDeleted closes the connections of users that have been deleted. If by is among them, it gets its replies first.
func (e *Engine) DisconnectDeleted(by *Session) {
	for _, s := range e.Sessions() {
		switch {
		case !s.Account().Deleted():
		case s == by:
			s.Quit()
		default:
			s.Kill()
		}
	}
}
