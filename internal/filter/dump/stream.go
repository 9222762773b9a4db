package dump

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A Reader takes the pieces of a Native dump off a stream, in order.
// It reads nothing past the dump's end.
type Reader struct {
	Plan *Plan

	source   io.Reader
	chunk    bytes.Buffer
	position uint64
	consumed int64
}

// NewReader reads a dump's header. It returns io.EOF if the stream is at its end.
// The Reader is valid even with an error, for Consumed.
func NewReader(source io.Reader) (*Reader, error) {
	r := &Reader{source: source}
	err := r.read(int64(preambleBytes))
	if r.consumed == 0 && errors.Is(err, io.ErrUnexpectedEOF) {
		return r, io.EOF
	}
	if err == nil {
		err = checkPreamble(r.chunk.Bytes())
	}
	if err == nil {
		err = r.readFrame()
	}
	if err == nil {
		r.Plan, err = ParseHeader(r.chunk.Bytes())
	}
	return r, err
}

// Consumed returns the number of bytes read from the stream.
func (r *Reader) Consumed() int64 { return r.consumed }

// Next returns the next piece, which is valid until the next call, or io.EOF after the counts.
func (r *Reader) Next() (Piece, error) {
	if r.position == r.Plan.End() {
		return Piece{}, io.EOF
	}
	r.chunk.Reset()
	if err := r.readFrame(); err != nil {
		return Piece{}, err
	}
	piece, err := r.Plan.Parse(0, r.chunk.Bytes())
	if err != nil {
		return Piece{}, err
	}
	if piece.Position != r.position {
		return Piece{}, badData("a chunk is missing or out of order")
	}
	r.position = piece.End()
	return piece, nil
}

func (r *Reader) readFrame() error {
	start := r.chunk.Len()
	if err := r.read(frameHeadBytes); err != nil {
		return err
	}
	length := int64(binary.LittleEndian.Uint32(r.chunk.Bytes()[start+1:]))
	if length > positionBytes+MaxPieceSize {
		return badData("a chunk claims to have %d bytes", length)
	}
	return r.read(length + checksumBytes)
}

// read grows the chunk as bytes arrive, so a false length allocates nothing.
func (r *Reader) read(size int64) error {
	n, err := io.CopyN(&r.chunk, r.source, size)
	r.consumed += n
	if errors.Is(err, io.EOF) {
		return badData("%w", io.ErrUnexpectedEOF)
	}
	return err
}

// Load reads the rest of the dump into a new filter. It makes each layer only
// when the layers before it have arrived whole, so a header cannot make it allocate much.
func (r *Reader) Load() (*stack.Stack, error) {
	var w stack.Writer
	s, states := new(stack.Stack), r.Plan.Description.Layers
	if err := s.Restore(stack.Description{Params: r.Plan.Description.Params}, &w); err != nil {
		return nil, err
	}
	for r.position < r.Plan.End() {
		piece, err := r.Next()
		if index, offset := r.Plan.Locate(piece.Position); err == nil && piece.Counts == nil && offset == 0 {
			err = s.Extend(states[index], &w)
		}
		if err != nil {
			s.Release(&w)
			return nil, err
		}
		r.Plan.Put(s, piece, &w)
	}
	return s, nil
}
