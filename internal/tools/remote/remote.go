// Package remote connects bloomd's tools to a server named by a URL.
// No error or name that it returns holds a password.
package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/pemfile"
	"github.com/bloomd-io/bloomd/internal/socket"
)

// readTimeout bounds the wait for a reply, which may follow a slow disk or a large allocation.
const readTimeout = 2 * time.Minute

// Credentials are what a connection needs besides its URL.
type Credentials struct {
	Password string // used if the URL has none
	// PEM files for a rediss URL. Without CAFile the system's authorities are trusted.
	CAFile, CertFile, KeyFile string
}

// A Server is one server, with a connection to each database in use.
type Server struct {
	// Database is the one that the URL names, or 0. NamesDatabase tells the two apart.
	Database      int
	NamesDatabase bool

	options *redis.Options
	mu      sync.Mutex // guards clients
	clients map[int]*redis.Client
	// reconnected is set when some client opens a second connection, as go-redis does by itself if its idle one was closed.
	reconnected atomic.Bool
	// verify, if set, checks each new connection.
	verify func(context.Context, *redis.Conn) error
}

var (
	serverScheme = regexp.MustCompile(`(?i)^\s*(rediss?|unix):/`)
	anyScheme    = regexp.MustCompile(`(?i)^\s*[a-z][a-z0-9+.-]+://`)
)

// HasScheme reports whether text starts as a server's URL does.
func HasScheme(text string) bool { return serverScheme.MatchString(text) }

// IsTLS reports whether text is the URL of an encrypted connection.
func IsTLS(text string) bool { return strings.HasPrefix(strings.ToLower(text), "rediss:") }

// IsURL reports whether text is meant as a URL, even a wrong one, and so must not be printed.
func IsURL(text string) bool { return HasScheme(text) || anyScheme.MatchString(text) }

// Open returns the server at a redis, rediss or unix URL, and does not connect yet.
func Open(address string, credentials Credentials) (*Server, error) {
	s, err := parse(address)
	if err != nil {
		return nil, err
	}
	options := s.options
	options.Password = cmp.Or(options.Password, credentials.Password)
	options.ReadTimeout = cmp.Or(options.ReadTimeout, readTimeout)
	// The tools decide for themselves what may be sent twice.
	options.MaxRetries = -1
	options.Protocol, options.PipelinePoolSize, options.DisableIdentity = 2, -1, true
	return s, credentials.configure(options.TLSConfig)
}

// Connect is Open, and checks that the server has Bloom filters.
func Connect(ctx context.Context, address string, credentials Credentials) (*Server, error) {
	s, err := Open(address, credentials)
	if err != nil {
		return nil, err
	}
	if err := s.Client(s.Database).BFExists(ctx, "bloomd-probe", "").Err(); err != nil && !IsAboutKey(err) && !hasCode(err, "ASK", "CLUSTERDOWN") {
		s.Close()
		if redis.HasErrorPrefix(err, "unknown command") {
			return nil, fmt.Errorf("%s has no BF commands: it is neither bloomd nor a Redis with RedisBloom", s)
		}
		return nil, s.ConnectError(err)
	}
	return s, nil
}

// ConnectError wraps the error of a first command, and adds the remedy for a common mistake.
func (s *Server) ConnectError(err error) error {
	advice := ""
	switch {
	case hasCode(err, "NOAUTH"):
		advice = " Give the password in the URL, or in the variable that this command's --help names"
	case s.options.TLSConfig == nil && s.options.Network == "tcp" && (errors.Is(err, io.EOF) || socket.IsReset(err)):
		advice = ". If that is a TLS port, start the URL with rediss://"
	}
	return fmt.Errorf("connecting to %s: %w%s", s, err, advice)
}

func parse(address string) (*Server, error) {
	// A password with a bare / ? or # spills into parts that errors quote.
	u, err := url.Parse(address)
	if err != nil || u.Opaque != "" || u.Scheme == "" || u.Scheme != "unix" && u.Host == "" ||
		u.Host != "" && strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
		return nil, errors.New("the URL is not of the form redis://[[user]:password@]host[:port][/database], with any / ? # or % in the password percent-encoded")
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, fmt.Errorf("reading the URL: %w", err)
	}
	named := u.Query().Has("db") || u.Scheme != "unix" && strings.Trim(u.Path, "/") != ""
	return &Server{Database: options.DB, NamesDatabase: named, options: options, clients: map[int]*redis.Client{}}, nil
}

func (c Credentials) configure(config *tls.Config) error {
	if config == nil {
		return nil
	}
	if c.CAFile != "" {
		authorities, err := pemfile.Authorities(c.CAFile)
		if err != nil {
			return err
		}
		config.RootCAs = authorities
	}
	if c.CertFile != "" {
		certificate, err := pemfile.KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return nil
}

// String returns the server's address.
func (s *Server) String() string { return s.options.Addr }

// Client returns the client of a database.
func (s *Server) Client(database int) *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients[database] == nil {
		options := *s.options
		options.DB, options.ContextTimeoutEnabled = database, true
		var connected atomic.Bool
		options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
			if s.verify != nil {
				if err := s.verify(ctx, conn); err != nil {
					return err
				}
			}
			s.reconnected.CompareAndSwap(false, connected.Swap(true))
			return nil
		}
		s.clients[database] = redis.NewClient(&options)
	}
	return s.clients[database]
}

// Reconnected reports whether a connection has been replaced, and so whether the server may have been.
func (s *Server) Reconnected() bool { return s.reconnected.Load() }

// Close closes every connection.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.clients {
		client.Close()
	}
}

// IsAboutKey reports whether err refuses only the key that was asked about: it is
// on another node of a cluster, outside an ACL, or of another type.
func IsAboutKey(err error) bool {
	return redis.HasErrorPrefix(err, "MOVED") || redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "WRONGTYPE")
}

// IsReply reports whether err is a server's answer, and not a failure to get one.
func IsReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}
