package commands

import (
	"errors"
	"strconv"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const errNoRoom = resp.Error("OOM the reply has become larger than maxmemory-clients has room for now: try again")

// The accounts of watches and of invalidations. Those have an eighth more, so that watches cannot crowd them out.
const (
	watchStep, watchEighths               = 256 << 10, 2
	invalidationStep, invalidationEighths = 4 << 10, 3
)

// Footprint returns the memory that the session holds between batches, beside its watches.
func (s *Session) Footprint() int64 {
	size := s.shown.labelsSize() // which only this goroutine changes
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
	s.plan, s.replyRoom, s.refusal = plan, plan.Reply, nil
}

// Refuse makes the requests that run next fail for lack of memory, until Begin.
func (s *Session) Refuse(reason error) {
	s.engine.options.Budget.CountRefusal()
	s.plan, s.refusal = Plan{}, ErrorReply(reason)
}

// expectRecord comes before a write.
func (s *Session) expectRecord() {
	if s.plan.Record >= presizedRecord {
		s.keys.ExpectRecord(int(s.plan.Record))
		s.plan.Record = 0
	}
}

// affordReply reports whether the replies may grow by so many bytes. The plan
// falls short if the data has changed since, as it may within a transaction.
func (s *Session) affordReply(bytes int64) bool {
	missing := int64(len(s.reply.Buffer)) + bytes - s.replyRoom
	if missing <= budget.Allowance/4 || s.client.Extend == nil {
		return true
	}
	missing += s.replyRoom / 4 // as the buffer grows
	if !s.client.Extend(2*missing + s.replyRoom/4) {
		return false
	}
	s.replyRoom += missing
	return true
}

// affordablePage returns a page of SCAN, which is shorter than asked for if memory is short.
func (s *Session) affordablePage(options scanOptions) (keys []string, next uint64, err error) {
	count := options.count
	if s.client.Extend != nil {
		count = int(min(int64(count), max(s.plan.Scratch/stringSize, keyPage)))
	}
	for ; count > 0; count /= 2 {
		if keys, next, err = s.matchKeys(options.pattern, options.cursor, count); err != nil || s.affordReply(keysReply(keys)) {
			return keys, next, err
		}
	}
	return nil, 0, errNoRoom
}

// maxMemoryClients is the setting of that name.
var maxMemoryClients = setting{
	func(t tunables) string { return strconv.FormatInt(t.maxMemoryClients, 10) },
	func(t *tunables, text []byte) (err error) {
		if t.maxMemoryClients, err = ParseSize(string(text)); err == nil && t.maxMemoryClients != 0 && t.maxMemoryClients < budget.Minimum {
			err = errors.New("expected at least 8mb, or 0 for no limit")
		}
		return err
	},
}
