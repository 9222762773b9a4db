package commands

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

const (
	errNotInTransaction = resp.Error("ERR Command not allowed inside a transaction")
	errAborted          = resp.Error("EXECABORT Transaction discarded because of previous errors.")
	errReplyTooLarge    = resp.Error("ERR the command ran, but the transaction's reply is too large to hold its answer")

	wordOverhead = resp.WordSize
	// blockSize is how much room for queued words is allocated at a time.
	blockSize = 32 << 10
	// maxPooledTransaction keeps the storage of a rare huge transaction out of the pool.
	maxPooledTransaction = 1 << 20
)

// A transaction is what has been queued since MULTI.
type transaction struct {
	queue   resp.Batch
	block   []byte // holds the latest words, which must outlive the read buffer
	bytes   int
	access  route.Access // the most that a queued command needs
	adds    bool         // whether one is an add, and
	bulky   bool         // whether one is bulky, for transactionClaim
	aborted bool
	// sizesFilters says that it has a write other than an add, which makes at most a filter with the defaults.
	sizesFilters bool
}

var transactions = sync.Pool{New: func() any { return new(transaction) }}

// note keeps what EXEC has to know of a queued request.
func (t *transaction) note(c *command, access route.Access) {
	t.access = max(t.access, access)
	t.adds, t.bulky = t.adds || c.isAdd(), t.bulky || c.is(bulky)
	t.sizesFilters = t.sizesFilters || c.is(write) && c.runMany == nil
}

func (t *transaction) append(c *command, args [][]byte) {
	t.queue.Append(args)
	*t.queue.Tag(t.queue.Len() - 1) = c.tag()
	queued := t.queue.At(t.queue.Len() - 1)
	for i, word := range queued {
		if len(word) > cap(t.block)-len(t.block) {
			t.block = make([]byte, 0, max(len(word), min(t.bytes, blockSize)))
		}
		start := len(t.block)
		t.block = append(t.block, word...)
		queued[i] = t.block[start:]
	}
}

// MULTI
func (s *Session) multi([][]byte) error {
	if s.transaction != nil {
		return errors.New("MULTI calls can not be nested")
	}
	s.transaction = transactions.Get().(*transaction)
	s.reply.OK()
	return nil
}

func (s *Session) enqueue(c *command, args [][]byte) {
	t := s.transaction
	if !t.aborted {
		for _, word := range args {
			t.bytes += len(word) + wordOverhead
		}
		if limit := s.engine.options.MaxTransaction; t.bytes > limit {
			s.refuse(c, fmt.Errorf("too big transaction (the limit is %d bytes)", limit))
			return
		}
		t.append(c, args)
		t.note(c, s.access(c, args))
	}
	s.reply.Status("QUEUED")
}

// refuse answers a request that cannot run or be queued, which dooms a transaction. c may be nil.
func (s *Session) refuse(c *command, err error) {
	if c != nil && c.is(commits) {
		s.endTransaction()
		err = resp.Error("EXECABORT Transaction discarded because of: " + err.Error())
	} else if s.transaction != nil {
		*s.transaction = transaction{aborted: true}
	}
	s.fail(err)
}

// DISCARD
func (s *Session) discard([][]byte) error {
	if s.transaction == nil {
		return errors.New("DISCARD without MULTI")
	}
	s.endTransaction()
	s.reply.OK()
	return nil
}

// EXEC
func (s *Session) exec([][]byte) error {
	t := s.transaction
	if t == nil {
		return errors.New("EXEC without MULTI")
	}
	defer s.endTransaction()
	if t.aborted {
		return errAborted
	}
	for {
		var merging <-chan struct{}
		var err error
		s.transact(s.transactionClaim(t), func() { merging, err = s.tryExec(t) })
		if merging == nil {
			return err
		}
		<-merging
	}
}

func (s *Session) execAccess([][]byte) route.Access {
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
func (s *Session) tryExec(t *transaction) (merging <-chan struct{}, _ error) {
	if s.watch.broken() {
		s.reply.NullArray()
		return nil, nil
	}
	if t.access == route.Write {
		if merging = s.keys.Merging(t.writesTo); merging != nil {
			return merging, nil
		}
		if err := s.checkRoom(t); err != nil {
			return nil, fmt.Errorf("the transaction was discarded: %w", err)
		}
	}
	s.runQueue(&t.queue)
	return nil, nil
}

func (s *Session) runQueue(queue *resp.Batch) {
	limit := len(s.reply.Buffer) + s.engine.options.MaxReply
	s.reply.Array(queue.Len())
	for i := 0; i < queue.Len(); {
		start := len(s.reply.Buffer)
		n := s.run(commandAt(queue, i), queue, i)
		// A few small requests can ask for any amount of data, and none can be sent from in here.
		if len(s.reply.Buffer)-start > n*len(errReplyTooLarge) && (len(s.reply.Buffer) > limit || !s.affordReply(0)) {
			s.reply.Buffer = s.reply.Buffer[:start]
			for range n {
				s.fail(errReplyTooLarge)
			}
		}
		i += n
	}
}

// atomically runs do apart from all other sessions.
func (s *Session) atomically(do func()) { s.transact(keyspace.Claim{}, do) }

// transact is atomically for writes that claim covers.
func (s *Session) transact(claim keyspace.Claim, do func()) {
	if s.isolated {
		do()
		return
	}
	s.isolated = true
	s.keys.Transact(claim, do)
	s.isolated = false
}

// endTransaction drops the queue, if there is one, and the watches.
func (s *Session) endTransaction() {
	s.stopWatching()
	if t := s.transaction; t != nil && t.bytes <= maxPooledTransaction {
		t.queue.Reset()
		*t = transaction{queue: t.queue, block: t.block[:0]}
		transactions.Put(t)
	}
	s.transaction = nil
}

// A watch learns whether any key given to WATCH has changed.
type watch struct {
	changed atomic.Bool
	expires int64 // when the first of them does, which may be before it is swept; 0 for never
}

func (w *watch) Changed(string, *keyspace.Session) { w.changed.Store(true) }
func (w *watch) Flushed()                          { w.changed.Store(true) }

func (w *watch) broken() bool {
	return w != nil && (w.changed.Load() || w.expires != 0 && w.expires <= fromNow())
}

// WATCH key [key ...]
func (s *Session) watchKeys(args [][]byte) error {
	if s.transaction != nil {
		return errors.New("WATCH inside MULTI is not allowed")
	}
	if s.watch == nil {
		s.watch = new(watch)
	}
	for _, key := range args[1:] {
		s.keys.Watch(key, s.watch)
		if at, _ := s.keys.Expiry(key); at != 0 && (s.watch.expires == 0 || at < s.watch.expires) {
			s.watch.expires = at
		}
	}
	s.reply.OK()
	return nil
}

func (s *Session) watchAccess([][]byte) route.Access {
	if s.transaction != nil {
		return route.Local // it is an error
	}
	return route.LeaderRead
}

// UNWATCH
func (s *Session) unwatch([][]byte) error {
	s.stopWatching()
	s.reply.OK()
	return nil
}

func (s *Session) stopWatching() {
	if s.watch != nil {
		s.engine.options.Keyspace.Unwatch(s.watch)
		s.watch = nil
	}
}
