package replica

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// Records are numbered from 1 over the life of a group. The data of a Raft
// entry is some whole records or a piece of one, with all numbers as varints:
//
//	kindRecords, term, the first record's number, then length and bytes of each
//	kindPiece,   term, the record's number, its length, the piece's offset, bytes
//
// The term is that of the leader whose memory the records came from. Raft may
// append an entry in a later term of the same node: it is then void everywhere.
// A term opens with an entry of no records.
const (
	kindRecords = iota + 1
	kindPiece
)

// maxEntry is the most bytes of records in one entry, which is what Raft advises.
const maxEntry = 512 << 10

type entry struct {
	term, first uint64
	records     [][]byte
	piece       *piece
}

type piece struct {
	size, offset uint64 // of the record, and of data in it
	data         []byte
}

func (p *piece) last() bool { return p.offset+uint64(len(p.data)) == p.size }

func beginEntry(buffer []byte, term, first uint64) []byte {
	return wire.AppendUints(buffer, kindRecords, term, first)
}

func appendRecord(entry, record []byte) []byte {
	return append(wire.AppendUints(entry, uint64(len(record))), record...)
}

// splitRecord returns the entries of a record that is too large for one.
func splitRecord(term, number uint64, record []byte) (entries [][]byte) {
	for offset := 0; offset < len(record); offset += maxEntry {
		header := wire.AppendUints(nil, kindPiece, term, number, uint64(len(record)), uint64(offset))
		entries = append(entries, append(header, record[offset:min(offset+maxEntry, len(record))]...))
	}
	return entries
}

// void reports whether an entry was made in another term than the one that Raft appended it in.
func void(log *raft.Log) bool {
	r := wire.NewReader(log.Data)
	r.Uint()
	return r.Uint() != log.Term
}

func parseEntry(data []byte) (entry, error) {
	r := wire.NewReader(data)
	kind := r.Uint()
	e := entry{term: r.Uint(), first: r.Uint()}
	switch kind {
	case kindRecords:
		for r.More() {
			e.records = append(e.records, r.Bytes(r.Uint()))
		}
	case kindPiece:
		size := r.Uint()
		offset := r.UintTo(size)
		e.piece = &piece{size, offset, r.Bytes(min(size-offset, maxEntry))}
	default:
		return e, fmt.Errorf("its kind %d is unknown: a newer bloomd may have written it", kind)
	}
	return e, r.End()
}
