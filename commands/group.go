package commands

import (
	"bytes"
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/internal/replica"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// Clients retry after CLUSTERDOWN, some with their whole pipeline, so it is only for
// pipelines that changed nothing. None retries after UNCERTAIN.
var (
	errClusterDown = resp.Error("CLUSTERDOWN " + replica.ErrUnavailable.Error())
	errUncertain   = resp.Error("UNCERTAIN " + replica.ErrUncertain.Error())
	errSkipped     = resp.Error("UNCERTAIN this command did not run for lack of a majority, but a write in the same pipeline may have")
)

// A member answers one connection's requests on a node of a group. It cuts each
// batch into stretches, and has its session or the leader run them.
type member struct {
	session *Session
	client  *replica.Client
	// watchedAt is where WATCH ran. If that was on the leader, the session's own watch only stands in for it.
	watchedAt replica.Place

	out         []byte
	stretch     stretch   // the one being run
	unconfirmed []stretch // those that ran here
	wrote       bool      // a write of the batch has run, or may have
	refused     bool      // a request of the batch has been refused
}

// A stretch is consecutive requests that need the keyspace.
type stretch struct {
	requests resp.Batch
	kind     stretchKind
	need     replica.Need
	place    replica.Place
	done     int // how many are answered
	from, to int // where their replies are in out
}

type stretchKind uint8

const (
	plainStretch stretchKind = iota
	watchStretch             // one WATCH
	execStretch              // one EXEC
)

// InGroup is [Options.Wrap] for an engine with [Options.Group].
func InGroup(s *Session) Executor {
	return &member{session: s, client: s.engine.options.Group.NewClient()}
}

func (m *member) Close() {
	m.client.Close()
	m.session.Close()
}

func (m *member) Execute(out []byte, batch resp.Batch) (_ []byte, done int) {
	m.out = out
	for done < batch.Len() && !m.session.quitting && len(m.out)-len(out) < enoughReplies {
		n := m.step(batch.Slice(done, batch.Len()))
		if n == 0 {
			break
		}
		done += n
	}
	if !m.client.Confirm() {
		m.void()
	}
	// The rest of the pipeline may yet find a leader.
	more := m.session.client.MoreInput
	if m.wrote || m.refused && (done < batch.Len() || more != nil && more()) {
		m.forbidRetry(len(out))
	}
	clear(m.unconfirmed)
	out = m.out
	m.out, m.stretch, m.unconfirmed, m.wrote, m.refused = nil, stretch{}, m.unconfirmed[:0], false, false
	return out, done
}

// forbidRetry replaces each CLUSTERDOWN among the replies from start on.
func (m *member) forbidRetry(start int) {
	retried, replies := []byte("-CLUSTERDOWN "), m.out[start:]
	if !bytes.Contains(replies, retried) {
		return
	}
	out := resp.Writer{Buffer: slices.Clone(m.out[:start])}
	for len(replies) > 0 {
		length := replyLength(replies)
		if bytes.HasPrefix(replies, retried) {
			out.Error(errSkipped)
		} else {
			out.Buffer = append(out.Buffer, replies[:length]...)
		}
		replies = replies[length:]
	}
	m.out = out.Buffer
}

// step answers the first requests, and returns how many: none if the batch so far must be confirmed first.
func (m *member) step(rest resp.Batch) (done int) {
	s := m.session
	c, local := m.classify(rest.At(0))
	if local {
		if c != nil && (c.is(admin) || c.group == "cluster") && len(m.unconfirmed) > 0 {
			return 0 // it may take long, or wait for this very batch
		}
		m.out, done = s.Execute(m.out, rest.Slice(0, m.queued(rest)))
		return done
	}

	m.gather(c, rest)
	reply, err := m.client.Do(m.stretch.need, m)
	m.wrote = m.wrote || m.stretch.need == replica.LeaderToEdit && (err == nil || errors.Is(err, replica.ErrUncertain))
	switch {
	case errors.Is(err, replica.ErrConfirmFirst):
		return 0
	case err != nil:
		m.stretch.done = m.stretch.requests.Len()
		m.refuse(m.stretch, errors.Is(err, replica.ErrUncertain))
		m.ranElsewhere()
		if m.stretch.kind == watchStretch {
			s.watch.changed.Store(true) // a client that overlooks the error must not go on unguarded
		}
	case reply != nil:
		m.relay(reply)
		m.ranElsewhere()
		if s.tracker != nil && m.stretch.need == replica.LeaderToEdit {
			m.client.CatchUp() // so that the client's invalidations come with the reply
		}
	default:
		m.unconfirmed = append(m.unconfirmed, m.stretch)
	}
	return m.stretch.done
}

// classify returns a request's command, and whether the session can answer without the keyspace.
func (m *member) classify(args [][]byte) (c *command, local bool) {
	s := m.session
	if s.Access(args) == Local {
		return lookup(args[0]), true
	}
	c = lookup(args[0])
	return c, c.name == "watch" && s.transaction != nil // which is an error
}

// queued returns how many requests can go to the session at once: those that a transaction only queues, or else one.
func (m *member) queued(rest resp.Batch) (n int) {
	for ; m.session.transaction != nil && n < rest.Len(); n++ {
		if c := lookup(rest.At(n)[0]); c != nil && c.is(immediate) {
			break
		}
	}
	return max(n, 1)
}

// gather makes the stretch that begins with command c.
func (m *member) gather(c *command, rest resp.Batch) {
	s := m.session
	m.stretch = stretch{requests: rest.Slice(0, 1), need: needOf(rest.At(0))}
	switch {
	case c.name == "watch":
		m.stretch.kind = watchStretch
	case c.name == "exec":
		m.stretch.kind = execStretch
		if s.watch != nil {
			m.stretch.need = replica.Leader
		}
		for i := range s.transaction.queue.Len() {
			m.stretch.need = max(m.stretch.need, needOf(s.transaction.queue.At(i)))
		}
	case c.name == "config": // alone, so that relay finds its reply
	case !s.caching: // CLIENT CACHING applies to one command, so do not batch
		n := 1
		for ; n < rest.Len(); n++ {
			if c, local := m.classify(rest.At(n)); local || c.is(immediate) || c.name == "config" {
				break
			}
			m.stretch.need = max(m.stretch.need, needOf(rest.At(n)))
		}
		m.stretch.requests = rest.Slice(0, n)
	}
}

// needOf takes a request that has been admitted.
func needOf(args [][]byte) replica.Need {
	c, _ := resolve(args)
	switch access := c.accessFor(args); {
	case access == Write || access == Leader && c.name == "config|set":
		return replica.LeaderToEdit
	case access == Leader:
		return replica.Leader
	}
	return replica.AnyNode
}

// Run runs the stretch in the client's own session.
func (m *member) Run() {
	m.moveTo(replica.Here)
	m.stretch.from = len(m.out)
	m.out, m.stretch.done = m.session.Execute(m.out, m.stretch.requests)
	m.stretch.to = len(m.out)
	if m.stretch.kind == watchStretch {
		m.watchedAt = replica.Here
	}
}

// moveTo notes where the stretch runs. A watch that was set elsewhere cannot be checked there, so it counts as broken.
func (m *member) moveTo(place replica.Place) {
	m.stretch.place = place
	if w := m.session.watch; w != nil && m.stretch.kind != plainStretch && m.watchedAt != place {
		w.changed.Store(true)
	}
}

// ranElsewhere leaves the session as the stretch would have.
func (m *member) ranElsewhere() {
	s := m.session
	s.caching = false
	switch m.stretch.kind {
	case execStretch:
		s.endTransaction()
	case watchStretch:
		if m.watchedAt = m.stretch.place; s.watch == nil {
			s.watch = new(watch)
		}
	}
}

// refuse answers a stretch with errors.
func (m *member) refuse(refused stretch, mayHaveRun bool) {
	m.refused = true
	reply := resp.Writer{Buffer: m.out}
	for i := range refused.done {
		need := refused.need
		if refused.kind == plainStretch {
			need = needOf(refused.requests.At(i))
		}
		if mayHaveRun && need == replica.LeaderToEdit {
			reply.Error(errUncertain)
		} else {
			reply.Error(errClusterDown)
		}
	}
	m.out = reply.Buffer
}

// void turns the replies of the stretches that ran here into errors.
func (m *member) void() {
	replies, kept := m.out, 0
	m.out = nil
	for _, ran := range m.unconfirmed {
		m.out = append(m.out, replies[kept:ran.from]...)
		m.refuse(ran, true)
		kept = ran.to
	}
	m.out = append(m.out, replies[kept:]...)
}
