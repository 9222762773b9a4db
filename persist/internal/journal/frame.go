// Package journal keeps the records of a keyspace since its last snapshot.
//
// The journal is a stream of records, each a uvarint length and that many
// bytes. A position is an offset in that stream. Whatever was appended between
// two writes makes one frame, and frames fill numbered segment files that were
// made at full size beforehand:
//
//	segment  | frame | frame | ... | mark | filler or zeros ...
//	frame    | header | whole records | zeros up to a multiple of 32 bytes
//	header   | position 8 | synced 8 | length 8 | CRC of the records 4 | CRC of the header 4 |
//
// Numbers are little-endian, and CRCs are CRC-32C. The header's CRC covers the
// segment's number and the header's offset, 8 bytes each, then its first 28
// bytes. Position is that of the first record. Synced is the position up to which
// the stream was known to be on the disk. A mark is a header of length 0, which
// the next frame overwrites. An empty file named last-N says which segment is the last.
//
// The top bit of the length says that the segment was filled with the byte 0xB5
// when it was made. A write that never reached the disk then shows as that byte,
// and zeros are damage.
//
// Pebble's record package would do for the checksums, but its public writer
// notes nothing of what was synced. Its reader therefore cannot tell a flipped
// byte in an acknowledged record from a write that a power cut tore, and it
// takes a file that was cut short for a complete one.
package journal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	// Headers are aligned to their size, so that none spans two sectors.
	headerSize = 32
	// A disk writes a sector entirely or not at all.
	sectorSize = 512

	filler     = 0xB5
	filledFlag = 1 << 63
)

type header struct {
	position, synced, length uint64
	checksum                 uint32
	filled                   bool
}

// A place is where a header lies. As part of the checksum, it keeps a copy
// of a header elsewhere from passing for one.
type place struct {
	segment uint64
	offset  int64
}

func (p place) checksum(fields []byte) uint32 {
	var covered [16 + headerSize - 4]byte
	binary.LittleEndian.PutUint64(covered[0:], p.segment)
	binary.LittleEndian.PutUint64(covered[8:], uint64(p.offset))
	copy(covered[16:], fields)
	return crc32.Checksum(covered[:], disk.Castagnoli)
}

func (h header) encode(into []byte, at place) {
	binary.LittleEndian.PutUint64(into[0:], h.position)
	binary.LittleEndian.PutUint64(into[8:], h.synced)
	if h.filled {
		h.length |= filledFlag
	}
	binary.LittleEndian.PutUint64(into[16:], h.length)
	binary.LittleEndian.PutUint32(into[24:], h.checksum)
	binary.LittleEndian.PutUint32(into[28:], at.checksum(into))
}

func decodeHeader(from []byte, at place) (h header, ok bool) {
	if blank(from[:headerSize]) || binary.LittleEndian.Uint32(from[28:]) != at.checksum(from) {
		return header{}, false
	}
	length := binary.LittleEndian.Uint64(from[16:])
	return header{
		position: binary.LittleEndian.Uint64(from[0:]),
		synced:   binary.LittleEndian.Uint64(from[8:]),
		length:   length &^ filledFlag,
		filled:   length&filledFlag != 0,
		checksum: binary.LittleEndian.Uint32(from[24:]),
	}, true
}

// frameSize returns the bytes that a frame takes in its segment.
func frameSize(length uint64) int64 {
	return headerSize + int64(length+headerSize-1)&^(headerSize-1)
}

// readRecords reads the records and the padding that follow a header into buffer, and checks them.
func (h header) readRecords(in io.Reader, buffer []byte) (records []byte, intact bool, err error) {
	size := int(frameSize(h.length) - headerSize)
	records = slices.Grow(buffer[:0], size)[:size]
	if _, err := io.ReadFull(in, records); err != nil {
		return nil, false, err
	}
	return records, crc32.Checksum(records[:h.length], disk.Castagnoli) == h.checksum, nil
}

var zeros [sectorSize]byte

func blank(data []byte) bool { return string(data) == string(zeros[:len(data)]) }

var fillerUnit = bytes.Repeat([]byte{filler}, headerSize)

// holdsFiller reports whether any aligned piece of a header's size is still as it was filled.
func holdsFiller(data []byte) bool {
	for unit := range slices.Chunk(data, headerSize) {
		if bytes.Equal(unit, fillerUnit) {
			return true
		}
	}
	return false
}
