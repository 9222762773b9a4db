package dump

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

const (
	magic         = "BLOOMD"
	version       = 1
	preambleBytes = len(magic) + 2

	frameDescription = 'D'
	frameBits        = 'B'
	frameCounts      = 'C'

	frameHeadBytes = 1 + 4
	checksumBytes  = 4
	positionBytes  = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// IsNativeHeader reports whether a chunk claims to begin a Native dump.
func IsNativeHeader(chunk []byte) bool { return bytes.HasPrefix(chunk, []byte(magic)) }

// frame appends a frame whose payload is what fill appends.
func frame(buffer []byte, kind byte, seed uint32, fill func([]byte) []byte) []byte {
	start := len(buffer)
	buffer = fill(append(buffer, kind, 0, 0, 0, 0))
	binary.LittleEndian.PutUint32(buffer[start+1:], uint32(len(buffer)-start-frameHeadBytes))
	return binary.LittleEndian.AppendUint32(buffer, crc32.Update(seed, castagnoli, buffer[start:]))
}

func isFrame(chunk []byte) bool {
	length := len(chunk) - frameHeadBytes - checksumBytes
	return length >= 0 && int(binary.LittleEndian.Uint32(chunk[1:])) == length
}

func unframe(chunk []byte, seed uint32) (kind byte, payload []byte, err error) {
	end := len(chunk) - checksumBytes
	if !isFrame(chunk) {
		return 0, nil, badData("the chunk is cut short, or is not of a bloomd dump")
	}
	if crc32.Update(seed, castagnoli, chunk[:end]) != binary.LittleEndian.Uint32(chunk[end:]) {
		return 0, nil, badData("the chunk is damaged, or belongs to another dump")
	}
	return chunk[0], chunk[frameHeadBytes:end], nil
}

func encodeHeader(description stack.Description) []byte {
	return frame(binary.LittleEndian.AppendUint16([]byte(magic), version), frameDescription, 0, description.Append)
}

func checkPreamble(chunk []byte) error {
	if len(chunk) < preambleBytes || !IsNativeHeader(chunk) {
		return badData("this is not a bloomd filter")
	}
	if found := binary.LittleEndian.Uint16(chunk[len(magic):]); found != version {
		return badData("the filter has format version %d, and this release reads version %d", found, version)
	}
	return nil
}

func parseHeader(chunk []byte) (stack.Description, error) {
	if err := checkPreamble(chunk); err != nil {
		return stack.Description{}, err
	}
	_, payload, err := unframe(chunk[preambleBytes:], 0)
	if err != nil {
		return stack.Description{}, err
	}
	description, err := stack.ReadDescription(wire.NewReader(payload), nil)
	if err != nil {
		return stack.Description{}, badData("%w", err)
	}
	if !bytes.Equal(encodeHeader(description), chunk) {
		return stack.Description{}, badData("the header is malformed")
	}
	if err := description.ValidateImport(); err != nil {
		return stack.Description{}, badData("%w", err)
	}
	return description, nil
}

func (p *Plan) seed() uint32 {
	return binary.LittleEndian.Uint32(p.header[len(p.header)-checksumBytes:])
}

func (p *Plan) appendFrame(buffer []byte, piece Piece) []byte {
	if piece.Counts != nil {
		return frame(buffer, frameCounts, p.seed(), func(b []byte) []byte { return wire.AppendUints(b, piece.Counts...) })
	}
	return frame(buffer, frameBits, p.seed(), func(b []byte) []byte {
		return append(binary.LittleEndian.AppendUint64(b, piece.Position), piece.Data...)
	})
}

func (p *Plan) parseFrame(chunk []byte) (Piece, error) {
	kind, payload, err := unframe(chunk, p.seed())
	switch {
	case err != nil:
		return Piece{}, err
	case kind == frameBits && len(payload) >= positionBytes:
		return Piece{Position: binary.LittleEndian.Uint64(payload), Data: payload[positionBytes:]}, nil
	case kind == frameCounts:
		piece, r := p.Counts(), wire.NewReader(payload)
		for i := range piece.Counts {
			piece.Counts[i] = r.UintTo(stack.MaxCount)
		}
		if r.End() == nil {
			return piece, nil
		}
	}
	return Piece{}, badData("the chunk is malformed")
}

// countsAreHeld reports whether a chunk is a frame of counts that a filter has reached.
// The checksum cannot be verified, since its seed is in the dump's header, which a loaded filter no longer has.
func countsAreHeld(description stack.Description, chunk []byte) bool {
	if !isFrame(chunk) || chunk[0] != frameCounts {
		return false
	}
	r := wire.NewReader(chunk[frameHeadBytes : len(chunk)-checksumBytes])
	for i := 0; r.More(); i++ {
		// A window may have dropped the layers since.
		if count := r.Uint(); description.Window == 0 && (i == len(description.Layers) || count > description.Layers[i].Count) {
			return false
		}
	}
	return r.Err() == nil
}
