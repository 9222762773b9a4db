package consensus

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/notify"
)

// Apply applies the entries that have been committed. After an error the node must stop.
func (r *Replica) Apply() error {
	m := &r.machine
	m.mu.Lock()
	defer m.mu.Unlock()
	var applies []*pb.Message
	r.do(func() { applies, r.applies = r.applies, nil })
	for _, batch := range applies {
		if err := m.applyAll(batch.GetEntries()); err != nil {
			return err
		}
		var elected *Leadership
		r.do(func() {
			r.configure(m.current)
			r.respond(batch)
			r.campaignIfAlone()
			r.drain() // configure may have removed this node
			// Once an entry of its term is applied, so is everything that any leader acknowledged (thesis §6.4).
			if r.leadership == nil && r.state.RaftState == raft.StateLeader && m.current.Last.Term == r.term {
				elected = newLeadership(r.term, m.current.Records, int(r.Log.limits.Entry))
				r.leadership = elected
				r.sendRead()
			}
		})
		if elected != nil {
			m.becomeLeader(elected)
			r.Host.Changed()
		}
	}
	return nil
}

// Applied returns the last entry that has been applied, short of any that end inside a record.
func (r *Replica) Applied() Point { return r.machine.boundary.Load().Last }

// Loaded reports whether the keyspace is whole.
func (r *Replica) Loaded() bool { return r.machine.whole.Load() }

// Applying fires when entries have been applied.
func (r *Replica) Applying() *notify.Signal { return &r.machine.progress }
