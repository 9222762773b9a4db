package commands

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	defaultUser = "default"

	errWrongPassword = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")
	errNoPassword    = resp.Error("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	errHelloNoAuth   = resp.Error("NOAUTH HELLO must be called with the client already authenticated, or as HELLO <proto> AUTH <user> <pass>")
)

func (s *Session) needsNoPassword() bool { return s.client.Trusted || s.engine.options.Password == "" }

func (s *Session) logIn(user, password []byte) error {
	given := sha256.Sum256(password)
	right := subtle.ConstantTimeCompare(given[:], s.engine.password[:]) == 1 || s.engine.options.Password == ""
	if !right || string(user) != defaultUser {
		return errWrongPassword
	}
	s.authenticated = true
	return nil
}

// AUTH [username] password
func (s *Session) auth(args [][]byte) error {
	switch {
	case len(args) > 3:
		return errSyntax
	case len(args) == 3:
		return s.okUnless(s.logIn(args[1], args[2]))
	case s.engine.options.Password == "":
		return errNoPassword
	}
	return s.okUnless(s.logIn([]byte(defaultUser), args[1]))
}

type helloOptions struct {
	protocol    int64
	credentials [][]byte
	name        []byte
}

func parseHello(protocol int, args [][]byte) (options helloOptions, err error) {
	options.protocol = int64(protocol)
	if len(args) == 0 {
		return options, nil
	}
	var ok bool
	if options.protocol, ok = resp.ParseInt(args[0]); !ok {
		return options, errorf("Protocol version is not an integer or out of range")
	}
	if options.protocol != 2 && options.protocol != 3 {
		return options, resp.Error("NOPROTO unsupported protocol version")
	}
	for args = args[1:]; len(args) > 0; {
		switch {
		case is(args[0], "auth") && len(args) >= 3:
			options.credentials, args = args[1:3], args[3:]
		case is(args[0], "setname") && len(args) >= 2:
			options.name, args = args[1], args[2:]
		default:
			// Redis quotes the word, which may be a misplaced password.
			return options, errorf("Syntax error in HELLO option")
		}
	}
	return options, checkLabel("Client names", options.name)
}

// HELLO [protover [AUTH username password] [SETNAME name]]
func (s *Session) hello(args [][]byte) error {
	options, err := parseHello(s.Protocol(), args[1:])
	if err == nil && options.credentials != nil {
		err = s.logIn(options.credentials[0], options.credentials[1])
	}
	switch {
	case err != nil:
		return err
	case !s.authenticated:
		return errHelloNoAuth
	case options.protocol == 2 && s.tracker != nil:
		return errors.New("RESP2 has no invalidation messages: send CLIENT TRACKING OFF first")
	case options.name != nil:
		s.setLabel(&s.shown.name, options.name)
	}
	s.reply.RESP3 = options.protocol == 3

	mode, role := s.engine.standing()
	s.reply.Map(7)
	s.field("server", "bloomd")
	s.field("version", redisVersion)
	s.reply.String("proto")
	s.reply.Int(options.protocol)
	s.reply.String("id")
	s.reply.Int(s.id)
	s.field("mode", mode)
	s.field("role", role)
	s.reply.String("modules")
	return s.moduleList(nil)
}

// field writes a pair of a map.
func (s *Session) field(name, value string) {
	s.reply.String(name)
	s.reply.String(value)
}

// PING [message]
func (s *Session) ping(args [][]byte) error {
	switch len(args) {
	case 1:
		s.reply.Status("PONG")
	case 2:
		s.reply.Bulk(args[1])
	default:
		return wrongArity("ping")
	}
	return nil
}

// ECHO message
func (s *Session) echo(args [][]byte) error {
	s.reply.Bulk(args[1])
	return nil
}

func parseSelect(args [][]byte) (int, error) {
	db, ok := resp.ParseInt(args[1])
	if !ok {
		return 0, errNotInteger
	}
	if db < 0 || db >= keyspace.Databases {
		return 0, errors.New("DB index is out of range")
	}
	return int(db), nil
}

// SELECT index
func (s *Session) selectDB(args [][]byte) error {
	db, err := parseSelect(args)
	if err == nil {
		s.keys.Select(db)
	}
	return s.okUnless(err)
}

// followSelect is SELECT without a reply.
func (s *Session) followSelect(args [][]byte) {
	if db, err := parseSelect(args); err == nil {
		s.keys.Select(db)
	}
}

// RESET
func (s *Session) reset([][]byte) error {
	s.endTransaction()
	s.stopTracking()
	s.keys.Select(0)
	s.setLabel(&s.shown.name, nil)
	s.reply.RESP3, s.authenticated = false, s.needsNoPassword()
	s.reply.Status("RESET")
	return nil
}

// QUIT
func (s *Session) quit([][]byte) error {
	s.quitting = true
	return s.okUnless(nil)
}
