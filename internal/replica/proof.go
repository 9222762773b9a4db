package replica

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// minHedge is the least time that the usual witnesses have before all voters are asked.
const minHedge = 20 * time.Millisecond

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

	// These are guarded by rounds.turn.
	witnesses []*witness // just enough for a majority: each more would slow every lookup
	hedge     time.Duration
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
	if !p.current() || !p.reign.leads() {
		return ErrUnavailable
	}
	if p.askWitnesses(others, needed) {
		return nil
	}
	p.dismiss()
	return p.summon(others, needed)
}

// askWitnesses reports whether those who answered last time still make a majority, and answer again.
func (p *proof) askWitnesses(others []raft.Server, needed int) bool {
	for _, w := range p.witnesses {
		if !slices.Contains(others, w.voter) || w.ask(p.hedge) != nil {
			return false
		}
	}
	for _, w := range p.witnesses {
		if !w.loyal(p.reign.term) {
			return false
		}
	}
	return len(p.witnesses) >= needed
}

// summon asks all voters on new connections, and keeps the first that make a majority as witnesses.
func (p *proof) summon(others []raft.Server, needed int) error {
	began, answers := time.Now(), make(chan *witness)
	waiting, stop := context.WithTimeout(p.reign.leading, p.node.patience)
	defer stop()
	for _, voter := range others {
		go func() {
			w := p.call(voter)
			select {
			case answers <- w:
			case <-waiting.Done():
				w.close()
			}
		}()
	}
	for open := len(others); len(p.witnesses) < needed; open-- {
		if len(p.witnesses)+open < needed {
			return ErrUnavailable
		}
		select {
		case w := <-answers:
			if w != nil {
				p.witnesses = append(p.witnesses, w)
			}
		case <-waiting.Done():
			return ErrUnavailable
		}
	}
	p.hedge = min(minHedge+2*time.Since(began), p.node.config.ElectionTimeout)
	return nil
}

// call returns a voter as a witness, or nil unless it is loyal.
func (p *proof) call(voter raft.Server) *witness {
	conn, err := p.node.dial(serviceTerm, voter.Address)
	if err != nil {
		return nil
	}
	w := &witness{voter: voter, conn: conn}
	if w.ask(p.node.patience) != nil || !w.loyal(p.reign.term) {
		w.close()
		return nil
	}
	w.deadline = time.Time{}
	return w
}

func (p *proof) dismiss() {
	for _, w := range p.witnesses {
		w.close()
	}
	p.witnesses = nil
}

// close follows the end of the reign.
func (p *proof) close() {
	p.rounds.turn.Lock()
	defer p.rounds.turn.Unlock()
	p.dismiss()
}

// A witness is a connection on which a voter tells its term: one byte there, and eight
// back. It is closed if an answer is not read, so each answer is to the latest question.
type witness struct {
	voter    raft.Server
	conn     net.Conn
	deadline time.Time
	buffer   [8]byte
}

// ask allows between one and two timeouts for the answer, which spares most rounds a timer.
func (w *witness) ask(timeout time.Duration) error {
	if now := time.Now(); w.deadline.Sub(now) < timeout {
		w.deadline = now.Add(2 * timeout)
		if err := w.conn.SetDeadline(w.deadline); err != nil {
			return err
		}
	}
	_, err := w.conn.Write(w.buffer[:1])
	return err
}

// loyal reads the answer, and reports whether the voter knows no later term.
func (w *witness) loyal(term uint64) bool {
	_, err := io.ReadFull(w.conn, w.buffer[:])
	return err == nil && binary.LittleEndian.Uint64(w.buffer[:]) <= term
}

func (w *witness) close() {
	if w != nil {
		w.conn.Close()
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
