package replica

import (
	"sync"

	"github.com/hashicorp/raft"
)

// headStarts lets the followers sync an entry while the leader does. Raft sends an entry
// only after its own sync, so each write would wait for two disks in turn. The
// message that it is going to send leaves early, and its answer is kept until Raft asks.
//
// Raft thus counts the leader and each follower just when it would have. If the
// leader's write fails it steps down, so no other entry gets this index and term.
type headStarts struct {
	mu   sync.Mutex
	sent map[raft.ServerID]*headStart // guarded by mu
}

type headStart struct {
	entry    *raft.Log
	done     chan struct{}
	response raft.AppendEntriesResponse
	err      error
}

// sendEarly sends an entry that the leader is about to store to the members that have all before it.
func (t transport) sendEarly(r *reign, entry *raft.Log) {
	n := t.node
	self := t.EncodePeer(n.id, t.LocalAddr())
	request := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(n.id), Addr: self},
		Term:      r.term, LeaderCommitIndex: n.raft.Load().CommitIndex(), Entries: []*raft.Log{entry},
		PrevLogEntry: entry.Index - 1, PrevLogTerm: r.term, // the reign's opening entry came before
	}
	t.early.mu.Lock()
	defer t.early.mu.Unlock()
	t.early.sent = map[raft.ServerID]*headStart{}
	for _, member := range n.servers() {
		if r.matchOf(member.ID) == request.PrevLogEntry {
			start := &headStart{entry: entry, done: make(chan struct{})}
			t.early.sent[member.ID] = start
			go func() {
				defer close(start.done)
				start.err = t.NetworkTransport.AppendEntries(member.ID, member.Address, request, &start.response)
			}()
		}
	}
}

// send is the network's AppendEntries, unless the same entry has left already.
func (t transport) send(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if start := t.early.take(id, request); start != nil {
		<-start.done
		*response = start.response
		return start.err
	}
	return t.NetworkTransport.AppendEntries(id, target, request, response)
}

func (h *headStarts) take(id raft.ServerID, request *raft.AppendEntriesRequest) *headStart {
	h.mu.Lock()
	defer h.mu.Unlock()
	start := h.sent[id] // in one term, an index names an entry
	if start == nil || len(request.Entries) != 1 || request.Entries[0].Index != start.entry.Index || request.Term != start.entry.Term {
		return nil
	}
	delete(h.sent, id)
	return start
}
