package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/collector"
	"github.com/bloomd-io/bloomd/server"
)

// serveCommand holds the server's flags, which have Redis's names where Redis has the setting.
type serveCommand struct {
	Port           uint16   `group:"Network" env:"BLOOMD_PORT" default:"6379" help:"Port for plain TCP; 0 for none."`
	Bind           []string `group:"Network" env:"BLOOMD_BIND" default:"127.0.0.1" placeholder:"127.0.0.1" help:"Addresses to listen on. Beyond loopback, set a password."`
	Unixsocket     string   `group:"Network" env:"BLOOMD_UNIXSOCKET" placeholder:"PATH" help:"Also listen on a Unix socket."`
	Unixsocketperm fileMode `group:"Network" env:"BLOOMD_UNIXSOCKETPERM" default:"700" help:"The socket's permissions, in octal."`
	MetricsAddr    string   `group:"Network" env:"BLOOMD_METRICS_ADDR" placeholder:"HOST:PORT" help:"Serve /metrics and /healthz over HTTP."`

	Dir         string `group:"Storage" env:"BLOOMD_DIR" default:"bloomd-data" help:"Data directory."`
	Appendfsync string `group:"Storage" env:"BLOOMD_APPENDFSYNC" default:"always" enum:"always,everysec" help:"always: reply once a write is on the disk. everysec: once the operating system has it."`
	InMemory    bool   `group:"Storage" env:"BLOOMD_IN_MEMORY" help:"Keep nothing on disk."`

	Security securityFlags `embed:"" group:"Security"`
	Group    groupFlags    `embed:"" group:"Group"`

	ErrorRate   float64 `group:"Filters that an add creates" name:"bf-error-rate" env:"BLOOMD_BF_ERROR_RATE" default:"0.01" help:"Error rate."`
	InitialSize uint64  `group:"Filters that an add creates" name:"bf-initial-size" env:"BLOOMD_BF_INITIAL_SIZE" default:"100" help:"Capacity."`
	Expansion   uint32  `group:"Filters that an add creates" name:"bf-expansion-factor" env:"BLOOMD_BF_EXPANSION_FACTOR" default:"2" help:"Growth past the capacity; 0 for none."`
	Layout      string  `group:"Filters that an add creates" name:"bf-layout" env:"BLOOMD_BF_LAYOUT" default:"blocked" enum:"blocked,redisbloom" help:"Of reserved filters too. redisbloom is slower, and lets them be copied to RedisBloom."`

	MemoryLimit             size  `group:"Limits" env:"BLOOMD_MEMORY_LIMIT" placeholder:"SIZE" help:"Memory for the whole process, from which the next two follow. By default the machine's or the container's."`
	Maxmemory               *size `group:"Limits" env:"BLOOMD_MAXMEMORY" placeholder:"SIZE" help:"Memory for all filters, such as 4gb; 0 for no limit. By default 70% of the memory limit."`
	MaxmemoryClients        *size `group:"Limits" env:"BLOOMD_MAXMEMORY_CLIENTS" placeholder:"SIZE" help:"Memory for all clients' connections, requests and replies; 0 for no limit. By default up to 20% of the memory limit."`
	Maxclients              int   `group:"Limits" env:"BLOOMD_MAXCLIENTS" placeholder:"20000" help:"Connections."`
	ProtoMaxArguments       int   `group:"Limits" env:"BLOOMD_PROTO_MAX_ARGUMENTS" placeholder:"4194304" help:"Arguments in a request."`
	ProtoMaxBulkLen         size  `group:"Limits" env:"BLOOMD_PROTO_MAX_BULK_LEN" placeholder:"128mb" help:"Size of an argument."`
	ClientQueryBufferLimit  size  `group:"Limits" env:"BLOOMD_CLIENT_QUERY_BUFFER_LIMIT" placeholder:"512mb" help:"Size of a request, and of a queued transaction."`
	ClientOutputBufferLimit size  `group:"Limits" env:"BLOOMD_CLIENT_OUTPUT_BUFFER_LIMIT" placeholder:"256mb" help:"Replies that one client leaves unread."`

	Loglevel             logLevel `group:"Logs" env:"BLOOMD_LOGLEVEL" default:"info" help:"What goes to standard error: debug, info, warn, error or nothing."`
	SlowlogLogSlowerThan uint32   `group:"Logs" env:"BLOOMD_SLOWLOG_LOG_SLOWER_THAN" default:"10000" help:"Microseconds from which SLOWLOG keeps a command."`
	SlowlogMaxLen        uint32   `group:"Logs" env:"BLOOMD_SLOWLOG_MAX_LEN" default:"128" help:"Commands that SLOWLOG keeps; 0 for none."`
}

