package session

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
)

const (
	// A line shows at most monitorWordBytes of a word, and no further word once it has monitorLineBytes.
	monitorWordBytes, monitorLineBytes = 4 << 10, 32 << 10
	// maxMonitorBytes bounds the lines that wait for a client, as does their account. Later ones are dropped.
	maxMonitorBytes = 4 << 20
	// monitorChunk is about how much goes to the connection at a time.
	monitorChunk = 32 << 10
)

// monitors are the clients that have sent MONITOR.
type monitors struct {
	all     atomic.Pointer[[]*monitor] // nil if there is none; replaced under Engine.mu
	dropped atomic.Uint64              // lines
}

func (ms *monitors) list() []*monitor {
	if all := ms.all.Load(); all != nil {
		return *all
	}
	return nil
}

// A monitor collects lines for one client. Those who add a line never wait for it.
type monitor struct {
	session *Session
	command *Command // MONITOR, which its user must stay allowed to run

	mu      sync.Mutex // guards the rest
	chunks  [][]byte   // of whole lines
	bytes   int
	account *budget.Account
	dropped int // lines lost since the last chunk. No line is taken until the client has been told
	stopped bool
}

// StartMonitoring makes the client hear of every request that runs on this node. args is the MONITOR request.
func (s *Session) StartMonitoring(args [][]byte) {
	if s.monitor != nil {
		return
	}
	e := s.Engine
	s.monitor = &monitor{session: s, command: s.table.Lookup(args[0]), account: e.Options.Budget.NewAccount(monitorStep, monitorEighths)}
	e.mu.Lock()
	defer e.mu.Unlock()
	all := append(slices.Clone(e.monitors.list()), s.monitor)
	e.monitors.all.Store(&all)
}

func (s *Session) stopMonitoring() {
	e, m := s.Engine, s.monitor
	if m == nil {
		return
	}
	s.monitor = nil
	m.mu.Lock()
	m.stopped, m.chunks = true, nil
	m.account.Resize(0)
	m.mu.Unlock()

	e.mu.Lock()
	defer e.mu.Unlock()
	if rest := slices.DeleteFunc(slices.Clone(e.monitors.list()), func(other *monitor) bool { return other == m }); len(rest) > 0 {
		e.monitors.all.Store(&rest)
	} else {
		e.monitors.all.Store(nil)
	}
}

func (s *Session) showToMonitors(c *Command, args [][]byte) {
	h := &s.work.hook
	h.line = h.line[:0]
	for _, m := range s.Engine.monitors.list() {
		if m.skips() {
			continue
		}
		if len(h.line) == 0 {
			h.line = s.appendLine(h.line, c, args)
		}
		m.add(h.line)
	}
}

// skips reports whether the monitor is dropping lines, and if so counts one more. It saves formatting a line for a stalled client.
func (m *monitor) skips() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dropped > 0 {
		m.drop()
	}
	return m.dropped > 0
}

func (m *monitor) drop() {
	m.dropped++
	m.session.Engine.monitors.dropped.Add(1)
}

func (m *monitor) add(line []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return
	}
	if m.bytes == 0 {
		m.session.Client.Wake()
	}
	bytes := m.bytes + len(line)
	// A chunk may have grown to twice its length.
	if m.dropped > 0 || bytes > maxMonitorBytes || !m.account.Resize(2*int64(bytes)) {
		m.drop()
		return
	}
	if len(m.chunks) == 0 || len(m.chunks[len(m.chunks)-1]) >= monitorChunk {
		m.chunks = append(m.chunks, nil)
	}
	last := &m.chunks[len(m.chunks)-1]
	*last, m.bytes = append(*last, line...), bytes
}

// Monitoring reports whether the client has sent MONITOR.
func (s *Session) Monitoring() bool { return s.monitor != nil }

// AppendMonitored appends some of the lines that wait for a monitoring client, and wakes it again if more do.
// Call it only while the client keeps up: what stays here is bounded.
func (s *Session) AppendMonitored(out []byte) []byte {
	m := s.monitor
	if m.command.Check(s.Account().User(), nil) != nil {
		s.Kill()
		return out
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.chunks) > 0 {
		out, m.bytes = append(out, m.chunks[0]...), m.bytes-len(m.chunks[0])
		m.chunks[0], m.chunks = nil, m.chunks[1:]
		m.account.Resize(2 * int64(m.bytes))
	}
	if len(m.chunks) > 0 {
		s.Client.Wake()
	} else if m.dropped > 0 {
		out, m.dropped = fmt.Appendf(appendLineStart(out, 0, "bloomd"), " \"... (%d commands dropped)\"\r\n", m.dropped), 0
	}
	return out
}

func appendLineStart(line []byte, db int, origin string) []byte {
	now := time.Now()
	return fmt.Appendf(line, "+%d.%06d [%d %s]", now.Unix(), now.Nanosecond()/1000, db, origin)
}

// appendLine appends a request as a simple string, in Redis's format.
func (s *Session) appendLine(line []byte, c *Command, args [][]byte) []byte {
	line = appendLineStart(line, s.DB(), s.origin())
	for i := range args {
		line = append(line, ' ', '"')
		if len(line) >= monitorLineBytes {
			line = append(fmt.Appendf(line, moreArguments, len(args)-i), '"')
			break
		}
		word := c.shownWord(args, i)
		if line = appendEscaped(line, word[:min(len(word), monitorWordBytes)]); len(word) > monitorWordBytes {
			line = fmt.Appendf(line, moreBytes, len(word)-monitorWordBytes)
		}
		line = append(line, '"')
	}
	return append(line, "\r\n"...)
}

// origin returns where the running request came from.
func (s *Session) origin() string {
	if s.scripted {
		return "lua"
	}
	return s.Addr()
}

// appendEscaped leaves only printable ASCII. strconv's escapes would include \f, \v and \u, which redis-cli does not read.
func appendEscaped(text, word []byte) []byte {
	const special, letters, digits = "\\\"\n\r\t\a\b", `\"nrtab`, "0123456789abcdef"
	for _, char := range word {
		if char >= ' ' && char <= '~' && char != '\\' && char != '"' {
			text = append(text, char)
		} else if i := strings.IndexByte(special, char); i >= 0 {
			text = append(text, '\\', letters[i])
		} else {
			text = append(text, '\\', 'x', digits[char>>4], digits[char&15])
		}
	}
	return text
}
