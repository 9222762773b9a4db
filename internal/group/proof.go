package group

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// hedgeAfter is how long the voters that answered last time have before all are asked.
const hedgeAfter = 5 * time.Millisecond

// A proof shows that a reign had no successor when a request arrived: a majority
// tells its term after that moment, and a successor needs a majority in a later one.
//
// Raft's VerifyLeader does not show that. It counts answers that were already on
// their way, which a leader that was paused finds in its sockets, and those of
// members without a vote. A lease would rest on clocks.
type proof struct {
	node   *Node
	reign  *reign
	rounds rounds[struct{}]

	// These belong to the round that is running.
	round     uint64
	witnesses map[raft.ServerAddress]*witness
	answers   chan testimony
	timer     *time.Timer
}

// A witness is a voter, with a goroutine that asks it.
type witness struct {
	questions chan uint64 // the round
	answered  uint64      // the last round in which it counted
}

type testimony struct {
	witness *witness
	round   uint64
	loyal   bool // it answered, and knows no later term
}

func newProof(n *Node, r *reign) *proof {
	return &proof{
		node: n, reign: r, timer: time.NewTimer(0),
		witnesses: map[raft.ServerAddress]*witness{}, answers: make(chan testimony, maxMembers),
	}
}

// obtain reports whether the reign had no successor at some moment during the call.
func (p *proof) obtain() bool {
	_, err := p.rounds.join(func() (struct{}, error) { return struct{}{}, p.run() })
	return err == nil
}

// suffices is obtain without a round, if the word of one voter makes the majority.
// Its term must have been read after the requests concerned arrived.
func (p *proof) suffices(voter raft.ServerID, term uint64) bool {
	others, needed := p.electorate()
	isVoter := slices.ContainsFunc(others, func(s raft.Server) bool { return s.ID == voter })
	return needed == 1 && isVoter && term <= p.reign.term && p.current()
}

func (p *proof) current() bool { return p.node.raft.Load().CurrentTerm() == p.reign.term }

// electorate returns the other voters, and how many of them make a majority with this node.
func (p *proof) electorate() (others []raft.Server, needed int) {
	voters := p.node.voters()
	majority := len(voters)/2 + 1
	others = slices.DeleteFunc(voters, func(s raft.Server) bool { return s.ID == p.node.id })
	return others, majority - (len(voters) - len(others))
}

func (p *proof) run() error {
	others, needed := p.electorate()
	if !p.current() {
		return ErrUnavailable
	}
	p.round++
	// To ask no more voters than are needed halves the cost of a lookup.
	var reserve []*witness
	asked := 0
	for _, server := range others {
		if w := p.witness(server.Address); w.answered == p.round-1 && asked < needed {
			w.ask(p.round)
			asked++
		} else {
			reserve = append(reserve, w)
		}
	}
	callReserve := func() {
		for _, w := range reserve {
			w.ask(p.round)
		}
		reserve = nil
	}
	if asked < needed {
		callReserve()
	}

	p.timer.Reset(hedgeAfter)
	defer p.timer.Stop()
	for hedged, open := false, len(others); needed > 0; {
		select {
		case answer := <-p.answers:
			if answer.round != p.round {
				continue
			}
			if open--; answer.loyal {
				answer.witness.answered = p.round
				needed--
			} else if callReserve(); open < needed {
				return ErrUnavailable
			}
		case <-p.timer.C:
			if hedged {
				return ErrUnavailable
			}
			hedged = true
			callReserve()
			p.timer.Reset(p.node.patience)
		case <-p.reign.leading.Done():
			return ErrUnavailable
		}
	}
	return nil
}

func (p *proof) witness(address raft.ServerAddress) *witness {
	w := p.witnesses[address]
	if w == nil {
		w = &witness{questions: make(chan uint64, 1)}
		p.witnesses[address] = w
		go p.examine(w, address)
	}
	return w
}

// ask replaces a question that the witness has not come to yet.
func (w *witness) ask(round uint64) {
	select {
	case <-w.questions:
	default:
	}
	w.questions <- round
}

func (p *proof) examine(w *witness, address raft.ServerAddress) {
	line := termLine{node: p.node, address: address}
	defer line.close()
	for {
		select {
		case <-p.reign.leading.Done():
			return
		case round := <-w.questions:
			stale := line.conn != nil
			term, err := line.ask()
			if err != nil && stale { // the voter may have restarted since the last question
				term, err = line.ask()
			}
			select {
			case p.answers <- testimony{w, round, err == nil && term <= p.reign.term}:
			case <-p.reign.leading.Done():
			}
		}
	}
}

// A termLine asks a node for its term: one byte there, and eight back.
type termLine struct {
	node    *Node
	address raft.ServerAddress
	conn    net.Conn
	buffer  [8]byte
}

func (l *termLine) ask() (term uint64, err error) {
	if l.conn == nil {
		if l.conn, err = l.node.dial(serviceTerm, l.address); err != nil {
			return 0, err
		}
	}
	if err = l.conn.SetDeadline(time.Now().Add(l.node.patience)); err == nil {
		if _, err = l.conn.Write(l.buffer[:1]); err == nil {
			_, err = io.ReadFull(l.conn, l.buffer[:])
		}
	}
	if err != nil {
		l.close()
	}
	return binary.LittleEndian.Uint64(l.buffer[:]), err
}

func (l *termLine) close() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}

func (n *Node) serveTerm(conn net.Conn) {
	for buffer := make([]byte, 8); ; {
		if _, err := io.ReadFull(conn, buffer[:1]); err != nil {
			return
		}
		binary.LittleEndian.PutUint64(buffer, n.raft.Load().CurrentTerm())
		if _, err := conn.Write(buffer); err != nil {
			return
		}
	}
}
