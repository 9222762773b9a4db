package session

import (
	"fmt"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

const (
	errNotInTransaction = resp.Error("ERR Command not allowed inside a transaction")
	errAborted          = resp.Error("EXECABORT Transaction discarded because of previous errors.")
	abortedBecause      = "EXECABORT Transaction discarded because of: "
	errReplyTooLarge    = resp.Error("ERR the command ran, but the transaction's reply is too large to hold its answer")

	queuedReply = "+QUEUED\r\n"

	// blockSize is how much room for queued words is allocated at a time.
	blockSize = 32 << 10
	// maxPooledTransaction keeps the storage of a rare huge transaction out of the pool.
	maxPooledTransaction = 1 << 20
)

// A transaction is what has been queued since MULTI.
type transaction struct {
	queue      resp.Batch
	block      []byte // holds the latest words, which must outlive the read buffer
	bytes      int
	access     route.Access // the most that a queued command needs
	aborted    bool
	admittedAs *acl.User     // the rules at MULTI
	scriptTime time.Duration // that its scripts have run for
}

var transactions = sync.Pool{New: func() any { return new(transaction) }}

// append copies a request whose words have size bytes.
func (t *transaction) append(c *Command, args [][]byte, size int) {
	if size > cap(t.block)-len(t.block) {
		t.block = make([]byte, 0, max(size, min(t.bytes, blockSize)))
	}
	queued, block := t.queue.Extend(len(args)), t.block
	*t.queue.Tag(t.queue.Len() - 1) = c.tag()
	for i, word := range args {
		start := len(block)
		block = append(block, word...)
		queued[i] = block[start:]
	}
	t.block = block
}

// InTransaction reports whether the client is between MULTI and EXEC.
func (s *Session) InTransaction() bool { return s.transaction != nil }

// OpenTransaction makes the session queue its requests. It must not be in a transaction.
func (s *Session) OpenTransaction() {
	s.transaction = transactions.Get().(*transaction)
	s.transaction.admittedAs = s.user
}

func (s *Session) enqueue(c *Command, args [][]byte) {
	t := s.transaction
	if err := s.misplaced(c, args); err != nil {
		s.refuse(c, err)
		return
	}
	if !t.aborted {
		size := int(SizeOf(args))
		t.bytes += size + len(args)*resp.WordSize
		if limit := s.Engine.Options.MaxTransaction; t.bytes > limit {
			s.refuse(c, fmt.Errorf("too big transaction (the limit is %d bytes)", limit))
			return
		}
		t.append(c, args, size)
		t.access = max(t.access, s.access(c, args))
	}
	s.Reply.Buffer = append(s.Reply.Buffer, queuedReply...)
}

// refuse answers a request that cannot run or be queued. An open transaction is then aborted. c may be nil.
func (s *Session) refuse(c *Command, err error) {
	if c != nil {
		s.Engine.errors.rejected[c.index].Add(1)
	}
	if c != nil && c.Is(Commits) {
		s.EndTransaction()
		err = resp.Error(abortedBecause + err.Error())
	} else if s.transaction != nil {
		*s.transaction = transaction{aborted: true}
	}
	s.Fail(err)
}

// RunTransaction runs and answers the queued requests as one step, and ends the transaction, which must be open.
func (s *Session) RunTransaction() error {
	t := s.transaction
	defer func() {
		if !s.Keys.Displaced() { // otherwise its slot has begun to move, and it runs again
			s.EndTransaction()
		}
	}()
	if t.aborted {
		return errAborted
	}
	size := 0
	if t.access == route.Write {
		size = t.bytes
	}
	for {
		var merging <-chan struct{}
		if err := s.Transact(size, func() { merging = s.tryExec(t) }); err != nil {
			return fmt.Errorf("the transaction was discarded: %w", err)
		}
		if merging == nil {
			return nil
		}
		<-merging
	}
}

// TransactionAccess returns what [Session.RunTransaction] needs.
func (s *Session) TransactionAccess() route.Access {
	switch t := s.transaction; {
	case t == nil || t.aborted:
		return route.Local
	case s.watch != nil:
		return max(t.access, route.LeaderRead)
	default:
		return t.access
	}
}

// tryExec runs a transaction, unless it has to wait for a merge into one of its keys.
func (s *Session) tryExec(t *transaction) (merging <-chan struct{}) {
	if s.watch.broken() {
		s.Reply.NullArray()
		return nil
	}
	if t.access == route.Write {
		if merging = s.Keys.Merging(s.writesTo); merging != nil {
			return merging
		}
	}
	s.runQueue(&t.queue)
	return nil
}

// writesTo reports whether a queued write names a key.
func (s *Session) writesTo(key string) bool {
	for c, args := range s.table.requestsOf(&s.transaction.queue) {
		if c.Is(Write|Scripted) && containsKey(c.KeysOf(args), key) {
			return true
		}
	}
	return false
}

func (s *Session) runQueue(queue *resp.Batch) {
	limit := len(s.Reply.Buffer) + s.Engine.Options.MaxReply
	s.Reply.Array(queue.Len())
	for i := 0; i < queue.Len() && s.Keys.Failure() == nil; {
		start := len(s.Reply.Buffer)
		n := s.run(s.table.commandAt(queue, i), queue, i)
		// A few small requests can ask for any amount of data, and nothing can be sent while the transaction holds the locks.
		if len(s.Reply.Buffer)-start > n*len(errReplyTooLarge) && (len(s.Reply.Buffer) > limit || !s.AffordReply(0)) {
			s.Reply.Buffer = s.Reply.Buffer[:start]
			for range n {
				s.Fail(errReplyTooLarge)
			}
		}
		i += n
	}
}

// EndTransaction drops the queue, if there is one, and the watches.
func (s *Session) EndTransaction() {
	s.StopWatching()
	if t := s.transaction; t != nil && t.bytes <= maxPooledTransaction {
		t.queue.Reset()
		*t = transaction{queue: t.queue, block: t.block[:0]}
		transactions.Put(t)
	}
	s.transaction = nil
}
