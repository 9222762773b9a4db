package journal

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
)

// seekBytes is about how far a scan reads before it comes to its first record.
const seekBytes = 64 << 10

// A seekPoint is a frame whose place in its segment is remembered.
type seekPoint struct {
	position uint64
	offset   int64
}

// noteFrame is called for each frame of the segment, before the segment's end moves past it.
func (s *segment) noteFrame(position uint64) {
	if n := len(s.seeks); n == 0 || s.end.offset-s.seeks[n-1].offset >= seekBytes {
		s.seeks = append(s.seeks, seekPoint{position, s.end.offset})
	}
}

// An extent is frames of one segment, up to an offset.
type extent struct {
	from place
	to   int64
}

// extents returns where the stream lies from a position on.
func (j *Journal) extents(position uint64) (extents []extent) {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	for _, s := range j.segments {
		if len(s.seeks) == 0 {
			continue
		}
		after, _ := slices.BinarySearchFunc(s.seeks, position+1, func(p seekPoint, position uint64) int { return cmp.Compare(p.position, position) })
		if after > 0 {
			extents = extents[:0]
		}
		extents = append(extents, extent{place{s.end.segment, s.seeks[max(after-1, 0)].offset}, s.end.offset})
	}
	return extents
}

var errScanned = errors.New("the visitor has had enough")

// Scan passes the written records from one's position on to visit, until
// that returns false. Their bytes are reused. They must not be released meanwhile.
func (j *Journal) Scan(from uint64, visit func(record []byte) bool) error {
	for _, e := range j.extents(from) {
		err := j.scanExtent(e, &from, func(record []byte, _ uint64) error {
			if !visit(record) {
				return errScanned
			}
			return nil
		})
		if errors.Is(err, errScanned) {
			break
		} else if err != nil {
			return fmt.Errorf("reading %s: %w", j.segmentPath(e.from.segment), err)
		}
	}
	return nil
}

func (j *Journal) scanExtent(e extent, position *uint64, visit Replay) error {
	file, err := j.FS.Open(j.segmentPath(e.from.segment))
	if err != nil {
		return err
	}
	defer file.Close()
	in := bufio.NewReaderSize(io.NewSectionReader(file, e.from.offset, e.to-e.from.offset), seekBytes)
	var raw [headerSize]byte
	var records []byte
	for at := e.from; at.offset < e.to; {
		if _, err := io.ReadFull(in, raw[:]); err != nil {
			return err
		}
		h, ok := decodeHeader(raw[:], at)
		if !ok || h.position > *position || frameSize(h.length) > e.to-at.offset {
			return fmt.Errorf("the frame at byte %d is damaged or out of place", at.offset)
		}
		var intact bool
		if records, intact, err = h.readRecords(in, records); err != nil {
			return err
		} else if !intact {
			return fmt.Errorf("a checksum does not match at byte %d", at.offset)
		}
		if err := visitRecords(h, records, position, visit); err != nil {
			return err
		}
		at.offset += frameSize(h.length)
	}
	return nil
}
