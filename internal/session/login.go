package session

import (
	"crypto/sha256"
	"crypto/subtle"

	"github.com/bloomd-io/bloomd/internal/resp"
)

// DefaultUser is the user of a client that names none.
const DefaultUser = "default"

const errWrongPassword = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")

func (s *Session) needsNoPassword() bool { return s.Client.Trusted || s.Engine.Options.Password == "" }

// LogIn lets the client run commands if its password is right.
func (s *Session) LogIn(user, password []byte) error {
	given := sha256.Sum256(password)
	right := subtle.ConstantTimeCompare(given[:], s.Engine.password[:]) == 1 || s.Engine.Options.Password == ""
	if !right || string(user) != DefaultUser {
		return errWrongPassword
	}
	s.authenticated = true
	return nil
}
