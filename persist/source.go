package persist

import (
	"context"
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
)

// ErrNoCut is what a [Source] returns while it has nothing to take a snapshot of.
var ErrNoCut = errors.New("this node has no data of its own to save yet")

// A Source begins snapshots, and knows how they relate to the journal.
type Source interface {
	Cut() (Cut, error)
}

// A Cut is one snapshot of a source.
type Cut interface {
	Snapshot() *keyspace.Snapshot
	// Settle returns once all that has been copied so far is in the journal for good.
	Settle(context.Context) error
	// Label is called once all is copied and settled. It returns the metadata, and the position where replay starts.
	Label() (meta []byte, position uint64)
	// Stored is called last. It returns the position from which on the journal
	// is still needed, which may be up to retainable bytes before that of the label.
	Stored(retainable uint64) (position uint64)
}

// single is the source of a single node, whose keyspace logs to the journal itself.
type single struct{ keyspace *keyspace.Keyspace }

func (s single) Cut() (Cut, error) {
	snap := s.keyspace.Snapshot()
	return journalCut{snap, uint64(snap.Position), nil}, nil
}

// A journalCut needs the journal from one position on.
type journalCut struct {
	snapshot *keyspace.Snapshot
	position uint64
	meta     []byte
}

func (c journalCut) Snapshot() *keyspace.Snapshot { return c.snapshot }
func (c journalCut) Settle(context.Context) error { return nil }
func (c journalCut) Label() ([]byte, uint64)      { return c.meta, c.position }
func (c journalCut) Stored(uint64) uint64         { return c.position }

// cutLog is the journal as one snapshot sees it.
type cutLog struct {
	ctx     context.Context
	journal *journal.Journal
	cut     Cut
	start   journal.Start
}

func (l *cutLog) Sync() error {
	if err := l.cut.Settle(l.ctx); err != nil {
		return err
	}
	return l.journal.Sync()
}

func (l *cutLog) Checkpoint() (_ snapshot.Label, err error) {
	if err := l.cut.Settle(l.ctx); err != nil {
		return snapshot.Label{}, err
	}
	meta, position := l.cut.Label()
	l.start, err = l.journal.Checkpoint(position)
	return label(l.start, meta), err
}

func label(start journal.Start, meta []byte) snapshot.Label {
	return snapshot.Label{Journal: (*snapshot.JournalStart)(&start), Meta: meta}
}
