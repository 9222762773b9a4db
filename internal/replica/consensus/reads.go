package consensus

import (
	"bytes"
	"encoding/binary"

	"go.etcd.io/raft/v3"
)

// readRetryTicks is how long a ReadIndex waits for its answer before it is sent again. The library drops some silently.
const readRetryTicks = 3

// A Read is one ReadIndex (thesis §6.4), which all who asked before it was sent share.
type Read struct {
	done  chan struct{}
	index uint64
	term  uint64 // in which this node led when the answer came, or 0

	previous <-chan struct{}
	joined   int // guarded by Replica.mu
	ticks    int // likewise
	context  []byte
}

// Done is closed once the read has its answer.
func (read *Read) Done() <-chan struct{} { return read.done }

func (read *Read) answered() bool {
	select {
	case <-read.done:
		return true
	default:
		return false
	}
}

// reads keeps one ReadIndex in flight, out. Those who ask meanwhile join next.
type reads struct {
	out, next *Read
	count     uint64
}

var closed = func() chan struct{} { c := make(chan struct{}); close(c); return c }()

// JoinRead returns a read that has not been sent yet, and how many have joined it now.
// One of them should call SendRead, once [Read.Previous] is done. Otherwise the next tick does.
func (r *Replica) JoinRead() (read *Read, joined int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reads.next == nil {
		r.reads.next = &Read{done: make(chan struct{}), previous: closed}
		if out := r.reads.out; out != nil {
			r.reads.next.previous = out.done
		}
	}
	r.reads.next.joined++
	return r.reads.next, r.reads.next.joined
}

// Previous is closed once no earlier read is out.
func (read *Read) Previous() <-chan struct{} { return read.previous }

// SendRead sends a read, and reports true, unless it has been sent or an earlier one is out.
func (r *Replica) SendRead(read *Read) (sent bool) {
	r.do(func() {
		if sent = r.reads.out == nil && r.reads.next == read; sent {
			r.startRead()
		}
	})
	return sent
}

func (r *Replica) startRead() {
	if r.reads.out == nil && r.reads.next != nil {
		r.reads.out, r.reads.next = r.reads.next, nil
		r.reads.count++
		r.reads.out.context = binary.AppendUvarint(binary.LittleEndian.AppendUint64(nil, r.Nonce), r.reads.count)
		r.sendRead()
	}
}

func (r *Replica) sendRead() {
	// A new leader must not answer before it has committed an entry of its term. The library sees to that, except for an only voter.
	if out := r.reads.out; out != nil && (r.state.RaftState != raft.StateLeader || r.leadership != nil) {
		out.ticks = 0
		r.raw.ReadIndex(out.context)
	}
}

func (r *Replica) tickReads() {
	if out := r.reads.out; out == nil {
		r.startRead()
	} else if out.ticks++; out.ticks >= readRetryTicks {
		r.sendRead()
	}
}

func (r *Replica) finishRead(state raft.ReadState) {
	if out := r.reads.out; out != nil && bytes.Equal(out.context, state.RequestCtx) {
		if out.index = state.Index; r.leadership != nil {
			out.term = r.leadership.Term
		}
		r.reads.out = nil
		close(out.done)
	}
}
