package session

import (
	"math"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/collector"
	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// forwardedBytes is what a forwarded request takes however small it is. No connection's allowance pays for it.
const forwardedBytes = 8<<10 + budget.Allowance

// Memory returns what the segment will take on the leader, beside its encoding. It goes by
// the plan of the batch that has the segment in it, since the leader must know before it can read the requests.
func (r *router) Memory() int64 {
	s, requests := r.session, r.forwardedRequests()
	cost := s.plan.Cost
	cost.Forwarded, cost.Scratch = 0, cost.Scratch+2*cost.Reply // the reply is encoded once more
	for i := range requests.Len() {
		cost.Scratch += int64((len(requests.At(i)) + 1) * resp.WordSize)
	}
	return forwardedBytes + cost.Bytes()
}

// A forwardedLease is a forwarded session's part of the leader's budget.
type forwardedLease struct {
	budget.Lease
	changed notify.Wakeup
}

func newForwardedLease(b *budget.Budget) *forwardedLease {
	changed := notify.NewWakeup()
	return &forwardedLease{b.NewLease(changed.Wake), changed}
}

func (l *forwardedLease) extend(extra int64) bool {
	defer l.Cancel()
	granted, _ := l.Acquire(l.Size() + extra)
	return granted
}

// Reserve implements [route.ForwardedSession].
func (f forwardedSession) Reserve(bytes int64, patience time.Duration) (granted bool, refusal []byte) {
	if patience == 0 {
		return f.lease.Try(bytes), nil
	}
	for timeout := time.After(patience); ; {
		granted, err := f.lease.Acquire(bytes)
		if granted {
			collector.MakeRoom(bytes)
			return true, nil
		} else if err != nil {
			f.session.Engine.Options.Budget.CountRefusal()
			f.session.logRefusal(ErrorReply(err))
			return false, refuseSegment(err)
		}
		select {
		case <-f.lease.changed:
		case <-timeout:
			return false, nil
		}
	}
}

// Release implements [route.ForwardedSession].
func (f forwardedSession) Release() { f.lease.Release() }

// begin plans a segment, so that the session can allocate its record and its reply in one piece each.
func (f forwardedSession) begin(requests resp.Batch) {
	plan := f.session.Plan(requests, math.MaxInt64)
	plan.Reply = min(plan.Reply, f.lease.Size()/3)
	f.session.Begin(plan)
}
