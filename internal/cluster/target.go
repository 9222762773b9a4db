package cluster

import (
	"errors"
	"maps"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// incoming is what a target's leader knows of an attempt that it let in.
type incoming struct {
	stream   *keyspace.Import
	portions uint64
}

// answer is Done, or else Later with the reason why nothing could be logged.
func answer(err error) Answer {
	if err != nil {
		return Answer{Later, err.Error()}
	}
	return Answer{Verdict: Done}
}

func (m *Machine) handleAsTarget(s *State, message *Message) Answer {
	current := s.Move.is(&message.Move)
	switch {
	case message.Kind == Begin:
		return m.begin(s, message)
	case message.Kind == Data && current:
		return m.receive(s, message)
	case message.Kind == Data:
		return Answer{Lost, "its leader changed"}
	case !current: // it has been committed or aborted already
		return Answer{Verdict: Done}
	case message.Kind == Commit:
		return answer(m.own(s))
	}
	return answer(m.forget(s))
}

func (m *Machine) begin(s *State, message *Message) Answer {
	move := &message.Move
	switch {
	case s.Move.is(move) && m.in != nil && m.in.portions == 0: // the answer was lost
		return Answer{Verdict: Done}
	case move.Serial <= s.Seen[move.Source]:
		return Answer{Lost, "its leader changed"}
	case s.self().Removed:
		return Answer{Refused, "it has been removed from the cluster"}
	case s.Outdated:
		return Answer{Refused, "its directory is an old copy"}
	case s.withNewer(message.From).groupOf(move.Source) != message.From.Group:
		return Answer{Refused, "another group runs the source's shard"}
	case move.Slots.Overlaps(s.served()):
		return Answer{Refused, "it owns some of the slots"}
	case s.outdates(move):
		return Answer{Refused, "the source has lost some of the slots"}
	case s.Move != nil && s.Move.Source == move.Source:
		// A source makes a new attempt only once the last is over.
		if err := m.forget(s); err != nil {
			return answer(err)
		}
		return m.Handle(message, true)
	case s.Move != nil || m.store.Keys.Strays() > 0:
		return answer(ErrBusy)
	}
	stream, err := m.keys.Import(&move.Slots, message.Load)
	if err != nil {
		return Answer{Refused, err.Error()}
	}
	next := *s
	next.Map, next.Move, next.Seen = s.withNewer(message.From), move.in(Importing), maps.Clone(s.Seen)
	next.Seen[move.Source] = move.Serial
	if err = m.log(next, nil); err == nil {
		m.in, m.silence = &incoming{stream: stream}, 0
	}
	return answer(err)
}

func (m *Machine) receive(s *State, message *Message) Answer {
	in := m.in
	switch {
	case in == nil || message.Number > in.portions:
		return Answer{Lost, "its leader changed"}
	case message.Number < in.portions: // it has come twice
		return Answer{Verdict: Done}
	}
	err := in.stream.Apply(message.Portion)
	if err == nil && message.Portion.Last {
		err = m.logMove(s, s.Move.in(Received), in.stream.Check)
	}
	if err == nil {
		in.portions, m.silence = in.portions+1, 0
		return Answer{Verdict: Done}
	}
	_ = m.forget(s) // or Next does, since the stream has ended
	if errors.Is(err, keyspace.ErrImportLost) {
		return Answer{Lost, err.Error()}
	}
	return Answer{Refused, err.Error()}
}

func (m *Machine) endImport() {
	if m.in != nil {
		m.in.stream.Close()
		m.in = nil
	}
}

// forget ends an attempt that will never be released. What has arrived are strays, which Next drops.
func (m *Machine) forget(s *State) error {
	m.endImport()
	return m.logMove(s, nil, nil)
}

func (m *Machine) own(s *State) error {
	if s.Move.Phase != Received {
		return errors.New("it has not received the slots")
	}
	m.endImport()
	next := *s
	next.Map, next.Move = s.after(s.Move), nil
	return m.log(next, nil)
}

func (m *Machine) nextAsTarget(s *State) (message *Message, more bool, err error) {
	// A target may give up by itself until it has answered that it has everything. After that it has to
	// ask the source, unless that has left the cluster, which a shard does only when it has no move.
	if s.removed(s.Move.Source) || s.Move.Phase == Importing && (m.in == nil || m.silence > patienceTicks) {
		err = m.forget(s)
		return nil, err == nil, err
	}
	if m.silence >= silenceTicks && m.pause == 0 {
		return s.message(Ask), false, nil
	}
	return nil, false, nil
}

func (m *Machine) answeredAsTarget(s *State, answer Answer) error {
	switch answer.Verdict {
	case Done:
		return m.own(s)
	case Lost:
		return m.forget(s)
	case Later:
		m.silence = 0
	default:
		m.pause = 1
	}
	return nil
}
