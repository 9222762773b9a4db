package snapshot

import (
	"cmp"
	"encoding/binary"
)

const (
	chunkPrefix  = 'b'
	filterPrefix = 'f'

	chunkKeySize  = 1 + 3*8
	filterKeySize = 1 + 8
)

// An address names a chunk.
type address struct{ id, layer, index uint64 }

// A span is the chunks from start up to, and without, end.
type span struct{ start, end address }

func (a address) compare(b address) int {
	return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.layer, b.layer), cmp.Compare(a.index, b.index))
}

func (a address) next() address { return address{a.id, a.layer, a.index + 1} }

func (a address) appendKey(key []byte) []byte {
	key = binary.BigEndian.AppendUint64(append(key, chunkPrefix), a.id)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, a.layer), a.index)
}

func (a address) key() []byte { return a.appendKey(make([]byte, 0, chunkKeySize)) }

func parseChunkKey(key []byte) address {
	return address{binary.BigEndian.Uint64(key[1:]), binary.BigEndian.Uint64(key[9:]), binary.BigEndian.Uint64(key[17:])}
}

func appendFilterKey(key []byte, id uint64) []byte {
	return binary.BigEndian.AppendUint64(append(key, filterPrefix), id)
}

func parseFilterKey(key []byte) uint64 { return binary.BigEndian.Uint64(key[1:]) }
