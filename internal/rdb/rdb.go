// Package rdb reads the Bloom filters in the RDB files of Redis and Valkey, and
// reads and writes the payloads of DUMP and RESTORE, which are values in the same format.
//
//	file     "REDIS" and four digits, or "VALKEY" and three; records; 0xff; checksum(u64)
//	record   an opcode and its operands, or a type, a key and a value
//	payload  type, value, version(u16), checksum(u64)
//
// No value states its size, so one is skipped by reading its structure, and an unknown type ends the file.
// The checksum covers all before it, and is 0 if the writer computed none.
package rdb

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

const (
	opKeyMetadata = 243 // in Valkey, a slot that is being imported
	opSlotInfo    = 244
	opFunction    = 245
	opModuleAux   = 247
	opIdle        = 248
	opFrequency   = 249
	opAux         = 250
	opResize      = 251
	opExpiry      = 252
	opSelect      = 254
	opEnd         = 255
)

const (
	// MagicBytes is how much of a file Detect needs.
	MagicBytes = 9
	// oldestVersion is Redis 4's, the first with modules.
	oldestVersion = 8
	// markBytes is the size of the mark after a snapshot that a server streams. redis-cli --rdb - leaves it on.
	markBytes = 40
	// maxKey is the longest string that Redis takes by default.
	maxKey = 512 << 20
	// maxAuxiliary is far above the name of any auxiliary field.
	maxAuxiliary = 64 << 10
)

var magic = regexp.MustCompile(`^(?:REDIS(\d{4})|VALKEY(\d{3}))`)

var errAppendOnly = errors.New("it is the start of an append-only file, and lacks the later adds: start Redis on it and copy from that server, or from what its SAVE writes")

// Detect reports whether a file that starts so claims to be an RDB.
func Detect(start []byte) bool { return magic.Match(start) }

// A Key is what a file says of a key before its value.
type Key struct {
	Database int
	Name     string
	ExpireAt int64  // Unix milliseconds, or 0 for never
	Type     string // as TYPE names it
}

// A Reader reads a file from start to end, in bounded memory.
// The checksum comes last, so nothing is to be trusted before Next has returned io.EOF.
type Reader struct {
	// Unchecked is set at the end of a file that has no checksum.
	Unchecked bool

	in       input
	format   string // the first bytes
	database int
	unread   moduleID // of a filter whose value is next, or 0
}

// NewReader reads a file's first bytes.
func NewReader(source io.Reader) (*Reader, error) {
	r := &Reader{in: input{source: source, buffer: make([]byte, 0, dump.PieceSize)}}
	r.format = string(r.in.take(MagicBytes))
	digits := magic.FindStringSubmatch(r.format)
	if digits == nil {
		r.in.fail(badData("this is not an RDB file"))
	} else if version, _ := strconv.Atoi(digits[1] + digits[2]); version < oldestVersion {
		r.in.fail(fmt.Errorf("it has RDB version %d, from before Redis had Bloom filters", version))
	}
	return r, r.in.err
}

func (r *Reader) valkey() bool { return r.format[0] == 'V' }

// Next returns the next key, of any type, or io.EOF after a file's proper end.
func (r *Reader) Next() (key Key, err error) {
	in := &r.in
	if r.unread != 0 {
		in.skipFields()
		r.unread = 0
	}
	for key.Type == "" && in.err == nil {
		switch code := in.byte(); code {
		case opExpiry:
			key.ExpireAt = max(int64(in.fixed(timeBytes)), 1)
		case opSelect:
			r.selectDatabase()
		case opEnd:
			r.end()
		case opAux:
			r.auxiliary()
		default:
			if !r.skipOperation(code) {
				key.Database, key.Name = r.database, string(in.text(maxKey))
				key.Type = r.value(code)
			}
		}
	}
	return key, in.err
}

// Filter reads the value of the key that Next returned last, which must be of FilterType. It passes
// the bits to put, unless that is nil, in order and in pieces that are valid during the call.
//
// refusal says why bloomd cannot take this filter, and leaves the reader usable. err does not.
func (r *Reader) Filter(put func(dump.Piece)) (description stack.Description, refusal, err error) {
	description, refusal = r.in.redisBloom(r.unread, put)
	r.unread = 0
	return description, refusal, r.in.err
}

// skipOperation passes over a record that says nothing of filters, or returns false if the code is a type's.
func (r *Reader) skipOperation(code byte) bool {
	switch in := &r.in; code {
	case opKeyMetadata:
		if r.valkey() {
			in.fail(errors.New("it was saved while a slot was being moved in, and has only some of its keys: save it again after the move"))
		}
		in.skipKeyMetadata()
	case opSlotInfo:
		in.skipLengths(3)
	case opFunction:
		in.skipStrings(1)
	case opModuleAux:
		in.skipLengths(1)
		in.skipFields()
	case opIdle:
		in.skipLengths(1)
	case opFrequency:
		in.take(1)
	case opResize:
		in.skipLengths(2)
	default:
		if code > typeArray {
			r.unknown(code) // before its key is read: it may have none
		}
		return false
	}
	return true
}

func (r *Reader) unknown(code byte) {
	r.in.fail(badData("this release does not know the record of type %d near byte %d: "+
		"unless the file (%s) is damaged, copy from the server that wrote it", code, r.in.position(), r.format))
}

// value returns the name of a value's type, and passes over any but a filter.
func (r *Reader) value(kind byte) (name string) {
	if kind != typeModule {
		if name = r.in.skipValue(kind, r.valkey()); name == "" {
			r.unknown(kind)
		}
		return name
	}
	id := moduleID(r.in.length())
	if name = id.name(); name == FilterType {
		r.unread = id
	} else {
		r.in.skipFields()
	}
	return name
}

func (r *Reader) selectDatabase() {
	number := r.in.length()
	if number > math.MaxInt32 {
		r.in.malformed()
	}
	r.database = int(number)
}

func (r *Reader) auxiliary() {
	switch in := &r.in; string(in.text(maxAuxiliary)) {
	case "aof-base", "aof-preamble":
		if string(in.text(maxAuxiliary)) == "1" {
			in.fail(errAppendOnly)
		}
	case "df-ver":
		in.fail(dump.ErrDragonfly)
	default:
		in.skipStrings(1)
	}
}

func (r *Reader) end() {
	in := &r.in
	computed := in.checksum()
	stored := in.fixed(checksumBytes)
	if r.Unchecked = stored == 0; stored != computed && !r.Unchecked {
		in.fail(badData("its checksum is wrong, so it is damaged"))
	}
	foreign := in.has(markBytes) && len(bytes.Trim(in.take(markBytes), "0123456789abcdef")) > 0
	if foreign || in.has(1) {
		in.fail(badData("more follows the end of the RDB"))
	}
	in.fail(io.EOF)
}
