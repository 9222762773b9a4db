// Package inprocess gives tests sessions that have no socket.
package inprocess

import (
	"math"
	"net"
	"strings"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// A Cleaner is a test, of package testing or of rapid.
type Cleaner interface{ Cleanup(func()) }

// NewEngine returns an engine with small limits. The log may be nil.
func NewEngine(t Cleaner, table *session.Table, log keyspace.Log) *session.Engine {
	keys := keyspace.New(keyspace.Options{MaxMemory: 4 << 20})
	keys.Start(log)
	t.Cleanup(keys.Close)
	return session.NewEngine(session.Options{Table: table, Keyspace: keys, MaxClients: 10, MaxTransaction: 1 << 20, MaxReply: 1 << 20})
}

// Connect starts a session.
func Connect(e *session.Engine) *session.Session {
	address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	s, err := e.Connect(session.Client{Addr: address, LocalAddr: address, Wake: func() {}, Shutdown: func(bool) {}})
	if err != nil {
		panic(err)
	}
	return s
}

// Batch parses requests, as far as they are well formed.
func Batch(input string) (batch resp.Batch) {
	limits := resp.Limits{Words: 1 << 20, Bulk: 1 << 24, Inline: 1 << 24, Request: 1 << 24}
	_, _ = new(resp.Parser).Parse(&batch, []byte(input), &limits, math.MaxInt) // what comes before an error still runs
	return batch
}

// Do runs lines as one batch, and returns the replies with a space for each CRLF.
func Do(s *session.Session, lines ...string) string {
	batch := Batch(strings.Join(lines, "\n") + "\n")
	var out []byte
	for next := 0; next < batch.Len() && !s.Quitting(); {
		var done int
		out, done = s.Execute(out, batch.Slice(next, batch.Len()))
		next += done
	}
	return strings.ReplaceAll(string(s.AppendPushes(out)), "\r\n", " ")
}
