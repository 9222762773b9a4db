// Package session is the way of a command: resolve once, authorise, route, run, await, reply.
// It also holds what a client keeps between commands: its transaction, its watches and its tracking.
//
// It knows no command by name. A [Table] says what each needs, and a [Session] runs one client's batches.
package session

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/script"
	"github.com/bloomd-io/bloomd/internal/storage"
)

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
	Table    *Table
	Keyspace *keyspace.Keyspace
	Storage  Storage        // nil if nothing is kept
	Users    *acl.Registry  // nil for a default user who needs no password
	Logger   *slog.Logger   // nil for none
	LogLevel *slog.LevelVar // the logger's, or nil if it cannot be changed
	Version  string
	Port     int
	// Settings are what CONFIG GET shows and CONFIG SET cannot change.
	Settings map[string]string

	Budget         *budget.Budget // of all clients; nil for no limit
	MaxClients     int
	MaxTransaction int           // bytes queued after MULTI
	MaxReply       int           // bytes in the reply to EXEC
	ScriptTime     time.Duration // the longest that a script may run; 0 for [ScriptTime]

	Group   route.Group   // nil on a single node
	Cluster *cluster.Node // likewise
}

// An Engine is what the sessions of one server share.
type Engine struct {
	// These never change.
	Options Options
	RunID   string
	Started time.Time

	Denials acl.Log
	Scripts *script.Cache
	SlowLog SlowLog

	monitors monitors
	errors   errorCounts
	baseline atomic.Pointer[Stats] // as of CONFIG RESETSTAT
	blocked  atomic.Int64          // clients in WAIT

	events         events
	forwardedUsers forwardedUsers
	script         scriptRun
	stripes        [16]stripe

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
	if options.Users == nil {
		options.Users, _ = acl.Open(acl.Options{Catalog: options.Table.Catalog()}) // only a file or a password can be wrong
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.ScriptTime = cmp.Or(options.ScriptTime, ScriptTime)
	options.Keyspace.ChargeWatchesTo(options.Budget.NewAccount(watchStep, watchEighths))
	options.Keyspace.ChargeMirrorsTo(options.Budget.NewAccount(mirrorStep, mirrorEighths))
	e := &Engine{
		Options: options, events: newEvents(options.Logger),
		Scripts: script.NewCache(maxCachedScripts, options.Budget.NewAccount(scriptCacheStep, scriptCacheEighths).Resize),
		RunID:   hex.EncodeToString(id[:]), Started: time.Now(), sessions: map[int64]*Session{},
	}
	options.Keyspace.ReportMirrorsTo(e.logLapsedMirror)
	e.SlowLog.Configure(DefaultSlowLog)
	return e
}

// Uptime is the engine's clock, which is cheaper to read than the time of day.
func (e *Engine) Uptime() time.Duration { return time.Since(e.Started) }

// A Client is the connection behind a session.
type Client struct {
	Addr, LocalAddr net.Addr
	Secure          bool // it uses TLS, and so is redirected to TLS ports
	// Wake is called from any goroutine, under locks, when the session has been killed or has pushes to send.
	Wake func()
	// Shutdown is called when the client tells the server to stop. It must not wait for that.
	Shutdown func(save bool)
	// MoreInput, unless nil, reports whether bytes of requests have arrived beyond the batch that Execute
	// was given. Only the connection's goroutine may call it, during Execute. It may take milliseconds.
	MoreInput func() bool
	// BufferedInput, unless nil, is like MoreInput but looks only at bytes that have been read already, so it never waits.
	BufferedInput func() bool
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
	if len(e.sessions) >= e.Options.MaxClients {
		e.rejected++
		return nil, errTooManyClients
	}
	e.accepted++
	s := e.newSessionLocked(client)
	if group := e.Options.Group; group != nil {
		s.router = &router{session: s, client: group.NewClient()}
	}
	e.sessions[s.ID] = s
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
		Engine: e, table: e.Options.Table, Client: client, ID: e.lastID, Keys: e.Options.Keyspace.NewSession(),
		stripe: &e.stripes[e.lastID%int64(len(e.stripes))], Connected: e.Uptime(),
	}
	s.logOut()
	s.shown.Active = s.Connected
	return s
}

// Close kills every session and refuses new ones.
func (e *Engine) Close() {
	e.events.close()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	for _, s := range e.sessions {
		s.Kill()
	}
	_ = e.KillScript() // its error says that none is running
}

// Sessions returns the sessions that have not been killed, oldest first.
func (e *Engine) Sessions() []*Session {
	e.mu.Lock()
	sessions := slices.Collect(maps.Values(e.sessions))
	e.mu.Unlock()
	slices.SortFunc(sessions, func(a, b *Session) int { return cmp.Compare(a.ID, b.ID) })
	return slices.DeleteFunc(sessions, (*Session).Killed)
}

// StorageStatus describes a server that keeps nothing as saved at its start.
func (e *Engine) StorageStatus() storage.Status {
	if e.Options.Storage == nil {
		return storage.Status{LastSave: e.Started}
	}
	return e.Options.Storage.Status()
}

// GroupStatus describes a single node as a leader without followers.
func (e *Engine) GroupStatus() route.Status {
	if e.Options.Group == nil {
		return route.Status{Self: route.Member{Leader: true}}
	}
	return e.Options.Group.Status()
}
