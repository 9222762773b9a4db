package commands

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

const (
	errNoPassword  = resp.Error("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	errHelloNoAuth = resp.Error("NOAUTH HELLO must be called with the client already authenticated, or as HELLO <proto> AUTH <user> <pass>")
)

// AUTH [username] password
func auth(s *session.Session, args [][]byte) error {
	switch {
	case len(args) > 3:
		return errSyntax
	case len(args) == 3:
		return okUnless(s, s.LogIn(args[0], args[1], args[2]))
	case s.Engine.Options.Users.Default().User().Open():
		return errNoPassword
	}
	return okUnless(s, s.LogIn(args[0], []byte(acl.DefaultName), args[1]))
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
		return options, resp.Errorf("Protocol version is not an integer or out of range")
	}
	if options.protocol != 2 && options.protocol != 3 {
		return options, resp.Error("NOPROTO unsupported protocol version")
	}
	for args = args[1:]; len(args) > 0; {
		switch {
		case resp.Is(args[0], "auth") && len(args) >= 3:
			options.credentials, args = args[1:3], args[3:]
		case resp.Is(args[0], "setname") && len(args) >= 2:
			options.name, args = args[1], args[2:]
		default:
			// Redis quotes the word, which may be a misplaced password.
			return options, resp.Errorf("Syntax error in HELLO option")
		}
	}
	return options, checkLabel("Client names", options.name)
}

// HELLO [protover [AUTH username password] [SETNAME name]]
func hello(s *session.Session, args [][]byte) error {
	options, err := parseHello(s.Protocol(), args[1:])
	if err == nil && options.credentials != nil {
		err = s.LogIn(args[0], options.credentials[0], options.credentials[1])
	}
	switch {
	case err != nil:
		return err
	case !s.Authenticated():
		return errHelloNoAuth
	case options.protocol == 2 && s.Tracking().On:
		return errors.New("RESP2 has no invalidation messages: send CLIENT TRACKING OFF first")
	case options.name != nil:
		s.SetLabel(session.ClientName, string(options.name))
	}
	s.Reply.RESP3 = options.protocol == 3

	mode, role := modeAndRole(s.Engine)
	s.Reply.Map(8)
	s.Reply.Field("server", "redis") // redis-py caches for no other
	s.Reply.Field("version", redisVersion)
	s.Reply.IntField("proto", options.protocol)
	s.Reply.IntField("id", s.ID)
	s.Reply.Field("mode", mode)
	s.Reply.Field("role", role)
	s.Reply.String("modules")
	err = moduleList(s, nil)
	s.Reply.Field("bloomd_version", s.Engine.Options.Version)
	return err
}

// PING [message]
func ping(s *session.Session, args [][]byte) error {
	switch len(args) {
	case 1:
		s.Reply.Status("PONG")
	case 2:
		s.Reply.Bulk(args[1])
	default:
		return session.WrongArity("ping")
	}
	return nil
}

// ECHO message
func echo(s *session.Session, args [][]byte) error {
	s.Reply.Bulk(args[1])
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
func selectDB(s *session.Session, args [][]byte) error {
	db, err := parseSelect(args)
	if err == nil {
		s.Keys.Select(db)
	}
	return okUnless(s, err)
}

// followSelect is SELECT without a reply.
func followSelect(s *session.Session, args [][]byte) {
	if db, err := parseSelect(args); err == nil {
		s.Keys.Select(db)
	}
}

// RESET
func reset(s *session.Session, _ [][]byte) error {
	s.Reset()
	s.Reply.Status("RESET")
	return nil
}

// QUIT
func quit(s *session.Session, _ [][]byte) error {
	s.Quit()
	return okUnless(s, nil)
}
