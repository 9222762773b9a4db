package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/persist"
)

// Config describes a server. The zero value serves 127.0.0.1:6379 from ./bloomd-data.
type Config struct {
	// Addr is the host:port for plain TCP, or several separated by commas. Port 0
	// picks a free one. If Addr, TLSAddr and UnixSocket are all empty, it is 127.0.0.1:6379.
	Addr string
	// TLSAddr is like Addr, for connections secured by TLS.
	TLSAddr string
	TLS     *tls.Config
	// UnixSocket is the path of a socket, made with UnixSocketMode, or 0700 if that is 0.
	UnixSocket     string
	UnixSocketMode fs.FileMode
	// MetricsAddr is the host:port that serves /metrics and /healthz over HTTP. Empty is off.
	MetricsAddr string

	// Password is the default user's, which clients give with AUTH or HELLO. Empty lets in anyone
	// who can connect, unless ACLFile says otherwise.
	Password string
	// ACLFile holds users and their rules, in Redis's syntax.
	ACLFile string
	// Unprotected allows an address beyond loopback without client certificates, though a user needs no password.
	Unprotected bool

	// Dir is the data directory, which is created if it is missing.
	Dir string
	// InMemory keeps nothing on disk.
	InMemory bool
	// AppendFsync is "always", the default, to reply once a change is on the disk, or
	// "everysec", to reply once the operating system has it.
	AppendFsync string

	// MemoryLimit is the memory from which the next two take their defaults. 0 is the machine's or the container's.
	// The server does not tune the garbage collector: set GOMEMLIMIT to keep garbage within the limit too.
	MemoryLimit int64
	// MaxMemory bounds the bytes of all filters. 0 is 70% of MemoryLimit, and a negative number is no limit.
	MaxMemory int64
	// MaxMemoryClients bounds the bytes of all clients' connections, requests and replies.
	// 0 is up to 20% of MemoryLimit, and a negative number is no limit.
	MaxMemoryClients int64

	Defaults Defaults
	Limits   Limits
	Group    Group

	// Version is what INFO and the metrics report.
	Version string
	// Logger is [slog.Default] if nil.
	Logger *slog.Logger
	// LogLevel is what CONFIG SET loglevel changes, so give it to the Logger's handler too. If it is nil, that command is refused.
	LogLevel *slog.LevelVar

	// SlowLogThreshold is from how long on SLOWLOG keeps a command: 10 ms if 0, and never if negative.
	SlowLogThreshold time.Duration
	// SlowLogLen is how many it keeps: 128 if 0, and none if negative.
	SlowLogLen int
}

// Defaults are the parameters of a filter that an add creates. A field that is 0 has RedisBloom's value.
type Defaults struct {
	ErrorRate  float64 // 0.01
	Capacity   uint64  // 100
	Expansion  uint32  // 2
	NonScaling bool
	// RedisBloomLayout makes every new filter, reserved ones too, one that can be copied to
	// RedisBloom. It is slower, has RedisBloom's real error rate, and cannot have a window.
	RedisBloomLayout bool
}

// Limits bound what clients can make the server hold. A field that is 0 has its default.
type Limits struct {
	Clients       int // connections: 20,000, or fewer if the process may not open that many files
	Arguments     int // in a request: 4,194,304
	Bulk          int // bytes in an argument: 128 MiB
	Request       int // bytes in a request, and in a queued transaction: 512 MiB
	UnreadReplies int // bytes that wait for one client to read them: 256 MiB
}

const (
	maxInline = 64 << 10
	// reservedFiles are kept from clients, so that storage can always open its files.
	reservedFiles = 512
)

// connLimits are the limits that a connection enforces.
type connLimits struct {
	request       resp.Limits
	unreadReplies int64
}

// unauthenticatedLimits hold until a client has given the password.
var unauthenticatedLimits = connLimits{resp.Limits{Words: 10, Bulk: acl.MaxPassword, Inline: 16 << 10, Request: 32 << 10}, 64 << 10}

func (l Limits) ofConn() connLimits {
	return connLimits{resp.Limits{Words: l.Arguments, Bulk: l.Bulk, Inline: min(maxInline, l.Request), Request: l.Request}, int64(l.UnreadReplies)}
}

