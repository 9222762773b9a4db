package cluster

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// outgoing is what a source's leader knows of an attempt that it began.
type outgoing struct {
	load     keyspace.Load
	measured bool
	export   *keyspace.Export // nil until the target has let it in
	portions uint64
	sent     int64
	openings uint64 // see [keyspace.Keyspace.Openings]
	waited   int    // ticks since writers were last let in
}

// countWait takes a tick, and returns for how many writers have been held without a break.
func (out *outgoing) countWait(phase Phase, openings uint64) int {
	if phase != Frozen && (openings != out.openings || !out.export.Backlogged()) {
		out.waited = 0
	}
	out.waited, out.openings = out.waited+1, openings
	return out.waited
}

// ErrBusy refuses a change of a shard that takes part in a move, or is still dropping the keys of one.
var ErrBusy = errors.New(report.Busy)

// Start begins a move of slots that this shard owns.
func (m *Machine) Start(slots *slot.Set, to ID) error {
	s, err := m.store.State()
	if err != nil {
		return err
	}
	switch target, known := s.Shard(to); {
	case s.Move != nil && s.Move.Target == to && s.Move.Slots == *slots:
		return nil
	case s.Move != nil:
		return ErrBusy
	case s.Outdated:
		return errOutdated
	case !known || target.Removed || to == s.Self:
		return errors.New("the target is not another shard of this cluster")
	case slots.Empty() || !slots.Without(s.served()).Empty():
		return errors.New("the slots do not all belong to one shard")
	}
	return m.attempt(s, Move{Source: s.Self, Target: to, Epoch: s.Epoch() + 1, Slots: *slots})
}

// Cancel abandons the move from this shard, unless that has been decided. A target that is not empty has to be the move's.
func (m *Machine) Cancel(target ID) error {
	s, err := m.store.State()
	if err != nil || !s.Move.undecided() || target != "" && target != s.Move.Target {
		return nil
	}
	return m.abandon(s, "it was cancelled")
}

func (m *Machine) endAttempt() {
	if m.out != nil {
		m.out.export.Close()
		m.out = nil
	}
}

func (m *Machine) attempt(s *State, move Move) error {
	m.endAttempt()
	next := *s
	move.Serial = s.Revision + 1
	next.Move, next.Failure = move.in(Copying), ""
	err := m.log(next, nil)
	if err == nil {
		m.out, m.pause, m.silence = new(outgoing), int(move.Retries), 0
	}
	return err
}

// retry begins the move again, which also thaws its slots.
func (m *Machine) retry(s *State, reason string) error {
	move := *s.Move
	if move.Retries++; move.Retries > maxRetries {
		return m.abandon(s, fmt.Sprintf("it failed %d times, and the last time %s", move.Retries, reason))
	}
	return m.attempt(s, move)
}

func (m *Machine) abandon(s *State, reason string) error {
	m.endAttempt()
	next := *s
	next.Move, next.Failure = nil, reason
	err := m.log(next, nil)
	if err == nil {
		m.abort = s.message(Abort)
	}
	return err
}

func (m *Machine) nextAsSource(s *State, vetted bool) (message *Message, more bool, err error) {
	switch out := m.out; {
	case out == nil && s.Move.Phase != Released:
		err = m.retry(s, "the source's leader changed")
		return nil, err == nil, err
	case m.pause > 0:
		return nil, false, nil
	case s.Move.Phase == Released:
		return s.message(Commit), false, nil
	case out.export == nil && !vetted && m.silence > patienceTicks:
		err = m.abandon(s, "the source has not heard from all other shards since its start")
		return nil, err == nil, err
	case out.export == nil && !vetted:
		return nil, false, nil
	case out.export == nil:
		message = s.message(Begin)
		message.From, message.Load = s.self(), m.measure(&s.Move.Slots)
		return message, false, nil
	case s.Move.Phase == Copying && out.export.NearlyDone():
		err = m.logMove(s, s.Move.in(Frozen), func() error {
			if !out.export.NearlyDone() {
				return errMoreToCopy
			}
			return nil
		})
		if m.silence = 0; err == nil || errors.Is(err, errMoreToCopy) {
			return nil, true, nil
		}
		return nil, false, err
	}
	message = s.message(Data)
	if message.Portion, err = m.out.export.Take(); err != nil {
		err = m.abandon(s, err.Error())
		return nil, err == nil, err
	}
	message.Number, message.Portion.Last = m.out.portions, message.Portion.Last && s.Move.Phase == Frozen
	m.out.portions++
	for _, block := range message.Portion.Blocks {
		m.out.sent += int64(len(block))
	}
	return message, false, nil
}

var errMoreToCopy = errors.New("a large filter has just been made")

func (m *Machine) measure(slots *slot.Set) keyspace.Load {
	if out := m.out; !out.measured {
		for at := range slots.All() {
			load := m.store.Keys.SlotLoad(at)
			out.load = keyspace.Load{Keys: out.load.Keys + load.Keys, Memory: out.load.Memory + load.Memory, Bytes: out.load.Bytes + load.Bytes}
		}
		out.measured = true
	}
	return m.out.load
}

func (m *Machine) answeredAsSource(s *State, message *Message, answer Answer) error {
	reason := cmp.Or(answer.Reason, "it does not answer")
	if answer.Verdict == Done {
		m.silence = 0
	}
	switch {
	case message.Kind == Commit && answer.Verdict == Done:
		return m.logMove(s, nil, nil)
	case message.Kind == Commit:
		m.pause = 1
	case m.out == nil: // it could not log the end of this attempt, and Next tries again
	case answer.Verdict == Refused:
		return m.abandon(s, "the target refused it: "+reason)
	case answer.Verdict == Lost || message.Kind == Data && answer.Verdict != Done:
		return m.retry(s, "the target broke it off: "+reason)
	case answer.Verdict != Done && m.silence > patienceTicks:
		return m.abandon(s, "the target did not let it begin: "+reason)
	case answer.Verdict != Done:
		m.pause = 1
	case message.Kind == Begin:
		m.out.export = m.store.Keys.Export(&s.Move.Slots, m.step)
	case message.Portion.Last:
		m.endAttempt()
		next := *s
		next.Map, next.Move = s.after(s.Move), s.Move.in(Released)
		return m.log(next, nil)
	}
	return nil
}

// outcome answers Ask. A source stays Released until its target owns the slots, so an attempt that it no longer has was
// abandoned. The exception is a target that was rebuilt from a node that had missed step 6: the map shows that case.
func (s *State) outcome(move *Move) Answer {
	moved := !s.anyOf(&move.Slots, func(r Range) bool { return r.Owner != move.Target || r.Epoch != move.Epoch })
	switch {
	case s.Move.is(move) && s.Move.Phase == Released, moved:
		return Answer{Verdict: Done}
	case s.Move.is(move):
		return Answer{Verdict: Later}
	}
	return Answer{Verdict: Lost}
}
