package consensus

import (
	"encoding/json"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// Records are numbered from 1 over the life of a group. The data of an ordinary entry is
// empty, or some whole records, or a piece of one, with all numbers as varints:
//
//	kindRecords, the first record's number, then length and bytes of each
//	kindPiece,   the record's number, its length, the piece's offset, length and bytes
//
// The data of a change of configuration is a ConfChange, whose context is the whole list of members in JSON.
const (
	kindRecords = iota + 1
	kindPiece
)

// maxEntry is the most bytes of records in one entry.
const maxEntry = 512 << 10

type entry struct {
	first   uint64
	records [][]byte
	piece   *piece
}

type piece struct {
	size, offset uint64 // of the record, and of data in it
	data         []byte
}

func (p *piece) last() bool { return p.offset+uint64(len(p.data)) == p.size }

func beginEntry(buffer []byte, first uint64) []byte {
	return wire.AppendUints(buffer, kindRecords, first)
}

func appendRecord(entry, record []byte) []byte {
	return append(wire.AppendUints(entry, uint64(len(record))), record...)
}

// splitRecord returns the entries of a record that is too large for one.
func splitRecord(number uint64, record []byte, most int) (entries [][]byte) {
	for offset := 0; offset < len(record); offset += most {
		entries = append(entries, PieceEntry(number, len(record), offset, record[offset:min(offset+most, len(record))]))
	}
	return entries
}

// PieceEntry returns the data of an entry that holds a piece of a record of some size.
func PieceEntry(number uint64, size, offset int, data []byte) []byte {
	return appendRecord(wire.AppendUints(nil, kindPiece, number, uint64(size), uint64(offset)), data)
}

// RecordsEntry returns the data of an entry that holds whole records.
func RecordsEntry(first uint64, records [][]byte) []byte {
	data := beginEntry(nil, first)
	for _, record := range records {
		data = appendRecord(data, record)
	}
	return data
}

func parseEntry(data []byte) (entry, error) {
	r := wire.NewReader(data)
	kind := r.Uint()
	e := entry{first: r.Uint()}
	switch kind {
	case kindRecords:
		for r.More() {
			e.records = append(e.records, r.Bytes(r.Uint()))
		}
	case kindPiece:
		size := r.Uint()
		offset := r.UintTo(size)
		e.piece = &piece{size, offset, r.Bytes(r.UintTo(size - offset))}
	default:
		return e, fmt.Errorf("its kind %d is unknown: a newer bloomd may have written it", kind)
	}
	return e, r.End()
}

// Change returns the change of configuration that leads to these members.
// The library is told what differs when it is applied: see [Replica.configure].
func (all Members) Change() *pb.ConfChange {
	context, _ := json.Marshal(all) // strings and flags cannot fail
	return &pb.ConfChange{Type: pb.ConfChangeUpdateNode.Enum(), Context: context}
}

func parseMembers(data []byte) (members Members, err error) {
	var change pb.ConfChange
	if err = proto.Unmarshal(data, &change); err == nil {
		err = json.Unmarshal(change.GetContext(), &members)
	}
	return members, err
}

// AppendEntries appends the index of the first of some consecutive entries, and the term, type, length and data of each.
func AppendEntries(buffer []byte, entries []*pb.Entry) []byte {
	for i, e := range entries {
		if i == 0 {
			buffer = wire.AppendUints(buffer, e.GetIndex())
		}
		buffer = append(wire.AppendUints(buffer, e.GetTerm(), uint64(e.GetType()), uint64(len(e.GetData()))), e.GetData()...)
	}
	return buffer
}

// ReadEntries reads what AppendEntries wrote, to the end. The entries refer to the reader's data.
func ReadEntries(r *wire.Reader) (entries []*pb.Entry) {
	if !r.More() {
		return nil
	}
	for index := r.Uint(); r.More(); index++ {
		fields := &struct {
			entry       pb.Entry
			index, term uint64
			kind        pb.EntryType
		}{index: index, term: r.Uint(), kind: pb.EntryType(r.UintTo(uint64(pb.EntryConfChange)))}
		e := &fields.entry
		e.Index, e.Term, e.Type, e.Data = &fields.index, &fields.term, &fields.kind, r.Bytes(r.Uint())
		entries = append(entries, e)
	}
	return entries
}
