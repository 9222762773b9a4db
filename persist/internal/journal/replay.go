package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sort"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const readBufferSize = 256 << 10

// A Replay takes a record, and the position after it.
type Replay = func(record []byte, end uint64) error

// A replay follows the stream of records through the segments as far as it is
// whole, and then judges whether a crash alone can explain that it ends there.
type replay struct {
	Options
	apply    Replay
	position uint64 // reached so far
	segments []*segment
	used     int       // of the segments, up to the last that holds a frame of the stream
	unsynced []frameAt // the frames that no header says were synced
	buffered *bufio.Reader
	records  []byte
}

// A frameAt is where a frame lies, and the position after its records.
type frameAt struct {
	place
	end uint64
}

// An ending is where the reading of a segment stopped, and why.
type ending struct {
	place
	reason reason
}

type reason int

const (
	// A mark, a gap in the stream, or filler or zeros where a write never reached the disk.
	unwritten reason = iota
	// Wrong bytes that are not zeros.
	garbled
	// Wrong bytes in a filled segment, with no sign of a write that stopped short.
	overwritten
	// The end of a file, which always had room for a mark.
	truncated
)

func (r *replay) run(first, last uint64) error {
	r.buffered = bufio.NewReaderSize(nil, readBufferSize)
	var endings []ending // from the last segment that holds a frame
	for number := first; number <= last; number++ {
		segment := &segment{start: r.position, end: place{segment: number}}
		var why reason
		err := r.read(segment.end, func(size int64) (err error) {
			segment.size = size
			why, err = r.applyFrames(segment)
			return err
		})
		if err != nil {
			return err
		}
		if r.segments = append(r.segments, segment); segment.end.offset > 0 {
			endings, r.used = endings[:0], len(r.segments)
		}
		endings = append(endings, ending{segment.end, why})
	}
	return r.judge(endings)
}

// read points the buffered reader at a place for the time of a call, and blames the file for any error.
func (r *replay) read(from place, use func(size int64) error) (err error) {
	path := r.segmentPath(from.segment)
	file, err := r.FS.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &disk.DamageError{Path: path, Cause: disk.ErrMissing}
	} else if err != nil {
		return fmt.Errorf("opening the journal: %w", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		r.buffered.Reset(io.NewSectionReader(file, from.offset, info.Size()-from.offset))
		err = use(info.Size())
	}
	if err != nil {
		return &disk.DamageError{Path: path, Cause: err}
	}
	return nil
}

// applyFrames moves the end of a segment past each frame that continues the stream.
func (r *replay) applyFrames(s *segment) (reason, error) {
	var raw [headerSize]byte
	for {
		left := s.size - s.end.offset
		if left < headerSize {
			return truncated, nil
		}
		if _, err := io.ReadFull(r.buffered, raw[:]); err != nil {
			return 0, err
		}
		h, ok := decodeHeader(raw[:], s.end)
		if ok {
			s.filled = h.filled
			r.unsynced = r.unsynced[sort.Search(len(r.unsynced), func(i int) bool { return r.unsynced[i].end > h.synced }):]
		}
		switch {
		case !ok && s.end.offset == 0:
			return 0, errors.New("its first header, which is never torn, is damaged")
		case !ok && s.filled:
			return r.explainFilled(raw[:]), nil
		case !ok && !blank(raw[:]):
			return garbled, nil
		case !ok || h.length == 0 || h.position > r.position:
			return unwritten, nil
		case h.length > uint64(left) || frameSize(h.length) > left:
			return truncated, nil
		}
		records, intact, err := h.readRecords(r.buffered, r.records)
		switch r.records = records; {
		case err != nil:
			return 0, err
		case !intact && s.filled:
			return r.explainFilled(r.records), nil
		case !intact:
			return r.explain(s.end.offset + headerSize), nil
		}
		if err := visitRecords(h, r.records, &r.position, r.apply); err != nil {
			return 0, fmt.Errorf("the frame at byte %d: %w", s.end.offset, err)
		}
		s.noteFrame(h.position)
		r.unsynced = append(r.unsynced, frameAt{s.end, h.position + h.length})
		s.end.offset += frameSize(h.length)
	}
}

// explain looks for a sector of zeros in the records just read from offset, which fail their checksum.
func (r *replay) explain(offset int64) reason {
	following, _ := r.buffered.Peek(sectorSize) // the rest of their last sector
	data := append(r.records, following...)
	for i := int(-offset & (sectorSize - 1)); i < len(r.records); i += sectorSize {
		if blank(data[i:min(i+sectorSize, len(data))]) {
			return unwritten
		}
	}
	return garbled
}

// explainFilled looks for filler in the bad header or records just read, and right behind them.
func (r *replay) explainFilled(data []byte) reason {
	if following, _ := r.buffered.Peek(headerSize); len(following) == 0 || holdsFiller(data) || holdsFiller(following) {
		return unwritten
	}
	return overwritten
}

// visitRecords passes on the records of a frame from a position on, which it moves along.
func visitRecords(h header, records []byte, position *uint64, visit Replay) error {
	for *position < h.position+h.length {
		rest := records[*position-h.position : h.length]
		length, n := binary.Uvarint(rest)
		if n <= 0 || length > uint64(len(rest)-n) {
			return errors.New("a record is longer than its frame")
		}
		*position += uint64(n) + length
		if err := visit(rest[n:][:length], *position); err != nil {
			return err
		}
	}
	return nil
}

// judge returns an error unless all that follows the stream's end is what a crash may leave.
// Sectors written since the last sync reach the disk in any order, so whole frames
// may follow a torn one. But none of them can say that the torn one was synced,
// and a sector that was lost holds what the segment was made with.
func (r *replay) judge(endings []ending) error {
	var suspect *ending
	for i, end := range endings {
		if suspect == nil && end.reason != unwritten {
			suspect = &endings[i]
		}
		headers, synced, err := r.scan(end.place)
		switch {
		case err != nil:
			return err
		case end.reason == truncated:
			return r.damage(end, "it is cut short")
		case end.reason == overwritten, end.reason == garbled && headers > 0:
			return r.damage(end, "a checksum does not match")
		case synced > r.position && suspect != nil:
			return r.damage(*suspect, "a checksum does not match")
		case synced > r.position:
			return r.damage(endings[0], "records that were on the disk are gone")
		}
	}
	return nil
}

func (r *replay) damage(end ending, what string) error {
	return &disk.DamageError{Path: r.segmentPath(end.segment), Cause: fmt.Errorf("%s at byte %d", what, end.offset)}
}

// scan counts the headers after from in its segment, and returns the highest sync told of from there on.
func (r *replay) scan(from place) (headers int, synced uint64, err error) {
	err = r.read(from, func(size int64) error {
		var raw [headerSize]byte
		for at := from; at.offset+headerSize <= size; at.offset += headerSize {
			if _, err := io.ReadFull(r.buffered, raw[:]); err != nil {
				return err
			}
			if h, ok := decodeHeader(raw[:], at); ok {
				synced = max(synced, h.synced)
				if at != from {
					headers++
				}
			}
		}
		return nil
	})
	return headers, synced, err
}
