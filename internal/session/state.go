package session

import (
	"cmp"
	"fmt"
	"net"
	"strings"
	"time"
)

// A Label is a text by which a client describes itself.
type Label int

// The labels of a connection.
const (
	ClientName Label = iota
	LibraryName
	LibraryVersion
)

// State is what other connections can see of a session, as of its last batch.
type State struct {
	Labels [LibraryVersion + 1]string

	Active     time.Duration // by the engine's clock
	Last       *Command
	Commands   uint64
	DB         int
	Protocol   int
	InMulti    bool
	Queued     int
	Tracking   bool
	Monitoring bool
}

// LabelsSize returns the bytes in the labels.
func (s *State) LabelsSize() int64 {
	return int64(len(s.Labels[ClientName]) + len(s.Labels[LibraryName]) + len(s.Labels[LibraryVersion]))
}

// State may be called from any goroutine.
func (s *Session) State() State {
	s.stripe.mu.Lock()
	defer s.stripe.mu.Unlock()
	return s.shown
}

// SetLabel changes a label at once.
func (s *Session) SetLabel(which Label, text string) {
	s.stripe.mu.Lock()
	defer s.stripe.mu.Unlock()
	s.shown.Labels[which] = text
}

// Show brings the session's state up to date, with the running request as its last.
func (s *Session) Show(args [][]byte) {
	s.work.tally.last, _ = s.table.Resolve(args)
	s.publish()
}

// Addr returns the client's end of the connection.
func (s *Session) Addr() string {
	if s.forwarded {
		return s.addr
	}
	return s.address(s.Client.Addr)
}

// LocalAddr returns the server's end.
func (s *Session) LocalAddr() string { return s.address(s.Client.LocalAddr) }

// address writes an end of the connection as Redis does, which for a Unix socket is its path.
func (s *Session) address(end net.Addr) string {
	if s.forwarded {
		return "forwarded:0"
	} else if local, ok := s.Client.LocalAddr.(*net.UnixAddr); ok {
		return strings.Join(strings.Fields(local.Name), "_") + ":0"
	}
	return end.String()
}

// Describe returns the session's line in CLIENT LIST. Any goroutine may call it.
func (s *Session) Describe(state State) string {
	flags, queued, last, now := "", -1, "NULL", s.Engine.Uptime()
	if state.InMulti {
		flags, queued = "x", state.Queued
	}
	if state.Monitoring {
		flags += "O"
	}
	if state.Tracking {
		flags += "t"
	}
	if state.Last != nil {
		last = state.Last.Name
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d idle=%d flags=%s db=%d sub=0 psub=0 ssub=0 multi=%d cmd=%s user=%s resp=%d lib-name=%s lib-ver=%s tot-cmds=%d",
		s.ID, s.Addr(), s.LocalAddr(), state.Labels[ClientName], (now-s.Connected)/time.Second, (now-state.Active)/time.Second, cmp.Or(flags, "N"),
		state.DB, queued, last, s.Account().User().Name(), max(state.Protocol, 2), state.Labels[LibraryName], state.Labels[LibraryVersion], state.Commands)
}
