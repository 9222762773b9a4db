package commands

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// maxLabel bounds a connection's name and those of its library.
const maxLabel = 1024

// checkLabel keeps out what would break the lines of CLIENT LIST.
func checkLabel(what string, label []byte) error {
	if slices.ContainsFunc(label, func(char byte) bool { return char < '!' || char > '~' }) {
		return resp.Errorf("%s cannot contain spaces, newlines or special characters.", what)
	}
	if len(label) > maxLabel {
		return resp.Errorf("%s cannot be longer than %d bytes.", what, maxLabel)
	}
	return nil
}

func setLabel(s *session.Session, what string, which session.Label, text []byte) error {
	err := checkLabel(what, text)
	if err == nil {
		s.SetLabel(which, string(text))
	}
	return okUnless(s, err)
}

// CLIENT ID
func clientID(s *session.Session, _ [][]byte) error {
	s.Reply.Int(s.ID)
	return nil
}

// CLIENT GETNAME
func clientGetName(s *session.Session, _ [][]byte) error {
	if name := s.State().Labels[session.ClientName]; name != "" {
		s.Reply.String(name)
	} else {
		s.Reply.Null()
	}
	return nil
}

// CLIENT SETNAME name
func clientSetName(s *session.Session, args [][]byte) error {
	return setLabel(s, "Client names", session.ClientName, args[2])
}

// CLIENT SETINFO LIB-NAME|LIB-VER value
func clientSetInfo(s *session.Session, args [][]byte) error {
	switch {
	case resp.Is(args[2], "lib-name"):
		return setLabel(s, string(args[2]), session.LibraryName, args[3])
	case resp.Is(args[2], "lib-ver"):
		return setLabel(s, string(args[2]), session.LibraryVersion, args[3])
	}
	return resp.Errorf("Unrecognized option '%s'", resp.Clip(args[2]))
}

// CLIENT INFO
func clientInfo(s *session.Session, args [][]byte) error {
	return describeClients(s, args, []*session.Session{s})
}

// CLIENT LIST [TYPE type] [ID id [id ...]]
func clientList(s *session.Session, args [][]byte) error {
	keep := func(*session.Session) bool { return true }
	switch options := args[2:]; {
	case len(options) == 0:
	case len(options) == 2 && resp.Is(options[0], "type"):
		var err error
		if keep, err = parseClientFilter(s.Engine, options[0], options[1]); err != nil {
			return err
		}
	case len(options) >= 2 && resp.Is(options[0], "id"):
		ids := map[int64]bool{}
		for _, text := range options[1:] {
			id, ok := resp.ParseInt(text)
			if !ok {
				return resp.Errorf("Invalid client ID")
			}
			ids[id] = true
		}
		keep = func(other *session.Session) bool { return ids[other.ID] }
	default:
		return errSyntax
	}
	return describeClients(s, args, slices.DeleteFunc(s.Engine.Sessions(), func(other *session.Session) bool { return !keep(other) }))
}

func describeClients(s *session.Session, args [][]byte, sessions []*session.Session) error {
	s.Show(args)
	var lines strings.Builder
	for _, other := range sessions {
		lines.WriteString(other.Describe(other.State()) + "\n")
	}
	s.Reply.Text(lines.String())
	return nil
}

func parseClientFilter(e *session.Engine, option, value []byte) (func(*session.Session) bool, error) {
	n, isNumber := resp.ParseInt(value)
	switch {
	case resp.Is(option, "id") && (!isNumber || n < 1):
		return nil, errors.New("client-id should be greater than 0")
	case resp.Is(option, "id"):
		return func(s *session.Session) bool { return s.ID == n }, nil
	case resp.Is(option, "maxage") && !isNumber:
		return nil, errors.New("maxage is not an integer or out of range")
	case resp.Is(option, "maxage") && n < 1:
		return nil, errors.New("maxage should be greater than 0")
	case resp.Is(option, "maxage"):
		return func(s *session.Session) bool { return int64((s.Engine.Uptime()-s.Connected)/time.Second) >= n }, nil
	case resp.Is(option, "addr"):
		return func(s *session.Session) bool { return s.Addr() == string(value) }, nil
	case resp.Is(option, "laddr"):
		return func(s *session.Session) bool { return s.LocalAddr() == string(value) }, nil
	case resp.Is(option, "user"):
		account := e.Options.Users.Find(string(value))
		if account == nil {
			return nil, resp.Errorf("No such user '%s'", resp.Clip(value))
		}
		return func(s *session.Session) bool { return s.Account() == account }, nil
	case resp.Is(option, "type") && resp.Is(value, "normal"):
		return func(*session.Session) bool { return true }, nil
	case !resp.Is(option, "type"):
		return nil, errSyntax
	case resp.Is(value, "master"), resp.Is(value, "slave"), resp.Is(value, "replica"), resp.Is(value, "pubsub"):
		return func(*session.Session) bool { return false }, nil
	}
	return nil, resp.Errorf("Unknown client type '%s'", resp.Clip(value))
}

// CLIENT KILL ip:port
// CLIENT KILL [ID id] [ADDR ip:port] [LADDR ip:port] [TYPE type] [USER username] [MAXAGE seconds] [SKIPME yes-or-no]
func clientKill(s *session.Session, args [][]byte) error {
	options, skipMe, oldForm := args[2:], true, len(args) == 3
	if oldForm {
		options, skipMe = [][]byte{[]byte("addr"), args[2]}, false
	}
	if len(options)%2 != 0 {
		return errSyntax
	}
	victims := s.Engine.Sessions()
	for option, value := range pairs(options) {
		if resp.Is(option, "skipme") && (resp.Is(value, "yes") || resp.Is(value, "no")) {
			skipMe = resp.Is(value, "yes")
			continue
		}
		matches, err := parseClientFilter(s.Engine, option, value)
		if err != nil {
			return err
		}
		victims = slices.DeleteFunc(victims, func(other *session.Session) bool { return !matches(other) })
	}

	var killed int64
	for _, other := range victims {
		switch {
		case other != s:
			other.Kill()
		case skipMe:
			continue
		default:
			s.Quit()
		}
		killed++
	}
	if !oldForm {
		s.Reply.Int(killed)
		return nil
	}
	if killed == 0 {
		return resp.Errorf("No such client")
	}
	return okUnless(s, nil)
}
