package session

import (
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// A Session is one client's state. Only the goroutine of its connection may use it.
type Session struct {
	// These never change, so any goroutine may read them.
	Engine    *Engine
	Client    Client
	ID        int64
	Connected time.Duration // by the engine's clock
	table     *Table

	Keys  *keyspace.Session
	Reply resp.Writer // has a buffer only during Execute
	work  *scratch    // nil outside Execute

	router     *router  // nil on a single node, and for a client of another node
	wrote      bool     // in a group, a write of this pipeline may have run, in this batch or an earlier one
	addr       string   // the client's address, for or from a forwarded segment
	forwarded  bool     // its client is another node's
	marks      []uint64 // of a forwarded segment: see forward.go
	strayed    bool     // a script in a forwarded segment has read a key that it did not declare
	heldNested bool     // a script has been rolled back, since it met a slot that is moving

	// Begin and Refuse set these for the requests that run next.
	plan       Plan
	replyRoom  int64 // how long the replies may grow
	scriptRoom int64 // what scripts have taken beyond the plan
	refusal    error // their answer, if there is no memory for them

	account       atomic.Pointer[acl.Account]
	user          *acl.User // the account's rules when the running request was admitted
	authenticated bool
	quitting      bool
	killed        atomic.Bool

	transaction *transaction // between MULTI and EXEC
	isolated    bool         // inside EXEC or a script
	scripted    bool         // inside a script
	slot        int          // on a shard, that of the request that is running
	watch       *watch       // after WATCH
	tracker     *tracker     // after CLIENT TRACKING ON
	monitor     *monitor     // after MONITOR
	caching     bool         // after CLIENT CACHING, for one command or transaction

	polls []mirrorPoll // until the batch has been awaited

	inputBytes uint64 // not yet in the stripe
	stripe     *stripe
	shown      State // guarded by stripe.mu
}

// Table returns the commands that the session knows.
func (s *Session) Table() *Table { return s.table }

// Forwarded reports whether the session's client is connected to another node.
func (s *Session) Forwarded() bool { return s.forwarded }

// Isolated reports whether the running request is inside a transaction, where it must not wait for others.
func (s *Session) Isolated() bool { return s.isolated }

// Quit closes the connection after the replies so far.
func (s *Session) Quit() { s.quitting = true }

// Reset makes the session as it was when new.
func (s *Session) Reset() {
	s.EndTransaction()
	s.StopTracking()
	s.stopMonitoring()
	s.Keys.Select(0)
	s.SetLabel(ClientName, "")
	s.Reply.RESP3 = false
	s.logOut()
}

// DB returns the selected database.
func (s *Session) DB() int { return s.Keys.DB() }

// Protocol returns 2 or 3.
func (s *Session) Protocol() int {
	if s.Reply.RESP3 {
		return 3
	}
	return 2
}

// Authenticated reports whether the client may run commands.
func (s *Session) Authenticated() bool { return s.authenticated }

// Quitting reports whether the connection is to close after the replies so far.
func (s *Session) Quitting() bool { return s.quitting }

// Killed reports whether the connection is to close at once. Any goroutine may ask.
func (s *Session) Killed() bool { return s.killed.Load() }

// CountInput adds to the bytes that INFO reports as received.
func (s *Session) CountInput(bytes int) { s.inputBytes += uint64(bytes) }

// Kill closes the connection at once. Any goroutine may call it.
func (s *Session) Kill() {
	s.killed.Store(true)
	s.Client.Wake()
}

// Close forgets the session.
func (s *Session) Close() {
	if s.router != nil {
		s.router.client.Close()
	}
	s.EndTransaction()
	s.StopTracking()
	s.stopMonitoring()
	s.Engine.mu.Lock()
	defer s.Engine.mu.Unlock()
	delete(s.Engine.sessions, s.ID)
}
