package server

import (
	"bytes"
	"sync"

	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	inputSize = 64 << 10
	// minRead is the least room that a read is given.
	minRead = 4 << 10
	// maxParked is the longest start of a request that a resting connection moves out of its workspace.
	maxParked = inputSize / 2
	// maxPooled keeps the buffers of a rare huge request or reply out of the pool.
	maxPooled = 2 << 20
)

// A workspace holds the buffers that a connection needs only while it has input.
type workspace struct {
	input  []byte // read and not yet parsed
	batch  resp.Batch
	output []byte
}

func (w *workspace) huge() bool { return max(cap(w.input), cap(w.output)) > maxPooled }

var workspaces = sync.Pool{New: func() any { return &workspace{input: make([]byte, 0, inputSize)} }}

// space returns room for the next read. It grows with what has arrived, never with what a request announces.
func (c *conn) space() []byte {
	if c.work == nil {
		c.work = workspaces.Get().(*workspace)
		c.work.input, c.parked = append(c.work.input[:0], c.parked...), nil
	}
	input := c.work.input
	if cap(input)-len(input) < minRead {
		input = append(make([]byte, 0, 2*cap(input)), input...)
		c.work.input = input
	}
	return input[len(input):cap(input)]
}

// release gives the workspace back, unless it holds more than most bytes of a request.
func (c *conn) release(most int) {
	work := c.work
	if work == nil || len(work.input) > most {
		return
	}
	if len(work.input) > 0 {
		c.parked = bytes.Clone(work.input)
	}
	if !work.huge() {
		workspaces.Put(work)
	} else if c.active || c.expecting {
		return // more of the same may follow
	}
	c.work = nil
}
