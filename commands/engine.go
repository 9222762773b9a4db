// Package commands runs Redis commands on a keyspace: arguments in, replies out.
// One table declares every command, and a [Session] runs one client's batches.
//
// It is a part of package server, and its API may change with any release.
package commands

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/storage"
)

// redisVersion is the version of Redis whose commands these follow. Clients choose features by it.
const redisVersion = "7.4.0"

const (
	errTooManyClients = resp.Error("ERR max number of clients reached")
	errStopping       = resp.Error("ERR the server is shutting down")
)

// Storage is what keeps a keyspace on disk.
type Storage interface {
	Save() error
	BackgroundSave() error
	SetFsync(storage.Fsync)
	Status() storage.Status
}

// Options describe the server that an Engine works for.
type Options struct {
	Keyspace *keyspace.Keyspace
	Storage  Storage // nil if nothing is kept
	Password string  // empty if none is needed
	Version  string
	Port     int
	// Settings are what CONFIG GET shows and CONFIG SET cannot change.
	Settings map[string]string

	Budget         *budget.Budget // of all clients; nil for no limit
	MaxClients     int
	MaxTransaction int // bytes queued after MULTI
	MaxReply       int // bytes in the reply to EXEC

	Group route.Group // nil on a single node
}

// An Engine is what the sessions of one server share.
type Engine struct {
	options  Options
	password [sha256.Size]byte // hashed, so that a comparison's time shows neither its bytes nor its length
	runID    string
	started  time.Time
	stripes  [16]stripe

	mu       sync.Mutex // guards the rest
	sessions map[int64]*Session
	lastID   int64
	accepted uint64
	rejected uint64
	closed   bool
}

// NewEngine returns an engine with no sessions.
func NewEngine(options Options) *Engine {
	var id [20]byte
	rand.Read(id[:])
	if options.Budget == nil {
		options.Budget = budget.New(0, nil)
	}
	options.Keyspace.ChargeWatchesTo(options.Budget.NewAccount(watchStep, watchEighths))
	return &Engine{
		options: options, password: sha256.Sum256([]byte(options.Password)),
		runID: hex.EncodeToString(id[:]), started: time.Now(), sessions: map[int64]*Session{},
	}
}

// uptime is the engine's clock, which is cheaper to read than the time of day.
func (e *Engine) uptime() time.Duration { return time.Since(e.started) }

// A Client is the connection behind a session.
type Client struct {
	Addr, LocalAddr net.Addr
	Trusted         bool // it needs no password
	// Wake is called from any goroutine, under locks, when the session has been killed or has pushes to send.
	Wake func()
	// Shutdown is called when the client tells the server to stop. It must not wait for that.
	Shutdown func(save bool)
	// MoreInput, unless nil, reports whether bytes of requests have arrived beyond the batch that Execute
	// was given. Only the connection's goroutine may call it, during Execute. It may take milliseconds.
	MoreInput func() bool
	// Extend, unless nil, asks during Execute for more memory than the plan has. It does not wait.
	Extend func(bytes int64) bool
}

// Connect starts a client's session, which must be closed.
func (e *Engine) Connect(client Client) (*Session, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, errStopping
	}
	if len(e.sessions) >= e.options.MaxClients {
		e.rejected++
		return nil, errTooManyClients
	}
	e.accepted++
	s := e.newSessionLocked(client)
	if group := e.options.Group; group != nil {
		s.router = &router{session: s, client: group.NewClient()}
	}
	e.sessions[s.id] = s
	return s, nil
}

// Reject counts a connection that there is no memory for, and returns what it is told.
func (e *Engine) Reject() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.rejected++
	return errTooManyClients
}

// newSessionLocked returns a session that CLIENT LIST does not show yet. It needs mu held.
func (e *Engine) newSessionLocked(client Client) *Session {
	e.lastID++
	s := &Session{
		engine: e, client: client, id: e.lastID, keys: e.options.Keyspace.NewSession(),
		stripe: &e.stripes[e.lastID%int64(len(e.stripes))], connected: e.uptime(),
	}
	s.authenticated = s.needsNoPassword()
	s.shown.active = s.connected
	return s
}

// Close kills every session and refuses new ones.
func (e *Engine) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	for _, s := range e.sessions {
		s.kill()
	}
}

// listSessions returns the sessions that have not been killed, oldest first.
func (e *Engine) listSessions() []*Session {
	e.mu.Lock()
	sessions := slices.Collect(maps.Values(e.sessions))
	e.mu.Unlock()
	slices.SortFunc(sessions, func(a, b *Session) int { return cmp.Compare(a.id, b.id) })
	return slices.DeleteFunc(sessions, (*Session).Killed)
}
