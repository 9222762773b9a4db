package commands

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
)

// maxLabel bounds a connection's name and those of its library.
const maxLabel = 1024

// clientState is what other connections can see of a session, as of its last batch.
type clientState struct {
	name, library, libraryVersion string

	active   time.Duration // by the engine's clock
	last     *command
	commands uint64
	db       int
	protocol int
	inMulti  bool
	queued   int
	tracking bool
}

func (c *clientState) labelsSize() int64 {
	return int64(len(c.name) + len(c.library) + len(c.libraryVersion))
}

func (s *Session) state() clientState {
	s.stripe.mu.Lock()
	defer s.stripe.mu.Unlock()
	return s.shown
}

// checkLabel keeps out what would break the lines of CLIENT LIST.
func checkLabel(what string, label []byte) error {
	if slices.ContainsFunc(label, func(char byte) bool { return char < '!' || char > '~' }) {
		return errorf("%s cannot contain spaces, newlines or special characters.", what)
	}
	if len(label) > maxLabel {
		return errorf("%s cannot be longer than %d bytes.", what, maxLabel)
	}
	return nil
}

func (s *Session) setLabel(field *string, label []byte) {
	s.stripe.mu.Lock()
	defer s.stripe.mu.Unlock()
	*field = string(label)
}

func (s *Session) setCheckedLabel(what string, field *string, label []byte) error {
	err := checkLabel(what, label)
	if err == nil {
		s.setLabel(field, label)
	}
	return s.okUnless(err)
}

// CLIENT ID
func (s *Session) clientID([][]byte) error {
	s.reply.Int(s.id)
	return nil
}

// CLIENT GETNAME
func (s *Session) clientGetName([][]byte) error {
	if name := s.state().name; name != "" {
		s.reply.String(name)
	} else {
		s.reply.Null()
	}
	return nil
}

// CLIENT SETNAME name
func (s *Session) clientSetName(args [][]byte) error {
	return s.setCheckedLabel("Client names", &s.shown.name, args[2])
}

// CLIENT SETINFO LIB-NAME|LIB-VER value
func (s *Session) clientSetInfo(args [][]byte) error {
	switch {
	case is(args[2], "lib-name"):
		return s.setCheckedLabel(string(args[2]), &s.shown.library, args[3])
	case is(args[2], "lib-ver"):
		return s.setCheckedLabel(string(args[2]), &s.shown.libraryVersion, args[3])
	}
	return errorf("Unrecognized option '%s'", clip(args[2]))
}

// CLIENT INFO
func (s *Session) clientInfo(args [][]byte) error { return s.describeClients(args, []*Session{s}) }

// CLIENT LIST [TYPE type] [ID id [id ...]]
func (s *Session) clientList(args [][]byte) error {
	keep := func(*Session) bool { return true }
	switch options := args[2:]; {
	case len(options) == 0:
	case len(options) == 2 && is(options[0], "type"):
		var err error
		if keep, err = parseClientFilter(options[0], options[1]); err != nil {
			return err
		}
	case len(options) >= 2 && is(options[0], "id"):
		ids := map[int64]bool{}
		for _, text := range options[1:] {
			id, ok := resp.ParseInt(text)
			if !ok {
				return errorf("Invalid client ID")
			}
			ids[id] = true
		}
		keep = func(other *Session) bool { return ids[other.id] }
	default:
		return errSyntax
	}
	return s.describeClients(args, slices.DeleteFunc(s.engine.listSessions(), func(other *Session) bool { return !keep(other) }))
}

func (s *Session) describeClients(args [][]byte, sessions []*Session) error {
	s.work.tally.last, _ = resolve(args)
	s.publish()
	var lines strings.Builder
	now := s.engine.uptime()
	for _, other := range sessions {
		state := other.state()
		flags, queued, last := "", -1, "NULL"
		if state.inMulti {
			flags, queued = "x", state.queued
		}
		if state.tracking {
			flags += "t"
		}
		if flags == "" {
			flags = "N"
		}
		if state.last != nil {
			last = state.last.name
		}
		fmt.Fprintf(&lines, "id=%d addr=%s laddr=%s name=%s age=%d idle=%d flags=%s db=%d sub=0 psub=0 ssub=0 multi=%d cmd=%s user=%s resp=%d lib-name=%s lib-ver=%s tot-cmds=%d\n",
			other.id, other.address(other.client.Addr), other.address(other.client.LocalAddr), state.name,
			(now-other.connected)/time.Second, (now-state.active)/time.Second, flags, state.db, queued, last,
			defaultUser, max(state.protocol, 2), state.library, state.libraryVersion, state.commands)
	}
	s.reply.Text(lines.String())
	return nil
}

// address writes an end of the connection as Redis does, which for a Unix socket is its path.
func (s *Session) address(end net.Addr) string {
	if local, ok := s.client.LocalAddr.(*net.UnixAddr); ok {
		return strings.Join(strings.Fields(local.Name), "_") + ":0"
	}
	return end.String()
}

func parseClientFilter(option, value []byte) (func(*Session) bool, error) {
	n, isNumber := resp.ParseInt(value)
	switch {
	case is(option, "id") && (!isNumber || n < 1):
		return nil, errors.New("client-id should be greater than 0")
	case is(option, "id"):
		return func(s *Session) bool { return s.id == n }, nil
	case is(option, "maxage") && !isNumber:
		return nil, errors.New("maxage is not an integer or out of range")
	case is(option, "maxage") && n < 1:
		return nil, errors.New("maxage should be greater than 0")
	case is(option, "maxage"):
		return func(s *Session) bool { return int64((s.engine.uptime()-s.connected)/time.Second) >= n }, nil
	case is(option, "addr"):
		return func(s *Session) bool { return s.address(s.client.Addr) == string(value) }, nil
	case is(option, "laddr"):
		return func(s *Session) bool { return s.address(s.client.LocalAddr) == string(value) }, nil
	case is(option, "user") && string(value) != defaultUser:
		return nil, errorf("No such user '%s'", clip(value))
	case is(option, "user"), is(option, "type") && is(value, "normal"):
		return func(*Session) bool { return true }, nil
	case !is(option, "type"):
		return nil, errSyntax
	case is(value, "master"), is(value, "slave"), is(value, "replica"), is(value, "pubsub"):
		return func(*Session) bool { return false }, nil
	}
	return nil, errorf("Unknown client type '%s'", clip(value))
}

// CLIENT KILL ip:port
// CLIENT KILL [ID id] [ADDR ip:port] [LADDR ip:port] [TYPE type] [USER username] [MAXAGE seconds] [SKIPME yes-or-no]
func (s *Session) clientKill(args [][]byte) error {
	options, skipMe, oldForm := args[2:], true, len(args) == 3
	if oldForm {
		options, skipMe = [][]byte{[]byte("addr"), args[2]}, false
	}
	if len(options)%2 != 0 {
		return errSyntax
	}
	victims := s.engine.listSessions()
	for option, value := range pairs(options) {
		if is(option, "skipme") && (is(value, "yes") || is(value, "no")) {
			skipMe = is(value, "yes")
			continue
		}
		matches, err := parseClientFilter(option, value)
		if err != nil {
			return err
		}
		victims = slices.DeleteFunc(victims, func(other *Session) bool { return !matches(other) })
	}

	var killed int64
	for _, other := range victims {
		switch {
		case other != s:
			other.kill()
		case skipMe:
			continue
		default:
			s.quitting = true
		}
		killed++
	}
	if !oldForm {
		s.reply.Int(killed)
		return nil
	}
	if killed == 0 {
		return errorf("No such client")
	}
	return s.okUnless(nil)
}
