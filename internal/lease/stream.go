package lease

import "encoding/binary"

// spareBytes is the largest buffer that a stream keeps between two rounds, however little is in it.
const spareBytes = 1 << 20

// A stream is the changes that some mirror has yet to confirm, each after its length. A position counts its bytes.
type stream struct {
	buffer []byte
	start  uint64 // the position of buffer[0]
	oldest uint64 // the first that is still needed
}

func (s *stream) head() uint64 { return s.start + uint64(len(s.buffer)) }

func (s *stream) append(change []byte) {
	s.buffer = append(binary.AppendUvarint(s.buffer, uint64(len(change))), change...)
}

// from returns the bytes from a position on. They are valid until the stream changes.
func (s *stream) from(position uint64) []byte { return s.buffer[position-s.start:] }

// trim gives up what lies before a position. It moves the rest only once that is the smaller part.
func (s *stream) trim(position uint64) {
	s.oldest = position
	switch rest := s.from(position); {
	case cap(s.buffer) > max(spareBytes, 4*len(rest)):
		s.shrink()
	case 2*len(rest) < len(s.buffer):
		s.buffer, s.start = append(s.buffer[:0], rest...), position
	}
}

// shrink leaves the buffer no larger than what is needed.
func (s *stream) shrink() {
	s.buffer, s.start = append([]byte(nil), s.from(s.oldest)...), s.oldest
}
