package disk

import (
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// After it has yielded, work runs for at least 1/workShare of the time that it waited.
	workShare = 4
	// Work that may rest does so for restTime after each burstTime of work.
	burstTime = 250 * time.Microsecond
	restTime  = 3 * time.Millisecond

	uncacheStep = 512 << 10
)

// A Pacer lets background work give way to connections, even on one core.
//
// [runtime.Gosched] does not do that, because Go polls the network only when
// nothing can run, and a sleep takes a millisecond on an idle server. So a
// Pacer waits for a pipe that is already readable, which queues the caller
// behind every connection that has a request: an idle server loses a few
// microseconds, and a request waits for one step of the work at most.
//
// Work also delays requests in ways that no step can bound: by collections, page
// faults and a busy disk. Work that is in no hurry rests between its steps, so
// that few requests meet one of those.
//
// A nil Pacer does not pace.
type Pacer struct {
	shouldRest func() bool // may be nil

	mu                  sync.Mutex
	reader, writer      *os.File // nil where there is no pipe to wait for
	nextYield, nextRest time.Time
	rested              bool
}

// NewPacer returns a Pacer, which must be closed. Steps ask shouldRest, unless that is nil.
func NewPacer(shouldRest func() bool) *Pacer {
	reader, writer, err := os.Pipe()
	if err != nil {
		return &Pacer{shouldRest: shouldRest}
	}
	return &Pacer{shouldRest: shouldRest, reader: reader, writer: writer}
}

// Step is called between small steps of work.
func (p *Pacer) Step() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	began := time.Now()
	if p.shouldRest != nil && began.After(p.nextRest) && p.shouldRest() {
		time.Sleep(restTime)
		p.nextRest, p.rested = time.Now().Add(burstTime), true
		return
	}
	if began.Before(p.nextYield) {
		return
	}
	p.Yield()
	now := time.Now()
	p.nextYield = now.Add(now.Sub(began) / workShare)
}

// Rested reports whether a step has rested since the last call.
func (p *Pacer) Rested() (rested bool) {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	rested, p.rested = p.rested, false
	return rested
}

// Yield lets every connection that has a request go first. It is for one goroutine at a time.
func (p *Pacer) Yield() {
	if !p.waitForPoller() {
		runtime.Gosched()
	}
}

func (p *Pacer) waitForPoller() bool {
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

// Remove removes a file. Freeing the cached pages of a large one takes milliseconds, so that is done in steps.
func (p *Pacer) Remove(fs vfs.FS, path string) error {
	if file, err := fs.Open(path); err == nil {
		if info, err := file.Stat(); err == nil {
			for offset := int64(0); offset < info.Size(); offset += uncacheStep {
				Uncache(file, offset, uncacheStep)
				p.Step()
			}
		}
		file.Close()
	}
	return fs.Remove(path)
}

// Close releases the Pacer.
func (p *Pacer) Close() {
	if p != nil && p.reader != nil {
		p.reader.Close()
		p.writer.Close()
	}
}
