package session

import (
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// The tests need the real table, whose package imports this one.

const (
	MaxRunItems      = maxRunItems
	EnoughReplies    = enoughReplies
	ErrAborted       = errAborted
	ErrReplyTooLarge = errReplyTooLarge
	MaxDueBytes      = maxDueBytes
)

var ErrClusterDown, ErrSkipped, ErrUncertain = errClusterDown, errSkipped, errUncertain

// Access returns what a request needs if it is the session's next.
func (s *Session) Access(batch resp.Batch) route.Access {
	return s.access(s.table.commandAt(&batch, 0), batch.At(0))
}
