package replica

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist"
)

const (
	// spareEntries stay in the log before the previous snapshot, for a follower that is just behind it.
	spareEntries = 128
	// While a snapshot is being sent the next one waits, until the log is this many times overdue.
	maxOverdue = 4
	// Less space than this is not worth a snapshot.
	minReclaimBytes = 1 << 20
	// saveRetries is how many ticks a save waits for a moment at which it can begin.
	saveRetries = 50
)

var (
	errSplit       = errors.New("a large change is on its way")
	errSuperseded  = errors.New("a leader's snapshot has taken its place")
	errUncommitted = errors.New("the keyspace holds changes that no majority has taken")
)

// saver is Raft's state machine: the machine, and how to take its snapshot.
type saver struct {
	*machine
	node *Node
}

// Snapshot only agrees to the index. The cut is made by Persist, at that index or later:
// Raft needs its main loop in between, which may be waiting for the machine.
func (s saver) Snapshot() (raft.FSMSnapshot, error) {
	if s.split.Load() {
		return nil, errSplit
	}
	return s, nil
}

func (s saver) Release() {}

func (s saver) Persist(into raft.SnapshotSink) error {
	previous, err := s.snapshots.label()
	if err != nil {
		return err
	}
	if err := s.save(s.node.life, into.(*sink).label, s.node.patience); err != nil {
		return err
	}
	// The log is kept from the previous snapshot on, so whoever was sent that one can go on from it.
	consensus := s.node.raft.Load()
	config := consensus.ReloadableConfig()
	config.TrailingLogs = consensus.LastIndex() - previous.Index + spareEntries
	return consensus.ReloadConfig(config)
}

// save stores the keyspace under a label, of which it fills in Records.
func (m *machine) save(ctx context.Context, l label, patience time.Duration) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	snapshot, unsaved, err := m.cut(l, stop)
	if err != nil {
		return err
	}
	defer m.snapshots.busy.Unlock()
	l.Records = uint64(snapshot.Position)
	err = m.snapshots.store.Save(ctx, snapshot, l.encode(), func() error {
		// A deposed reign clears whole before it goes, and the reload then waits for this save.
		if r := m.reign.Load(); r != nil && !r.wait(ctx, r.tail.Load(), patience) || !m.whole.Load() {
			return errUncommitted
		}
		return nil
	})
	if err == nil {
		m.unsaved.Add(-unsaved)
	}
	return err
}

// cut begins a snapshot between two entries, and returns with snapshots.busy held.
func (m *machine) cut(l label, stop context.CancelFunc) (_ *keyspace.Snapshot, unsaved int64, _ error) {
	m.mu.Lock()
	defer m.unlock()
	m.snapshots.stopSave.Store(&stop)
	if m.broken || !m.snapshots.busy.TryLock() {
		return nil, 0, errSuperseded
	}
	stored, err := m.snapshots.label()
	if err == nil && (m.snapshots.replaced.Load() || stored.Index > l.Index) {
		err = errSuperseded
	}
	if err != nil {
		m.snapshots.busy.Unlock()
		return nil, 0, err
	}
	return m.keys.Snapshot(), m.unsaved.Load(), nil
}

// saves lets one snapshot run at a time, and remembers how they went.
type saves struct {
	turn sync.Mutex

	mu     sync.Mutex
	status persist.Status // guarded by mu, like the rest
	ended  time.Time
	freed  uint64 // the keyspace's figure at the last success
}

// Save takes a snapshot of this node, and compacts its log.
func (n *Node) Save() error {
	n.saves.turn.Lock()
	defer n.saves.turn.Unlock()
	return n.save()
}

// BackgroundSave starts a Save, or returns [persist.ErrSaveInProgress].
func (n *Node) BackgroundSave() error {
	if !n.saves.turn.TryLock() {
		return persist.ErrSaveInProgress
	}
	n.saves.update(func(s *persist.Status) { s.Saving = true })
	go func() {
		defer n.saves.turn.Unlock()
		if err := n.save(); err != nil && n.life.Err() == nil {
			n.config.Logger.Warn("the snapshot failed", "error", err)
		}
	}()
	return nil
}

func (n *Node) save() error {
	began, freed := time.Now(), n.machine.keys.Stats().Freed
	n.saves.update(func(s *persist.Status) { s.Saving = true })
	err := n.snapshot()
	n.saves.update(func(s *persist.Status) {
		s.Saving, s.SaveError, n.saves.ended = false, err, time.Now()
		if err != nil {
			s.SaveFailures++
			return
		}
		s.Saves++
		s.LastSave, s.LastSaveDuration, n.saves.freed = time.Now(), time.Since(began), freed
	})
	return err
}

func (n *Node) snapshot() error {
	consensus := n.raft.Load()
	if consensus == nil {
		return ErrUnavailable
	}
	for range saveRetries {
		n.machine.progress.await(n.life, n.tick, func() bool { return !n.machine.split.Load() })
		err := consensus.Snapshot().Error()
		if errors.Is(err, raft.ErrNothingNewToSnapshot) {
			return nil
		}
		// Raft passes on only the text of the machine's error.
		if err == nil || !strings.HasSuffix(err.Error(), errSplit.Error()) {
			return err
		}
	}
	return errSplit
}

func (s *saves) update(change func(*persist.Status)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.status)
}

func (n *Node) saveDue() bool {
	stats, unsaved := n.machine.keys.Stats(), n.machine.unsaved.Load()
	n.saves.mu.Lock()
	defer n.saves.mu.Unlock()
	rested := time.Since(n.saves.ended) >= max(time.Second, 4*n.saves.status.LastSaveDuration)
	switch {
	case !n.machine.whole.Load() || n.saves.status.SaveError != nil && !rested:
		return false
	case n.machine.snapshots.sending.Load() > 0:
		return persist.SnapshotDue(unsaved/maxOverdue, stats)
	}
	freed := min(int64(stats.Freed-n.saves.freed), n.store.Bytes())
	return persist.SnapshotDue(unsaved, stats) || rested && unsaved > 0 && freed >= max(minReclaimBytes, stats.Memory/8)
}

// StorageStatus describes the node's snapshots, and its Raft log as the journal.
func (n *Node) StorageStatus() persist.Status {
	n.saves.mu.Lock()
	status := n.saves.status
	n.saves.mu.Unlock()
	if status.WriteError = n.store.Writable(); !n.Status().Serving {
		status.WriteError = ErrUnavailable
	}
	status.SnapshotBytes, status.UnsavedBytes = n.store.Bytes(), n.machine.unsaved.Load()
	status.JournalBytes, status.WrittenBytes, status.Syncs = n.log.Usage()
	return status
}
