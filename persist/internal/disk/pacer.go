package disk

import (
	"os"
	"runtime"
	"sync"
	"time"
)

// Background work gets a turn of at least 1/workShare of the time that it stood aside.
const workShare = 4

// A Pacer lets background work give way to connections, even on one core.
//
// [runtime.Gosched] does not do that, because Go polls the network only when
// nothing can run, and a sleep takes a millisecond on an idle server. So a
// Pacer waits for a pipe that is already readable, which puts the caller in
// line with every connection that has a request: an idle server loses a few
// microseconds, and a request waits for one step of the work at most.
//
// A nil Pacer does not pace.
type Pacer struct {
	mu             sync.Mutex
	reader, writer *os.File // nil where there is no pipe to wait for
	turnEnds       time.Time
}

// NewPacer returns a Pacer, which must be closed.
func NewPacer() *Pacer {
	reader, writer, err := os.Pipe()
	if err != nil {
		return &Pacer{}
	}
	return &Pacer{reader: reader, writer: writer}
}

// Step is called between small steps of work.
func (p *Pacer) Step() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	began := time.Now()
	if began.Before(p.turnEnds) {
		return
	}
	if !p.waitInLine() {
		runtime.Gosched()
	}
	now := time.Now()
	p.turnEnds = now.Add(now.Sub(began) / workShare)
}

func (p *Pacer) waitInLine() bool {
	raw, err := p.reader.SyscallConn()
	if err != nil || runtime.GOOS == "windows" {
		return false
	}
	var token [1]byte
	sent := false
	err = raw.Read(func(uintptr) (done bool) {
		if sent {
			return true
		}
		_, err := p.writer.Write(token[:])
		sent = err == nil
		return !sent
	})
	if sent {
		_, _ = p.reader.Read(token[:])
	}
	return sent && err == nil
}

// Close releases the Pacer.
func (p *Pacer) Close() {
	if p != nil && p.reader != nil {
		p.reader.Close()
		p.writer.Close()
	}
}
