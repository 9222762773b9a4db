package session

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// enoughReplies is how many bytes of replies end a batch early, so that they can be sent.
const enoughReplies = 256 << 10

// Execute appends to out one reply for each of the batch's first requests, and returns for how many:
// at least one. What the replies report is durable by then, or in a group committed.
//
// Every request goes this way, whether it comes from a socket, a transaction's queue, a script or another node:
//
//	resolve once (commandAt) → authorise (admit) → route (router.go) → run (hook.go) → await (await.go)
func (s *Session) Execute(out []byte, batch resp.Batch) (_ []byte, done int) {
	s.Reply.Buffer, s.work = out, scratches.Get().(*scratch)
	s.work.batch = batch
	s.beginBatch()
	for done < batch.Len() && !s.quitting && len(s.Reply.Buffer)-len(out) < enoughReplies {
		n := s.step(&s.work.batch, done)
		if n == 0 && done == 0 && s.router != nil {
			n = s.router.awaitSlot(&s.work.batch)
		} else if n == 0 {
			break
		}
		if s.caching && n > 0 {
			s.endCaching(s.table.commandAt(&s.work.batch, done))
		}
		done += n
	}
	s.work.releaseItems()
	now, waits := s.stopClock(), len(s.work.spans) > 0
	s.await(done < batch.Len())
	if waits {
		now = s.Engine.Uptime()
	}
	if s.wrote && done == batch.Len() { // the pipeline goes on only if more of it has arrived
		s.wrote = s.Client.BufferedInput != nil && s.Client.BufferedInput()
	}
	s.work.tally.OutputBytes += uint64(len(s.Reply.Buffer) - len(out))
	s.publishAt(now)

	s.work.recycle()
	out, s.Reply.Buffer, s.work = s.Reply.Buffer, nil, nil
	return out, done
}

// step answers request i, and any after it that run together with it. It returns how many
// it answered, or 0 if request i has to wait: for the batch so far, or for its slot to finish moving.
func (s *Session) step(batch *resp.Batch, i int) int {
	s.user = s.Account().User()
	c, err := s.admit(batch, i)
	switch {
	case err != nil:
		s.refuse(c, err)
		return 1
	case s.transaction != nil && !c.Is(Immediate):
		s.enqueue(c, batch.At(i))
		return 1
	case s.router != nil:
		return s.router.route(c, batch, i)
	}
	return s.runHere(c, batch, i)
}

// admit returns a request's command, if there is one, and why the session may not run it.
func (s *Session) admit(batch *resp.Batch, i int) (*Command, error) {
	switch c := s.table.commandAt(batch, i); {
	case c == nil:
		return s.table.Resolve(batch.At(i))
	case !s.authenticated && !c.Is(NoAuth):
		return c, errNoAuth
	case s.transaction != nil && c.Is(NoMulti):
		return c, errNotInTransaction
	case s.user.Unrestricted():
		return c, s.refusal
	default:
		if err := s.authorize(c, batch.At(i)); err != nil {
			return c, err
		}
		return c, s.refusal
	}
}

// runHere runs request i on this node, with those that join it, and notes which replies depend on the await step.
func (s *Session) runHere(c *Command, batch *resp.Batch, i int) (n int) {
	start, access := len(s.Reply.Buffer), s.access(c, batch.At(i))
	if s.caching {
		alone := batch.Slice(i, i+1) // CLIENT CACHING applies to one command, so do not batch
		batch, i = &alone, 0
	}
	if access != route.Local && (s.router != nil || s.forwarded) {
		n = s.runInSlot(c, batch, i, access)
	} else {
		s.slot = keyspace.NoSlot
		n = s.run(c, batch, i)
	}
	switch {
	case len(s.Reply.Buffer) == start: // it was refused, or has no reply
	case access == route.Write:
		s.awaitReplies(start, n, written)
	case access != route.Local && s.router != nil:
		s.awaitReplies(start, n, read)
	}
	return n
}

// call calls the handler of request i, and returns how many requests that answered.
func (s *Session) call(c *Command, batch *resp.Batch, i int) int {
	if s.work.itemScratch == nil {
		s.work.itemScratch = itemScratches.Get().(*itemScratch)
	}
	if s.isolated && s.Engine.Options.Keyspace.Clustered() {
		if err := s.admitNested(c, batch.At(i)); err != nil {
			s.Fail(err)
			return 1
		}
	}
	if s.tracker != nil && c.Is(ReadOnly) {
		s.track(c, batch.At(i))
	}
	if c.Is(Write) {
		s.expectRecord()
	}
	if c.RunMany != nil {
		before := s.work.tally.failures
		n := c.RunMany(s, c, batch, i)
		s.work.tally.countKeys(c, 1, s.Keys.TakeMisses(), n)
		s.Engine.errors.countFailures(c, s.work.tally.failures-before)
		return n
	}
	if c.Is(Scripted) {
		s.prefetchScripts(batch, i)
	}
	start := len(s.Reply.Buffer)
	err := c.Run(s, batch.At(i))
	switch {
	case err == nil:
	case errors.Is(err, route.ErrUnavailable) && !s.isolated:
		s.awaitReplies(len(s.Reply.Buffer), 1, refused)
	default:
		s.Fail(err)
	}
	if s.forwarded && c.FollowUp != nil {
		s.markOutcome(err)
	}
	s.countCall(c, batch.At(i), err != nil || c.Is(Scripted) && s.countReturnedError(start))
	return 1
}

// Fail answers a request with an error.
func (s *Session) Fail(err error) {
	if errors.Is(err, route.ErrUnavailable) && !s.isolated {
		err = errSkipped // the leadership ended in the middle of a run of adds
	}
	reply := ErrorReply(err)
	if s.Keys.Failure() == nil { // otherwise the transaction fails as a whole, and this reply is taken back
		s.countError(reply)
		s.logRefusal(reply)
	}
	s.Reply.Error(reply)
}
