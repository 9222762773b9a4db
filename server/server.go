// Package server runs bloomd, a Bloom filter server that speaks Redis's protocol
// and RedisBloom's commands, inside a Go program or a test.
package server

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/metrics"
	"github.com/bloomd-io/bloomd/internal/replica"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
	"github.com/bloomd-io/bloomd/internal/session"
)

const (
	// acceptPause follows a failure to accept, which mostly means that the system is out of files.
	acceptPause = 50 * time.Millisecond
	// metricsConnections is a part of reservedFiles.
	metricsConnections = 64
)

// A Server serves clients from [Start] until [Server.Close] or a client's SHUTDOWN.
type Server struct {
	config      Config
	limits      connLimits
	logger      *slog.Logger
	warnings    rate.Sometimes // about clients, who must not be able to fill the log
	engine      *session.Engine
	budget      *budget.Budget
	rejecting   chan struct{} // a place for each connection that is being told that there is no memory for it
	listeners   listeners
	metrics     *http.Server
	stopStorage func(save bool) error
	node        *replica.Node // nil on a single node

	reloading       sync.Mutex
	reloadFailed    atomic.Bool
	security        atomic.Pointer[tls.Config] // for new connections to the TLS port
	peerCredentials *peer.Credentials          // nil if peers prove nothing

	running  sync.WaitGroup // the listeners and connections
	stopping sync.Once
	done     chan struct{}
	closeErr error // set before done is closed
}

// Start loads the data and begins to serve. Clients may connect as soon as it returns.
func Start(config Config) (*Server, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	s := &Server{
		config: config, limits: config.Limits.ofConn(), logger: config.Logger,
		warnings: rate.Sometimes{Interval: 10 * time.Second}, done: make(chan struct{}),
		rejecting: make(chan struct{}, maxRejecting),
	}
	s.security.Store(config.TLS)
	endpoints, err := config.endpoints()
	if err != nil {
		return nil, err
	}
	users, err := config.openUsers(endpoints)
	if err != nil {
		return nil, err
	}
	// Now, so that a port in use is reported before a long load and leaves no directory behind.
	if s.listeners, err = listen(config, endpoints); err != nil {
		return nil, err
	}
	options := session.Options{
		Table: commands.Table, Users: users, Logger: s.logger, LogLevel: config.LogLevel,
		Version: config.Version, Port: s.listeners.port(plainTCP), Settings: s.settings(),
		MaxClients: config.Limits.Clients, MaxTransaction: config.Limits.Request, MaxReply: config.Limits.UnreadReplies,
	}
	if s.stopStorage, err = s.openStorage(&options); err != nil {
		s.listeners.close()
		return nil, err
	}
	s.budget = budget.New(config.MaxMemoryClients, options.Keyspace)
	options.Budget = s.budget
	s.engine = session.NewEngine(options)
	s.engine.SlowLog.Configure(config.slowLog())
	if config.MetricsAddr != "" {
		s.metrics = metrics.NewServer(metrics.SourceOf(s.engine, func() bool { return !s.reloadFailed.Load() }), config.Version, s.logger)
	}

	for _, l := range s.listeners {
		s.running.Go(func() { s.accept(l) })
		s.logger.Info("listening", string(l.transport), l.Addr())
	}
	s.startGroup()
	return s, nil
}

func (s *Server) accept(l listener) {
	if l.transport == metricsHTTP {
		if err := s.metrics.Serve(netutil.LimitListener(l, metricsConnections)); !errors.Is(err, http.ErrServerClosed) {
			s.logger.Error("serving metrics", "error", err)
		}
		return
	}
	for {
		socket, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			s.warnings.Do(func() { s.logger.Warn("accepting a connection", "error", err) })
			time.Sleep(acceptPause)
			continue
		}
		var security *tls.Config
		if l.transport == secureTCP {
			security = s.security.Load()
		}
		s.running.Go(s.admit(s.newConn(socket, security)))
	}
}

// Addr returns the host:port for plain TCP, with the port that was picked, or "" if there is none.
func (s *Server) Addr() string { return s.listeners.address(plainTCP) }

// TLSAddr is like Addr, for TLS.
func (s *Server) TLSAddr() string { return s.listeners.address(secureTCP) }

// MetricsAddr is like Addr, for the metrics.
func (s *Server) MetricsAddr() string { return s.listeners.address(metricsHTTP) }

// Done is closed when the server has stopped, also after a client's SHUTDOWN.
func (s *Server) Done() <-chan struct{} { return s.done }

// Close lets the commands under way finish, ends all connections, writes a
// snapshot and releases the directory. Every call returns the same result.
func (s *Server) Close() error {
	s.beginStop(true)
	<-s.done
	return s.closeErr
}

// beginStop closes the listeners, and does the rest in the background.
func (s *Server) beginStop(save bool) {
	s.stopping.Do(func() {
		s.logger.Info("stopping")
		if s.metrics != nil {
			_ = s.metrics.Close() // its error would be the listener's
		}
		s.listeners.close()
		go func() {
			defer close(s.done)
			s.stepDown()
			s.engine.Close()
			s.running.Wait()
			s.closeErr = s.stopStorage(save)
		}()
	})
}
