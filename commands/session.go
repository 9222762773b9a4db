package commands

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// enoughReplies is how many bytes of replies end a batch early, so that they can be sent.
	enoughReplies = 256 << 10
	// maxPooledItems keeps the scratch space of a rare huge request out of the pool.
	maxPooledItems = 1 << 18
)

// A Session is one client's state. Only the goroutine of its connection may use it.
type Session struct {
	engine    *Engine
	client    Client
	id        int64
	connected time.Duration // by the engine's clock
	keys      *keyspace.Session

	reply resp.Writer // has a buffer only during Execute
	work  *scratch    // nil outside Execute

	// These hold for the requests that run next.
	plan      Plan
	replyRoom int64 // how long the replies may grow
	refusal   error

	authenticated bool
	quitting      bool
	killed        atomic.Bool

	transaction *transaction // between MULTI and EXEC
	isolated    bool         // inside EXEC
	watch       *watch       // after WATCH
	tracker     *tracker     // after CLIENT TRACKING ON
	caching     bool         // after CLIENT CACHING, for one command or transaction

	inputBytes uint64 // not yet in the shard
	shard      *shard
	shown      clientState // guarded by shard.mu
}

// scratch is what a session needs only while it runs a batch.
type scratch struct {
	batch  resp.Batch  // kept here, where taking its address allocates nothing
	writes []replySpan // the replies that are void unless the log takes the batch
	tally  tally
	*itemScratch
}

// itemScratch is the part that can be large. It is not held during the wait for the log, which thousands may be in.
type itemScratch struct {
	items   [][]byte // as long as the batch's longest run
	answers []bool

	hints      []keyspace.Hint
	prefetched int // requests ahead for which hints have been given
}

// A replySpan is a run of whole replies in the buffer.
type replySpan struct{ from, to, replies int }

var (
	scratches     = sync.Pool{New: func() any { return new(scratch) }}
	itemScratches = sync.Pool{New: func() any { return new(itemScratch) }}
)

func (w *scratch) recycle() {
	w.batch, w.writes = resp.Batch{}, w.writes[:0]
	scratches.Put(w)
}

func (w *itemScratch) recycle() {
	if cap(w.answers) <= maxPooledItems {
		clear(w.items) // or they would keep a huge read buffer alive
		if len(w.hints) > 0 {
			clear(w.hints[:cap(w.hints)])
		}
		w.items, w.hints, w.prefetched = w.items[:0], w.hints[:0], 0
		itemScratches.Put(w)
	}
}

// Execute runs requests in order, waits once for the log, and counts them once.
func (s *Session) Execute(out []byte, batch resp.Batch) (_ []byte, done int) {
	s.reply.Buffer, s.work = out, scratches.Get().(*scratch)
	s.work.batch, s.work.tally.began, s.work.itemScratch = batch, s.engine.uptime(), itemScratches.Get().(*itemScratch)
	for done < batch.Len() && !s.quitting && len(s.reply.Buffer)-len(out) < enoughReplies {
		done += s.dispatch(&s.work.batch, done)
	}
	s.work.itemScratch.recycle()
	s.work.itemScratch = nil
	if err := s.keys.Commit(); err != nil {
		s.voidWrites(err)
	}
	s.work.tally.OutputBytes += uint64(len(s.reply.Buffer) - len(out))
	s.publish()

	s.work.recycle()
	out, s.reply.Buffer, s.work = s.reply.Buffer, nil, nil
	return out, done
}

// dispatch answers request i, and any after it that run together with it. It returns how many that made.
func (s *Session) dispatch(batch *resp.Batch, i int) int {
	args := batch.At(i)
	c, err := s.admit(args)
	switch {
	case err != nil:
		s.refuse(c, err)
		return 1
	case s.transaction != nil && !c.is(immediate):
		s.enqueue(c, args)
		return 1
	case !s.caching:
		return s.run(c, batch, i)
	}
	alone := batch.Slice(i, i+1) // CLIENT CACHING speaks of this one only
	s.run(c, &alone, 0)
	s.caching = s.caching && (s.transaction != nil || c.name == "client|caching")
	return 1
}

// admit returns a request's command, if there is one, and why the session may not run it.
func (s *Session) admit(args [][]byte) (*command, error) {
	c, err := resolve(args)
	switch {
	case err != nil:
		return c, err
	case !s.authenticated && !c.is(noAuth):
		return c, errNoAuth
	case s.transaction != nil && c.is(noMulti):
		return c, errNotInTransaction
	case s.refusal != nil:
		return c, s.refusal
	}
	return c, nil
}

// run is dispatch for a request that has been admitted.
func (s *Session) run(c *command, batch *resp.Batch, i int) (n int) {
	start := len(s.reply.Buffer)
	if s.tracker != nil && c.is(readOnly) {
		s.track(c, batch.At(i))
	}
	if c.access == Write {
		s.expectRecord()
	}
	if c.runMany != nil {
		n = c.runMany(s, c, batch, i)
	} else {
		if err := c.run(s, batch.At(i)); err != nil {
			s.fail(err)
		}
		n = 1
		s.work.tally.count(c, 1)
	}
	if c.access == Write && !s.isolated {
		s.wrote(start, n)
	}
	return n
}

func (s *Session) fail(err error) {
	s.work.tally.Errors++
	s.reply.Error(ErrorReply(err))
}

// wrote notes that the replies from start on are those of writes.
func (s *Session) wrote(start, replies int) {
	writes, end := s.work.writes, len(s.reply.Buffer)
	if last := len(writes) - 1; last >= 0 && writes[last].to == start {
		writes[last].to = end
		writes[last].replies += replies
	} else {
		s.work.writes = append(writes, replySpan{start, end, replies})
	}
}

// voidWrites turns the replies of the batch's writes into errors, and keeps those of its reads.
func (s *Session) voidWrites(err error) {
	replies, kept := s.reply.Buffer, 0
	s.reply.Buffer = nil
	for _, span := range s.work.writes {
		s.reply.Buffer = append(s.reply.Buffer, replies[kept:span.from]...)
		for range span.replies {
			s.fail(err)
		}
		kept = span.to
	}
	s.reply.Buffer = append(s.reply.Buffer, replies[kept:]...)
}

// Access says what a request would need if it were the session's next.
func (s *Session) Access(args [][]byte) Access {
	c, err := s.admit(args)
	switch {
	case err != nil || s.transaction != nil && !c.is(immediate):
		return Local
	case c.name != "exec":
		return c.accessFor(args)
	case s.transaction == nil || s.transaction.aborted:
		return Local
	case s.watch != nil:
		return Leader
	}
	return s.transaction.access
}

// DB returns the selected database.
func (s *Session) DB() int { return s.keys.DB() }

// Protocol returns 2 or 3.
func (s *Session) Protocol() int {
	if s.reply.RESP3 {
		return 3
	}
	return 2
}

// Authenticated reports whether the client may run commands.
func (s *Session) Authenticated() bool { return s.authenticated }

// Quitting reports whether the connection is to close after the replies so far.
func (s *Session) Quitting() bool { return s.quitting }

// Killed reports whether the connection is to close at once. Any goroutine may ask.
func (s *Session) Killed() bool { return s.killed.Load() }

// CountInput adds to the bytes that INFO reports as received.
func (s *Session) CountInput(bytes int) { s.inputBytes += uint64(bytes) }

func (s *Session) kill() {
	s.killed.Store(true)
	s.client.Wake()
}

// Close forgets the session.
func (s *Session) Close() {
	s.endTransaction()
	s.stopTracking()
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	delete(s.engine.sessions, s.id)
}
