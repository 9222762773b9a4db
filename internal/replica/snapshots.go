package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist"
)

// A label is stored with the snapshot, as JSON, and says where the log takes over.
type label struct {
	Group              string
	Index, Term        uint64 // of the last entry that the snapshot covers
	Records            uint64 // the last record in it, which may lie in a later entry
	Configuration      raft.Configuration
	ConfigurationIndex uint64
}

func parseLabel(meta []byte) (l label, err error) {
	if len(meta) > 0 {
		if err = json.Unmarshal(meta, &l); err != nil {
			err = fmt.Errorf("reading the snapshot's label: %w", err)
		}
	}
	return l, err
}

func (l label) encode() []byte {
	meta, _ := json.Marshal(l) // of strings and numbers alone
	return meta
}

func (l label) meta(id string, size int64) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: id, Size: size,
		Index: l.Index, Term: l.Term, Configuration: l.Configuration, ConfigurationIndex: l.ConfigurationIndex,
	}
}

// Raft opens the snapshot under one name to send it, and under the other to restore what it has just received.
const (
	sendID    = "latest"
	restoreID = "received"
)

// snapshots is Raft's view of the one snapshot that a node keeps. As a stream it
// is the label's Records (u64, little-endian) and then the store's export.
type snapshots struct {
	log    raft.LogStore
	store  *persist.Snapshots
	group  func() string
	logger *slog.Logger

	busy     sync.Mutex                         // held to save, import or load
	stopSave atomic.Pointer[context.CancelFunc] // of the latest save
	replaced atomic.Bool                        // by an import, and not loaded since
	sending  atomic.Int64
}

func (s *snapshots) label() (label, error) { return parseLabel(s.store.Meta()) }

// seize takes busy, and ends a save that holds it.
func (s *snapshots) seize() {
	if stop := s.stopSave.Load(); stop != nil {
		(*stop)()
	}
	s.busy.Lock()
}

func (s *snapshots) load(keys *keyspace.Keyspace) (label, error) {
	s.seize()
	defer s.busy.Unlock()
	keys.Reset()
	if err := s.store.Load(keys); err != nil {
		return label{}, err
	}
	s.replaced.Store(false)
	return s.label()
}

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	l, err := s.label()
	if err != nil || l.Index == 0 {
		return nil, err
	}
	return []*raft.SnapshotMeta{l.meta(sendID, 0)}, nil
}

func (s *snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	if id == restoreID { // the machine loads it from the store
		l, err := s.label()
		return l.meta(id, 0), io.NopCloser(bytes.NewReader(nil)), err
	}
	export, err := s.store.Export()
	if err != nil {
		return nil, nil, err
	}
	l, err := parseLabel(export.Meta)
	if err != nil {
		return nil, nil, errors.Join(err, export.Close())
	}
	s.sending.Add(1)
	prefix := binary.LittleEndian.AppendUint64(nil, l.Records)
	return l.meta(id, int64(len(prefix))+export.Size), &outgoing{io.MultiReader(bytes.NewReader(prefix), export), export, s}, nil
}

type outgoing struct {
	io.Reader
	export io.Closer
	from   *snapshots
}

func (o *outgoing) Close() error {
	o.from.sending.Add(-1)
	return o.export.Close()
}

func (s *snapshots) Create(_ raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	l := label{Group: s.group(), Index: index, Term: term, Configuration: configuration, ConfigurationIndex: configurationIndex}
	return &sink{into: s, label: l}, nil
}

// A sink takes a leader's snapshot through Write. For the node's own it only carries the label to [saver.Persist].
type sink struct {
	into     *snapshots
	label    label
	stream   *io.PipeWriter // nil until the first Write
	imported chan error
}

func (s *sink) ID() string { return restoreID }

func (s *sink) Write(data []byte) (int, error) {
	if s.stream == nil {
		if err := s.into.refuseStale(s.label); err != nil {
			return 0, err
		}
		var incoming *io.PipeReader
		incoming, s.stream = io.Pipe()
		s.imported = make(chan error, 1)
		go func() {
			err := s.receive(incoming)
			incoming.CloseWithError(err)
			s.imported <- err
		}()
	}
	return s.stream.Write(data)
}

// refuseStale refuses a snapshot that this node has gone beyond, as one that the network
// has delayed. Raft would install it, and drop the later entries that the node has acknowledged.
func (s *snapshots) refuseStale(offered label) error {
	stored, labelErr := s.label()
	last, err := s.log.LastIndex()
	if err = errors.Join(err, labelErr); err != nil {
		return err
	}
	var end raft.Log
	if stored.Index > offered.Index || last > offered.Index && s.log.GetLog(offered.Index, &end) == nil && end.Term == offered.Term {
		return errors.New("this node is ahead of the snapshot")
	}
	return nil
}

func (s *sink) receive(stream io.Reader) error {
	if err := binary.Read(stream, binary.LittleEndian, &s.label.Records); err != nil {
		return err
	}
	s.into.logger.Info("receiving a snapshot from the leader", "index", s.label.Index)
	s.into.seize()
	defer s.into.busy.Unlock()
	if err := s.into.store.Import(stream, s.label.encode()); err != nil {
		return err
	}
	s.into.replaced.Store(true)
	return nil
}

func (s *sink) Close() error { return s.finish(nil) }

func (s *sink) Cancel() error { return s.finish(io.ErrUnexpectedEOF) }

func (s *sink) finish(cause error) error {
	if s.stream == nil {
		return nil
	}
	s.stream.CloseWithError(cause)
	return <-s.imported
}
