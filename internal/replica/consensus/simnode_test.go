package consensus

import (
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// Small enough for records to be split, and for the journal to be read.
var simLimits = Limits{Cache: 600, SeekPoint: 200, Entry: 100}

var errSimRefused = errors.New("refused")

// A simNode is one run of a node, from a start to a crash.
type simNode struct {
	*Replica
	keyspace.Unlimited
	sim     *simulation
	disk    *simDisk
	crashed bool
	failure error

	write         *Write // under way
	step          int    // of that write
	received      *simSnapshot
	saving        *simSave
	wantsSnapshot bool
	ticksFrom     int64 // the step until which its ticks are lost

	// For a planted fault, its clock skips ahead with each leadership.
	led     *Leadership
	skipped time.Duration
}

type simSave struct {
	cut      *Cut
	snapshot simSnapshot
	copied   *Ticket
	walked   bool
}

func (s *simulation) start(i int) {
	disk := s.disks[i]
	log := NewLog(disk.label, disk.replay, simLimits)
	for _, record := range disk.records {
		s.check(log.Replay(record.data, record.start+uint64(len(record.data))))
	}
	n := &simNode{sim: s, disk: disk}
	keys := keyspace.New(s.mirrors.withLeases(n, keyspace.Options{Stored: true, LogDefaults: true}))
	keys.Follow(true)
	keys.Start(n)
	keys.Close() // nothing expires here, and its goroutine is not to be scheduled by chance
	replica, err := New(Config{ID: simID(i), Host: n, Log: log, Journal: disk, Keys: keys, Load: disk.load, Logger: simLogger{}, Nonce: s.random.Uint64()})
	s.check(err)
	n.Replica, s.nodes[i] = replica, n
}

func simID(i int) ID { return ID(fmt.Sprintf("%016x", i+1)) }

func (n *simNode) Tick() {
	if n.sim.now >= n.ticksFrom {
		n.Replica.Tick()
	}
}

func (n *simNode) crash() {
	n.crashed = true
	n.disk.crash(n.sim.random.IntN(len(n.disk.records) - n.disk.synced + 1))
}

func (n *simNode) Send(m *pb.Message) {
	packet := simPacket{message: m}
	if m.GetType() == pb.MsgSnap {
		m.Snapshot, packet.snapshot, packet.sender = n.disk.label.Snapshot(), n.disk.snapshot, n
	}
	n.sim.network = append(n.sim.network, packet)
}

func (n *simNode) WantWrite()     {}
func (n *simNode) WantApply()     {}
func (n *simNode) Changed()       {}
func (n *simNode) Fail(err error) { n.failure = err }
func (n *simNode) WantSnapshot()  { n.wantsSnapshot = true }

func (n *simNode) Writable(purpose keyspace.Purpose) error {
	if n.Replica == nil || !n.Leadership().Active() || n.disk.full && purpose == keyspace.Keep {
		return errSimRefused
	}
	return nil
}

func (n *simNode) Wait(keyspace.Position) error { return nil }

func (n *simNode) receive(packet simPacket) {
	isSnapshot := packet.message.GetType() == pb.MsgSnap
	if isSnapshot && n.saving != nil && n.saving.walked { // it may be waiting for what only this snapshot can tell
		n.saving.cut.Finish(false)
		n.saving = nil
	}
	if isSnapshot && (n.received != nil || n.saving != nil) {
		packet.lost()
		return
	}
	install, err := n.Step(packet.message)
	if n.sim.check(err); install {
		n.received = &packet.snapshot
	}
	if isSnapshot && !packet.sender.crashed {
		packet.sender.ReportSnapshot(packet.message.GetTo(), raft.SnapshotFinish)
	}
}

// store takes one step of a write, so that a crash can come between any two.
func (n *simNode) store() {
	if n.write == nil {
		n.write, n.step = n.NextWrite(), 0
	}
	w := n.write
	if w == nil {
		return
	}
	if n.disk.full && n.step < 3 && w.Bytes > 0 && (w.Snapshot == nil || n.step == 2) {
		if w.DropIfReplaced() {
			n.write = nil
		}
		return
	}
	if n.step == 0 && w.Snapshot == nil {
		n.step = 2
	}
	switch n.step++; n.step {
	case 1:
		n.disk.sync()
		n.disk.snapshot, n.disk.label, n.disk.replay = *n.received, *w.Snapshot, w.Position
	case 2:
		n.sim.check(w.Installed())
		n.disk.release(w.Position)
		n.received = nil
		n.sim.counts.installs++
	case 3:
		if w.Append() {
			return
		}
		fallthrough
	default:
		if n.step == 4 && (n.sim.fault != unsyncedVote || w.Entries > 0) {
			n.disk.sync()
		}
		w.Done()
		n.write = nil
		// The worst moment for a crash is when others have just been told something.
		if n.sim.faulty && w.Bytes > 0 && w.Entries == 0 && n.sim.random.IntN(4) == 0 {
			n.sim.restart(n)
		}
	}
}

// save begins a snapshot, or commits it once all that it has copied is committed.
func (n *simNode) save() {
	if n.saving == nil && n.received == nil && n.Applied().Index > 0 {
		cut, err := n.Cut()
		n.sim.check(err)
		save := &simSave{cut: cut, snapshot: n.disk.snapshot.next(cut.Header, n.sim.meanwhile)}
		n.saving, n.wantsSnapshot = save, false
		n.sim.meanwhile()
		if cut.Walk(save.snapshot) != nil {
			cut.Finish(false)
			n.saving = nil
		}
		save.copied, save.walked = cut.Copied(), true
	}
	save := n.saving
	if n.crashed || save == nil || !save.walked || save.copied != nil && save.copied.Committed() == Pending {
		return
	}
	n.saving = nil
	if save.copied != nil && save.copied.Committed() == Lost || save.cut.Check() != nil || n.disk.full {
		save.cut.Finish(false)
		return
	}
	n.disk.label, n.disk.replay = save.cut.Label()
	n.disk.sync()
	n.disk.snapshot = save.snapshot
	save.cut.Finish(true)
	n.disk.release(n.Compact(n.disk.label, 0, n.sim.random.Uint64N(2)*1000))
}

type simLogger struct{ raft.Logger }

func (simLogger) Debugf(string, ...any)             {}
func (simLogger) Info(...any)                       {}
func (simLogger) Infof(string, ...any)              {}
func (simLogger) Warningf(string, ...any)           {}
func (simLogger) Errorf(string, ...any)             {}
func (simLogger) Panicf(format string, args ...any) { panic(fmt.Errorf(format, args...)) }
