package commands

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/collector"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// guestBytes is what a forwarded request takes however small it is. No connection's allowance pays for it.
const guestBytes = 8<<10 + budget.Allowance

// Memory returns what the stretch will take on the leader, beside its encoding.
func (m *member) Memory() int64 {
	s, requests := m.session, m.stretch.requests
	if m.stretch.kind == execStretch {
		requests = s.transaction.queue
	}
	cost := s.plan.Cost                                         // of a batch that has the stretch in it
	cost.Forwarded, cost.Scratch = 0, cost.Scratch+2*cost.Reply // the reply is encoded once more
	for i := range requests.Len() {
		cost.Scratch += int64((len(requests.At(i)) + 1) * resp.WordSize)
	}
	return guestBytes + cost.Bytes()
}

// A guestLease is a guest's part of the leader's budget.
type guestLease struct {
	budget.Lease
	changed chan struct{}
}

func newGuestLease(b *budget.Budget) *guestLease {
	l := &guestLease{changed: make(chan struct{}, 1)}
	l.Lease = b.NewLease(func() {
		select {
		case l.changed <- struct{}{}:
		default:
		}
	})
	return l
}

func (l *guestLease) extend(extra int64) bool {
	defer l.Cancel()
	granted, _ := l.Acquire(l.Size() + extra)
	return granted
}

// Reserve implements [replica.Guest].
func (g guest) Reserve(bytes int64, patience time.Duration) (granted bool, refusal []byte) {
	if patience == 0 {
		return g.lease.Try(bytes), nil
	}
	for timeout := time.After(patience); ; {
		granted, err := g.lease.Acquire(bytes)
		if granted {
			collector.MakeRoom(bytes)
			return true, nil
		} else if err != nil {
			g.session.engine.options.Budget.CountRefusal()
			reply := resp.Writer{Buffer: binary.LittleEndian.AppendUint32(nil, 1)}
			reply.Error(ErrorReply(err))
			return false, reply.Buffer
		}
		select {
		case <-g.lease.changed:
		case <-timeout:
			return false, nil
		}
	}
}

// Release implements [replica.Guest].
func (g guest) Release() { g.lease.Release() }

// begin lets the session make room for its record and reply at once.
func (g guest) begin(requests resp.Batch) {
	plan := g.session.Plan(requests, math.MaxInt64)
	plan.Reply = min(plan.Reply, g.lease.Size()/3)
	g.session.Begin(plan)
}
