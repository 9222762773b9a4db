package cluster

import (
	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// A Kind is what a message of a move asks for.
type Kind uint8

// The source sends all kinds but Ask.
const (
	Begin  Kind = iota + 1 // step 1
	Data                   // step 2, and with the last portion step 4
	Commit                 // step 6
	Abort                  // may be lost, since a target that hears nothing asks
	Ask                    // what has become of the move
)

// A Message goes from one side of a move to the other's leader.
type Message struct {
	Kind    Kind
	Cluster ID
	To      ID
	Move    Move

	From    Shard         // in Begin
	Load    keyspace.Load // in Begin
	Number  uint64        // of a portion, from 0
	Portion keyspace.Portion
}

// A Verdict is the answer to a message.
type Verdict uint8

// The verdicts. To Ask, Done means released, Later undecided, and Lost abandoned.
const (
	NoAnswer Verdict = iota
	Done
	Later   // send it again
	Lost    // the attempt is over, and another may succeed
	Refused // no attempt would succeed
)

// An Answer is a verdict with its reason.
type Answer struct {
	Verdict Verdict
	Reason  string
}

// NeedsCommit reports whether a message may leave only once all that its machine could see is committed under its
// leadership. Data need not wait: the release, which alone makes it count, follows it in the same leader's log.
func (m *Message) NeedsCommit() bool { return m.Kind != Data }

// NeedsCommit is the same for the answer to a message.
func (a Answer) NeedsCommit(m *Message) bool {
	return m.Kind != Data || m.Portion.Last || a.Verdict != Done
}

// These count ticks, each a fifth of the election timeout.
const (
	// stallTicks is how long writers may wait for the other side of a move. Their own patience is 25.
	stallTicks = 20
	// silenceTicks is how long a target waits for a message before it asks.
	silenceTicks = 10
	// patienceTicks is how long a move waits for a shard that is busy or out of reach, while it may still give up.
	patienceTicks = 200
	// maxRetries is how often a move begins again before it is abandoned.
	maxRetries = 8
)

// A Machine changes a shard's state, for one term of its leader. Its methods must be
// called one at a time, where the group lets commands run on the keyspace.
//
// Its owner calls Next after anything has happened, sends the message, and calls Answered before the next Next.
type Machine struct {
	store *Store
	keys  *keyspace.Session
	step  int

	out   *outgoing // nil until this leader has begun an attempt
	in    *incoming // nil unless it has let one in
	abort *Message  // to be sent once

	pause   int // ticks before the next message
	silence int // ticks since the other side last made progress
}

// NewMachine returns a machine whose streams advance by step bytes at a time: see [keyspace.ExportStep].
func NewMachine(store *Store, step int) *Machine {
	return &Machine{store: store, keys: store.Keys.NewSession(), step: step, silence: silenceTicks}
}

// log makes a state the shard's, unless check, which may be nil, has an error. See [keyspace.Session.SetShard].
func (m *Machine) log(next State, check func() error) error {
	next.Revision++
	return m.keys.SetShard(keyspace.Shard{Slots: next.slots(), State: next.encode()}, check)
}

// amend logs the state as change leaves it, unless that returns false.
func (m *Machine) amend(change func(next *State) bool) error {
	s, err := m.store.State()
	if err != nil {
		return err
	}
	if next := *s; change(&next) {
		return m.log(next, nil)
	}
	return nil
}

func (m *Machine) logMove(s *State, move *Move, check func() error) error {
	next := *s
	next.Move = move
	return m.log(next, check)
}

// Flush sends what has been logged on its way, and waits if the log is far behind.
func (m *Machine) Flush() error { return m.keys.Commit() }

// Next does the next piece of work, and returns any message to send. Without one, more says whether to call again at once.
// Unless vetted says that the state is known to be the shard's latest, it offers no slots to a target.
func (m *Machine) Next(vetted bool) (message *Message, more bool, err error) {
	s, err := m.store.State()
	switch {
	case err != nil:
		return nil, false, err
	case m.abort != nil:
		message, m.abort = m.abort, nil
		return message, false, nil
	case s.lost(s.Self): // it keeps its keys, which may be all that is left of them
		return nil, false, nil
	case (s.Move == nil || s.Move.Phase == Copying) && m.store.Keys.Strays() > 0:
		err = m.keys.DropStrays()
		return nil, err == nil, err
	case s.Move == nil:
		return nil, false, nil
	case s.stranded():
		more, err = m.nextStranded(s)
		return nil, more, err
	case s.Move.Source == s.Self:
		return m.nextAsSource(s, vetted)
	}
	return m.nextAsTarget(s)
}

func (s *State) message(kind Kind) *Message {
	message := &Message{Kind: kind, Cluster: s.Cluster, To: s.Move.Target, Move: *s.Move}
	if kind == Ask {
		message.To = s.Move.Source
	}
	return message
}

// Answered takes the answer to the last message, or NoAnswer.
func (m *Machine) Answered(message *Message, answer Answer) error {
	s, err := m.store.State()
	switch {
	case err != nil || !s.Move.is(&message.Move) || s.stranded():
		return err
	case message.Kind == Ask:
		return m.answeredAsTarget(s, answer)
	}
	return m.answeredAsSource(s, message, answer)
}

// Handle answers the other side's message. informed says that the state lacks no release that another shard knows of.
func (m *Machine) Handle(message *Message, informed bool) Answer {
	s, err := m.store.State()
	switch {
	case err != nil || message.Cluster != s.Cluster || message.To != s.Self:
		return Answer{NoAnswer, "another shard is at its address"}
	case s.lost(message.Move.Source) || s.lost(message.Move.Target):
		return Answer{NoAnswer, "one of the two shards has been given up as lost"}
	case message.Kind == Ask && !informed: // an old copy would have the target drop slots that were released to it
		return Answer{NoAnswer, "it has yet to hear from the other shards"}
	case message.Kind == Ask:
		return s.outcome(&message.Move)
	}
	return m.handleAsTarget(s, message)
}

// Tick tells the machine that a fifth of the election timeout has passed.
func (m *Machine) Tick() error {
	m.pause, m.silence = max(m.pause-1, 0), m.silence+1
	s, err := m.store.State()
	switch {
	case err != nil || s.Move == nil:
		return err
	case s.Move.Phase == Received && m.silence > stallTicks:
		m.store.Keys.AdmitFlushes()
	case m.out != nil && m.out.countWait(s.Move.Phase, m.store.Keys.Openings()) > stallTicks:
		return m.retry(s, "the target kept writers waiting")
	}
	return nil
}

// Sent returns how many bytes the attempt under way has sent, and about how many its filters have.
func (m *Machine) Sent() (sent, total int64) {
	if m.out == nil {
		return 0, 0
	}
	return m.out.sent, m.out.load.Bytes
}
