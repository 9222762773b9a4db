package server

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	inputSize = 64 << 10
	// maxParked is the longest start of a request that an idle connection moves out of its workspace.
	maxParked = inputSize / 2
	// maxPooled keeps the buffers of a rare large request or reply out of the pool.
	maxPooled = 512 << 10

	// A small workspace is for when memory is short. With a small request's cost it fits a lease's allowance.
	smallInput     = 1 << 10
	smallWorkspace = 3 << 10

	// largePatience is how long the buffers of a large request are kept for another, since making them takes longer than using them.
	largePatience = time.Second
)

// A workspace holds the buffers that a connection needs only while it has input.
type workspace struct {
	input  []byte // read and not yet parsed
	batch  resp.Batch
	output []byte

	neededAt time.Time // when a large one last held more than an ordinary one does
}

var (
	workspaces      = sync.Pool{New: func() any { return &workspace{input: make([]byte, 0, inputSize)} }}
	smallWorkspaces = sync.Pool{New: func() any { return &workspace{input: make([]byte, 0, smallInput)} }}
)

func (w *workspace) footprint() int64 {
	return int64(cap(w.input) + w.batch.Footprint() + cap(w.output))
}

// large reports whether the workspace has outgrown the pool.
func (w *workspace) large() bool { return cap(w.input) >= inputSize && w.footprint() > maxPooled }

// afterExecute notes that a large workspace is still needed, and keeps a small one small.
func (w *workspace) afterExecute() {
	if max(len(w.input), len(w.output)) > inputSize {
		w.neededAt = time.Now()
	}
	if cap(w.input) == smallInput && w.footprint() > smallWorkspace {
		w.output = nil
	}
}

func (w *workspace) recycle() {
	switch size := w.footprint(); {
	case cap(w.input) >= inputSize && size <= maxPooled:
		workspaces.Put(w)
	case cap(w.input) == smallInput && size <= smallWorkspace:
		smallWorkspaces.Put(w)
	}
}

// unparsed returns the start of a request, if there is one.
func (c *conn) unparsed() []byte {
	if c.work == nil {
		return c.parked
	}
	return c.work.input
}

// space returns room for the next read, for which it may have to wait.
func (c *conn) space() ([]byte, error) {
	if c.work == nil || len(c.work.input) == cap(c.work.input) {
		if err := c.enlarge(); err != nil {
			return nil, err
		}
	}
	input := c.work.input
	end := cap(input)
	if c.lease.HasTurn() && c.lease.Contended() {
		// Read little beyond this request: with the start of the next, the lease could not give up the turn.
		end = min(end, max(c.parser.Pending().Least, len(input)+smallInput))
	}
	return input[len(input):end], nil
}

// enlarge moves the unparsed input to a workspace with room for more.
func (c *conn) enlarge() error {
	have := len(c.unparsed())
	if have < inputSize && (c.largeReads || have >= smallInput || c.server.budget.Ample()) {
		work := workspaces.Get().(*workspace)
		if c.afford(work.footprint()) {
			c.moveTo(work)
			return nil
		}
		workspaces.Put(work)
	}
	if have < smallInput {
		if err := c.reserve(smallWorkspace); err != nil {
			return err
		}
		c.moveTo(smallWorkspaces.Get().(*workspace))
		return nil
	}

	pending := c.parser.Pending()
	size := nextInputSize(have, min(pending.Likely, c.limits().request.Request))
	err := c.reserve(int64(size))
	if tooLarge, ok := errors.AsType[budget.TooLargeError](err); ok {
		// The guess may be too high.
		if size -= int(tooLarge.Need - tooLarge.Most); size >= max(pending.Least, have+have/8) {
			err = c.reserve(int64(size))
		}
	}
	if err == nil {
		c.moveTo(&workspace{input: make([]byte, 0, size)})
	}
	return err
}

// nextInputSize grows a buffer in steps that end at a request's likely size, so that little
// is copied or left unused. It follows what has arrived: a request may announce any size.
func nextInputSize(have, likely int) int {
	size := likely + likely/32 + smallInput
	for size > 8*have {
		size /= 4
	}
	if have < maxPooled {
		return max(size, 2*have)
	}
	return max(size, have+have/4)
}

func (c *conn) moveTo(work *workspace) {
	work.input = append(work.input[:0], c.unparsed()...)
	// Only a small workspace goes back to its pool. An ordinary one that was too
	// small is dropped, or the next large request would get it and grow again.
	if c.work != nil && cap(c.work.input) == smallInput {
		c.work.recycle()
	}
	c.work, c.parked = work, nil
}

// releaseWorkspace gives the workspace back unless it is about to be used again. It must not interrupt the arrival of a request.
func (c *conn) releaseWorkspace() {
	work := c.work
	if work == nil {
		return
	}
	yielding := c.lease.Contended() && (c.lease.HasTurn() || work.large())
	switch {
	case yielding:
	case work.large() && time.Since(work.neededAt) < largePatience && work.footprint() < c.server.budget.Largest()/4:
		return // more of the same may follow
	case c.active && len(work.input) > 0 && !work.large():
		return
	}
	if len(work.input) > maxParked {
		work.batch, work.output = resp.Batch{}, nil
		return
	}
	if len(work.input) > 0 {
		c.parked = bytes.Clone(work.input)
	}
	work.recycle()
	c.work = nil
}