// A logLevel also goes by Redis's names.
type logLevel slog.Level

func (l *logLevel) UnmarshalText(text []byte) error {
	level, err := commands.ParseLogLevel(string(text))
	*l = logLevel(level)
	return err
}

// A size is a number of bytes, written like 256mb.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	bytes, err := commands.ParseSize(string(text))
	*s = size(bytes)
	return err
}

// limit returns the size as a limit in [server.Config], where 0 is the default and a negative one is none.
func (s *size) limit() int64 {
	if s == nil {
		return 0
	}
	return cmp.Or(int64(*s), -1)
}

// A fileMode is permission bits, written in octal.
type fileMode fs.FileMode

func (m *fileMode) UnmarshalText(text []byte) error {
	mode, err := strconv.ParseUint(string(text), 8, 9)
	if err != nil {
		return fmt.Errorf("expected octal permissions such as 770, not %q", text)
	}
	*m = fileMode(mode)
	return nil
}

// Run serves until a signal or a client's SHUTDOWN.
func (c *serveCommand) Run() error {
	config, err := c.config()
	if err != nil {
		return err
	}
	config.LogLevel = new(slog.LevelVar)
	config.LogLevel.Set(slog.Level(c.Loglevel))
	config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: config.LogLevel}))

	// A signal that arrives while the data is loading is handled afterwards. A second one ends the process at once, which loses nothing.
	signalled, restoreSignals := untilInterrupt()
	defer restoreSignals()
	hangups := catchHangups()

	collector.Limit(cmp.Or(config.MemoryLimit, budget.ProcessLimit()))
	running, err := server.Start(config)
	if err != nil {
		return err
	}
	go c.reloadOn(hangups, running, config.Logger)
	collector.Pace() // not earlier, since loading the data leaves little garbage
	config.Logger.Info("ready to accept connections", "version", config.Version, "pid", os.Getpid())
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		config.Logger.Warn("telling systemd that the server is ready", "error", err)
	}
	select {
	case <-signalled.Done():
	case <-running.Done():
	}
	return running.Close()
}

func (c *serveCommand) config() (server.Config, error) {
	config := server.Config{
		Addr: c.addresses(c.Port), TLSAddr: c.addresses(c.Security.TLSPort), MetricsAddr: c.MetricsAddr,
		UnixSocket: c.Unixsocket, UnixSocketMode: fs.FileMode(c.Unixsocketperm),
		Dir: c.Dir, InMemory: c.InMemory, AppendFsync: c.Appendfsync, Version: buildVersion(),
		Defaults: server.Defaults{ErrorRate: c.ErrorRate, Capacity: c.InitialSize, Expansion: c.Expansion, NonScaling: c.Expansion == 0, RedisBloomLayout: c.Layout == "redisbloom"},
		Limits: server.Limits{
			Clients: c.Maxclients, Arguments: c.ProtoMaxArguments, Bulk: int(c.ProtoMaxBulkLen),
			Request: int(c.ClientQueryBufferLimit), UnreadReplies: int(c.ClientOutputBufferLimit),
		},
	}
	config.MemoryLimit, config.MaxMemory, config.MaxMemoryClients = int64(c.MemoryLimit), c.Maxmemory.limit(), c.MaxmemoryClients.limit()
	config.SlowLogThreshold, config.SlowLogLen = cmp.Or(time.Duration(c.SlowlogLogSlowerThan)*time.Microsecond, time.Nanosecond), cmp.Or(int(c.SlowlogMaxLen), -1)
	// server.Config reads each of these empty values as "use the default", which the user did not ask for.
	switch {
	case config.Addr == "" && config.TLSAddr == "" && config.UnixSocket == "":
		return config, errors.New("nothing to listen on: give --bind with --port or --tls-port, or --unixsocket")
	case c.ErrorRate == 0 || c.InitialSize == 0:
		return config, errors.New("--bf-error-rate and --bf-initial-size must be above 0")
	case c.Dir == "" && !c.InMemory:
		return config, errors.New("--dir is empty")
	}
	err := errors.Join(c.Security.apply(&config), c.Group.apply(&config))
	return config, err
}

// addresses pairs each host with a port. As in Redis, spaces may separate hosts, and * is every IPv4 address.
func (c *serveCommand) addresses(port uint16) string {
	if port == 0 {
		return ""
	}
	var addresses []string
	for _, host := range strings.Fields(strings.Join(c.Bind, " ")) {
		if host == "*" {
			host = net.IPv4zero.String()
		}
		addresses = append(addresses, net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(int(port))))
	}
	return strings.Join(addresses, ",")
}
