// Package dump turns a filter into a series of chunks and back. The chunks are
// the replies of BF.SCANDUMP, and joined they are a filter's file.
//
// The [Native] format is a header, then the layers' bitmaps in order, then the counts:
//
//	header  "BLOOMD" version(u16) frame('D', stack.Description)
//	bits    frame('B', position(u64) bytes)     never across two layers
//	counts  frame('C', a varint per layer)
//	frame   kind(u8) length(u32) payload crc(u32)
//
// Numbers are little-endian. A position counts bytes from the start of the
// oldest layer. The CRC-32C covers kind, length and payload, and after the header
// it continues from the header's, so a chunk fits only its own dump. The counts
// come last because adds go on during a dump: they cover every bit before them.
package dump

import (
	"errors"
	"fmt"
	"sort"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

const (
	// PieceSize is the most bitmap that bloomd puts in a chunk. A larger one would not stay in the processor's caches while it is sent.
	PieceSize = 1 << 20
	// MaxPieceSize is the most that it accepts in one, which is what RedisBloom sends.
	MaxPieceSize = 16 << 20
)

// ErrBadData is wrapped by every error about a dump's content.
var ErrBadData = errors.New("received bad data")

func badData(format string, values ...any) error {
	return fmt.Errorf("%w: %w", ErrBadData, fmt.Errorf(format, values...))
}

// A Format is a way to write chunks.
type Format uint8

const (
	// Native is bloomd's format, and that of every file.
	Native Format = iota
	// RedisBloom is the format that RedisBloom reads and writes. It holds only its own layout.
	RedisBloom
)

// WireFormat returns the format in which servers dump and load a layout.
func WireFormat(layout layer.Layout) Format {
	if layout == layer.RedisBloom {
		return RedisBloom
	}
	return Native
}

// MinNativeIterator is the least iterator of a server's Native dump. No filter is large enough for RedisBloom's to reach it.
const MinNativeIterator = 1 << 51

// FormatOf returns the format of a chunk that comes with an iterator. It is the layout's
// WireFormat, except that a server dumps any layout as Native where it has to tell dumps apart.
func FormatOf(layout layer.Layout, iterator int64) Format {
	if iterator >= MinNativeIterator {
		return Native
	}
	return WireFormat(layout)
}

// A Plan is a dump's header, from which the positions of all of its pieces follow.
type Plan struct {
	Description stack.Description
	Format      Format

	header []byte
	starts []uint64 // the position of each layer, and then the total
}

// A Piece is the content of a chunk after the header: some bitmap, or the final counts.
type Piece struct {
	Position uint64
	Data     []byte
	Counts   []uint64
}

// End returns the position that follows the piece.
func (p Piece) End() uint64 {
	if p.Counts != nil {
		return p.Position + 1
	}
	return p.Position + uint64(len(p.Data))
}

// NewPlan returns the plan for dumping a filter.
func NewPlan(description stack.Description, format Format) *Plan {
	plan := &Plan{Description: description, Format: format, starts: make([]uint64, len(description.Layers)+1)}
	for i, state := range description.Layers {
		plan.starts[i+1] = plan.starts[i] + state.Bytes
	}
	if format == RedisBloom {
		plan.header = encodeRedisBloomHeader(description)
	} else {
		plan.header = encodeHeader(description)
	}
	return plan
}

// ParseHeader returns the plan of a dump, in either format, from its first chunk.
func ParseHeader(chunk []byte) (*Plan, error) {
	format, parse := RedisBloom, parseRedisBloomHeader
	if IsNativeHeader(chunk) {
		format, parse = Native, parseHeader
	}
	description, err := parse(chunk)
	if err != nil {
		return nil, err
	}
	return NewPlan(description, format), nil
}

// Header returns the first chunk.
func (p *Plan) Header() []byte { return p.header }

// Size returns the bytes of bitmap in the dump.
func (p *Plan) Size() uint64 { return p.starts[len(p.starts)-1] }

// End returns the position that follows the last piece.
func (p *Plan) End() uint64 {
	if p.Format == Native {
		return p.Size() + 1
	}
	return p.Size()
}

// Locate returns the index in the description of the layer that holds a
// position below Size, and the position's offset in that layer.
func (p *Plan) Locate(position uint64) (index int, offset uint64) {
	index = sort.Search(len(p.starts), func(i int) bool { return p.starts[i] > position }) - 1
	return index, position - p.starts[index]
}

// Take copies from a filter the piece at a position below End, into buffer if that is large enough.
func (p *Plan) Take(s *stack.Stack, position uint64, buffer []byte) Piece {
	if position == p.Size() {
		counts := map[uint64]uint64{}
		for _, state := range s.Describe().Layers {
			counts[state.Number] = state.Count
		}
		piece := p.Counts()
		for i, state := range p.Description.Layers {
			piece.Counts[i] = max(state.Count, counts[state.Number])
		}
		return piece
	}
	index, offset := p.Locate(position)
	state := p.Description.Layers[index]
	data := append(buffer[:0], make([]byte, min(state.Bytes-offset, PieceSize))...)
	// A layer that a window has dropped since the header stays zero. It has expired in the copy too.
	if level := s.Level(state.Number); level != nil {
		level.Read(data, offset)
	}
	return Piece{Position: position, Data: data}
}

// Put is the reverse of Take, for a filter restored from the plan's description.
func (p *Plan) Put(s *stack.Stack, piece Piece, w *stack.Writer) {
	if piece.Counts != nil {
		for i, level := range s.Levels() {
			level.RaiseCount(piece.Counts[i], w)
		}
		return
	}
	level, offset := p.levelAt(s, piece.Position)
	level.SetBits(piece.Data, offset, w)
}

// levelAt is Locate in a filter that has all of the plan's layers.
func (p *Plan) levelAt(s *stack.Stack, position uint64) (_ *stack.Level, offset uint64) {
	index, offset := p.Locate(position)
	return s.Level(p.Description.Layers[index].Number), offset
}

// Counts returns the last piece of a Native dump whose counts are still those of its header.
func (p *Plan) Counts() Piece {
	piece := Piece{Position: p.Size(), Counts: make([]uint64, len(p.Description.Layers))}
	for i, state := range p.Description.Layers {
		piece.Counts[i] = state.Count
	}
	return piece
}

// Append appends the chunk that holds a piece.
func (p *Plan) Append(buffer []byte, piece Piece) []byte {
	if p.Format == RedisBloom {
		return append(buffer, piece.Data...)
	}
	return p.appendFrame(buffer, piece)
}

// Parse returns the piece in a chunk. Only the RedisBloom format needs the iterator:
// it is 1 plus the piece's End.
func (p *Plan) Parse(iterator int64, chunk []byte) (piece Piece, err error) {
	if p.Format == Native {
		if piece, err = p.parseFrame(chunk); err != nil || piece.Counts != nil {
			return piece, err
		}
	} else {
		piece = Piece{Position: uint64(iterator) - 1 - uint64(len(chunk)), Data: chunk}
	}
	if len(piece.Data) == 0 || len(piece.Data) > MaxPieceSize || piece.Position >= p.Size() {
		return Piece{}, badData("the chunk lies outside the filter")
	}
	if index, _ := p.Locate(piece.Position); piece.End() > p.starts[index+1] {
		return Piece{}, badData("the chunk runs past the end of its layer")
	}
	return piece, nil
}

// IsHeld reports whether a fully loaded filter already has a chunk's content, as when a client repeats the last chunk.
//
// A chunk past the end of a filter in RedisBloom's format counts as held too. It is of a layer that
// grew after the header was taken, and holds only items that the dump does not promise.
func IsHeld(s *stack.Stack, iterator int64, chunk []byte) bool {
	description := s.Describe()
	if FormatOf(description.Layout, iterator) == Native {
		return countsAreHeld(description, chunk)
	}
	plan := NewPlan(description, RedisBloom)
	if start := iterator - 1 - int64(len(chunk)); iterator > 0 && len(chunk) > 0 && start >= int64(plan.Size()) {
		return true
	}
	piece, err := plan.Parse(iterator, chunk)
	if err != nil {
		return false
	}
	level, offset := plan.levelAt(s, piece.Position)
	return level.CoversBytes(piece.Data, offset)
}