// complete fills in the defaults and checks the result.
func (c Config) complete() (Config, error) {
	if c.Addr == "" && c.TLSAddr == "" && c.UnixSocket == "" {
		c.Addr = "127.0.0.1:6379"
	}
	c.UnixSocketMode = cmp.Or(c.UnixSocketMode, 0o700)
	c.Dir = cmp.Or(c.Dir, "bloomd-data")
	c.AppendFsync = cmp.Or(c.AppendFsync, persist.Always.String())
	c.Version = cmp.Or(c.Version, "unknown")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	filters, clients := budget.Defaults(cmp.Or(c.MemoryLimit, budget.ProcessLimit()))
	c.MaxMemory, c.MaxMemoryClients = max(cmp.Or(c.MaxMemory, filters), 0), max(cmp.Or(c.MaxMemoryClients, clients), 0)

	l, files := &c.Limits, fileLimit()
	mostClients := files - min(reservedFiles, files/4)
	if l.Clients > mostClients {
		c.Logger.Warn("maxclients is lowered to fit the limit on open files", "maxclients", mostClients, "files", files)
	}
	l.Clients = min(cmp.Or(l.Clients, 20_000), mostClients)
	l.Arguments = cmp.Or(l.Arguments, 4<<20)
	l.Bulk = cmp.Or(l.Bulk, 128<<20)
	l.Request = cmp.Or(l.Request, 512<<20)
	l.UnreadReplies = cmp.Or(l.UnreadReplies, 256<<20)
	return c, c.validate()
}

func (c Config) validate() error {
	switch l := c.Limits; {
	case min(l.Clients, l.Arguments, l.Bulk, l.Request, l.UnreadReplies) < 0 || c.MemoryLimit < 0:
		return errors.New("a limit is negative")
	case max(l.Arguments, l.Bulk, l.Request, l.UnreadReplies) > math.MaxInt/4:
		return errors.New("a limit is too large")
	case c.MaxMemoryClients != 0 && c.MaxMemoryClients < budget.Minimum:
		return errors.New("maxmemory-clients must be at least 8mb, or 0 for no limit")
	case len(c.Password) > unauthenticatedLimits.request.Bulk:
		return fmt.Errorf("the password is longer than %d bytes", unauthenticatedLimits.request.Bulk)
	case c.TLSAddr != "" && c.TLS == nil:
		return errors.New("the TLS address needs a certificate and its key")
	case c.TLSAddr == "" && c.TLS != nil:
		return errors.New("there is a TLS certificate, but no TLS address to serve it on")
	}
	if err := c.Defaults.params().Validate(); err != nil {
		return fmt.Errorf("the defaults for new filters: %w", err)
	}
	_, err := c.fsync()
	return err
}

func (c Config) certifiesClients() bool {
	return c.TLS != nil && c.TLS.ClientAuth == tls.RequireAndVerifyClientCert
}

func (c Config) slowLog() session.SlowLogSettings {
	settings := session.DefaultSlowLog
	if c.SlowLogThreshold < 0 {
		settings.SlowerThan = -1
	} else if c.SlowLogThreshold > 0 {
		settings.SlowerThan = c.SlowLogThreshold.Microseconds()
	}
	settings.MaxLen = max(cmp.Or(int64(c.SlowLogLen), settings.MaxLen), 0)
	return settings
}

func (c Config) fsync() (mode persist.Fsync, err error) {
	err = mode.UnmarshalText([]byte(c.AppendFsync))
	return mode, err
}

func (d Defaults) params() stack.Params {
	params := stack.Params{
		ErrorRate: cmp.Or(d.ErrorRate, stack.Defaults.ErrorRate),
		Capacity:  cmp.Or(d.Capacity, stack.Defaults.Capacity),
	}
	if !d.NonScaling {
		params.Expansion = cmp.Or(d.Expansion, stack.Defaults.Expansion)
	}
	if d.RedisBloomLayout && params.Validate() == nil {
		params.Layout, params.ErrorRate = layer.RedisBloom, min(params.ErrorRate, stack.MaxErrorRate)
	}
	return params
}

// settings returns what CONFIG GET shows of the configuration.
func (s *Server) settings() map[string]string {
	c := s.config
	settings := map[string]string{
		"bf-layout":                  c.Defaults.params().Layout.String(),
		"bind":                       s.listeners.hosts(),
		"port":                       strconv.Itoa(s.listeners.port(plainTCP)),
		"tls-port":                   strconv.Itoa(s.listeners.port(secureTCP)),
		"unixsocket":                 c.UnixSocket,
		"protected-mode":             "yes",
		"aclfile":                    c.ACLFile,
		"dir":                        c.Dir,
		"proto-max-bulk-len":         strconv.Itoa(c.Limits.Bulk),
		"proto-max-arguments":        strconv.Itoa(c.Limits.Arguments),
		"client-query-buffer-limit":  strconv.Itoa(c.Limits.Request),
		"client-output-buffer-limit": fmt.Sprintf("normal %d 0 0", c.Limits.UnreadReplies),
	}
	if c.Unprotected {
		settings["protected-mode"] = "no"
	}
	if c.InMemory {
		settings["dir"] = ""
	}
	return settings
}
