// Package format1 reads the log of a group's member as format 1 stored it, to convert it.
//
// Both files are bbolt's, with one bucket at the top. Each value ends in a CRC-32C of its key and itself.
//
//	raft/state.db   the node's id, its group's id, its term and its vote
//	raft/log.db     a bucket for each entry, named by its index (u64, big-endian),
//	                with one value: term, type and length as varints, then data
//
// Entries keep their indexes and terms, and each is converted alone. So the
// members' logs agree afterwards wherever they did before.
package format1

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// Dir is the part of a data directory that held the log.
const Dir = "raft"

// The types of entry that matter. All others were empty.
const (
	typeCommand       = 0
	typeConfiguration = 5
)

// The data of a command began with its kind and the term of the leader whose memory it came from.
const (
	kindRecords = iota + 1 // then the first record's number, and length and bytes of each
	kindPiece              // then the record's number, its length, the piece's offset, bytes

	maxPiece = 512 << 10
)

// A Member is what a converted directory's snapshot is labelled with.
type Member struct {
	Node  consensus.ID // empty if the directory had none yet
	Group string
	Label consensus.Label
}

type label struct {
	Group                string
	Index, Term, Records uint64
	Configuration        configuration
}

type configuration struct {
	Servers []struct {
		Suffrage    int // 0 for a voter
		ID, Address string
	}
}

func (c configuration) members() (members consensus.Members) {
	for _, server := range c.Servers {
		_, address, _ := strings.Cut(server.Address, "@")
		members = append(members, consensus.Member{ID: consensus.ID(server.ID), Address: address, Voter: server.Suffrage == 0})
	}
	return members
}

// Convert passes to add, as records of the journal, the entries in dir that follow a snapshot with a label of format 1.
func Convert(dir string, meta []byte, add func(record []byte) error) (m Member, err error) {
	var old label
	if len(meta) > 0 {
		if err := json.Unmarshal(meta, &old); err != nil {
			return m, fmt.Errorf("reading the snapshot's label: %w", err)
		}
	}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && old.Index == 0 {
		return m, nil
	}
	last := consensus.Point{Term: old.Term, Index: old.Index}
	m.Label.Summary = consensus.Summary{Last: last, Records: old.Records, Configuration: consensus.Configuration{At: last, Members: old.Configuration.members()}}
	if err := read(filepath.Join(dir, "state.db"), func(state *bbolt.Bucket) error { return m.readState(state, old) }); err != nil {
		return m, err
	}
	// An error of the journal is no damage to the file that is being read.
	var addErr error
	err = read(filepath.Join(dir, "log.db"), func(log *bbolt.Bucket) error {
		return m.readLog(log, func(e *pb.Entry) bool {
			addErr = add(consensus.Record(nil, m.Label.State, []*pb.Entry{e}))
			return addErr == nil
		})
	})
	return m, errors.Join(err, addErr)
}

func (m *Member) readState(state *bbolt.Bucket, old label) error {
	values := map[string][]byte{}
	for _, key := range []string{"Node", "Group", "CurrentTerm"} {
		value, err := unseal([]byte(key), state.Get([]byte(key)))
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		values[key] = value
	}
	// A founder may have stopped before it stored the group here too.
	if m.Node, m.Group = consensus.ID(values["Node"]), string(values["Group"]); m.Group == "" {
		m.Group = old.Group
	} else if old.Group != "" && old.Group != m.Group {
		return errors.New("the snapshot is of another group")
	}
	// It may have voted in this term, so it grants no other vote in it.
	term, _ := binary.Uvarint(values["CurrentTerm"])
	if term = max(term, old.Term); term > 0 {
		m.Label.State = consensus.HardState{Term: term, Vote: m.Node.Raft(), Commit: old.Index}
	}
	return nil
}

func (m *Member) readLog(log *bbolt.Bucket, visit func(*pb.Entry) bool) error {
	stored, cursor := m.Label.Last, log.Cursor()
	next := stored.Index + 1
	for name, _ := cursor.Seek(binary.BigEndian.AppendUint64(nil, stored.Index)); name != nil; name, _ = cursor.Next() {
		value, err := unseal(name, log.Bucket(name).Get([]byte("e")))
		if err != nil {
			return err
		}
		r := wire.NewReader(value)
		index, term, kind, data := binary.BigEndian.Uint64(name), r.Uint(), r.Uint(), r.Bytes(r.Uint())
		switch {
		case r.End() != nil:
			return r.End()
		case index == stored.Index && term != stored.Term:
			return nil // a leader's snapshot had replaced this history
		case index == stored.Index:
			continue
		case index != next:
			return fmt.Errorf("entry %d is missing", next)
		}
		e := &pb.Entry{Index: &index, Term: &term}
		switch kind {
		case typeCommand:
			e.Data, err = convertCommand(data, term)
		case typeConfiguration:
			err = m.convertConfiguration(data, e)
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		if next++; !visit(e) {
			break
		}
	}
	return nil
}

func convertCommand(data []byte, term uint64) ([]byte, error) {
	r := wire.NewReader(data)
	kind, made, first := r.Uint(), r.Uint(), r.Uint()
	switch {
	case made != term || !r.More(): // format 1 ignored a command from another term, and opened a term with an empty one
		return nil, r.Err()
	case kind == kindPiece:
		size := r.Uint()
		offset := r.UintTo(size)
		return consensus.PieceEntry(first, int(size), int(offset), r.Bytes(min(size-offset, maxPiece))), r.End()
	case kind != kindRecords:
		return nil, wire.ErrMalformed
	}
	var records [][]byte
	for r.More() {
		records = append(records, r.Bytes(r.Uint()))
	}
	return consensus.RecordsEntry(first, records), r.Err()
}

func (m *Member) convertConfiguration(data []byte, e *pb.Entry) (err error) {
	var c configuration
	if err := codec.NewDecoder(bytes.NewReader(data), new(codec.MsgpackHandle)).Decode(&c); err != nil {
		return err
	}
	m.Label.Latest = &consensus.Configuration{At: consensus.Point{Term: e.GetTerm(), Index: e.GetIndex()}, Members: c.members()}
	e.Type = pb.EntryConfChange.Enum()
	e.Data, err = proto.Marshal(c.members().Change())
	return err
}
