package session

import (
	"math"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// ErrNoRoom is the answer when [Session.AffordReply] says no.
const ErrNoRoom = resp.Error("OOM the reply has become larger than maxmemory-clients has room for now: try again")

// The arguments of [budget.Budget.NewAccount] for each kind of account: the bytes that it takes at a time, and the
// eighths of the budget that all accounts may fill before it stops growing. Invalidations have the highest
// limit, so that the others cannot crowd them out.
const (
	scriptCacheStep, scriptCacheEighths   = 256 << 10, 1
	monitorStep, monitorEighths           = 16 << 10, 1
	watchStep, watchEighths               = 256 << 10, 2
	invalidationStep, invalidationEighths = 4 << 10, 3
)

// Footprint returns the memory that the session holds between batches, beside its watches.
func (s *Session) Footprint() int64 {
	size := s.shown.LabelsSize() // which only this goroutine changes
	if t := s.transaction; t != nil {
		size += int64(t.bytes + t.queue.Footprint() + cap(t.block) - len(t.block)) // the words count twice, since the queue is copied as it grows
	}
	if s.tracker != nil {
		size += s.tracker.prefixBytes
	}
	return size
}

// Begin tells the session that there is memory for a plan, whose requests run next.
func (s *Session) Begin(plan Plan) {
	s.plan, s.replyRoom, s.scriptRoom, s.refusal = plan, plan.Reply, 0, nil
}

// Refuse makes the requests that run next fail for lack of memory, until Begin.
func (s *Session) Refuse(reason error) {
	s.Engine.Options.Budget.CountRefusal()
	s.plan, s.refusal = Plan{}, ErrorReply(reason)
}

// expectRecord is called before a write, and allocates a large record in one piece.
func (s *Session) expectRecord() {
	if s.plan.Record >= presizedRecord {
		s.Keys.ExpectRecord(int(s.plan.Record))
		s.plan.Record = 0
	}
}

// AffordReply reports whether the replies may grow by so many bytes. The plan
// falls short if the data has changed since, as it may within a transaction.
func (s *Session) AffordReply(bytes int64) bool {
	missing := int64(len(s.Reply.Buffer)) + bytes - s.replyRoom
	if missing <= budget.Allowance/4 || s.Client.Extend == nil {
		return true
	}
	missing += s.replyRoom / 4 // as the buffer grows
	if !s.Client.Extend(2*missing + s.replyRoom/4) {
		return false
	}
	s.replyRoom += missing
	return true
}

// ScratchRoom returns how much memory the running requests may take beside their replies.
func (s *Session) ScratchRoom() int64 {
	if s.Client.Extend == nil {
		return math.MaxInt64
	}
	return s.plan.Scratch
}
