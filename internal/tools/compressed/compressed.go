// Package compressed reads a stream that may be gzip, zstd or bzip2, and refuses other archives by name.
package compressed

import (
	"bufio"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const bufferSize = 256 << 10

// A format is known by the bytes that it starts with.
type format struct {
	name       string
	magics     []string
	decompress func(io.Reader) (io.Reader, error) // nil if the format is refused
}

var formats = []format{
	{"gzip", []string{"\x1f\x8b"}, func(in io.Reader) (io.Reader, error) { return gzip.NewReader(in) }},
	// pzstd starts with a skippable frame. A decoder without concurrency has no goroutines to close.
	{"zstd", []string{"\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"}, func(in io.Reader) (io.Reader, error) {
		return zstd.NewReader(in, zstd.WithDecoderConcurrency(1))
	}},
	{"bzip2", bzip2Magics(), func(in io.Reader) (io.Reader, error) { return bzip2.NewReader(in), nil }},

	{name: "xz", magics: []string{"\xfd7zXZ\x00"}},
	{name: "lzma", magics: []string{"\x5d\x00\x00\x80\x00"}},
	{name: "lzip", magics: []string{"LZIP\x01"}},
	{name: "lz4", magics: []string{"\x04\x22\x4d\x18", "\x02\x21\x4c\x18"}},
	{name: "Snappy", magics: []string{"\xff\x06\x00\x00sNaPpY"}},
	{name: "compress (.Z)", magics: []string{"\x1f\x9d"}},
	{name: "zip (or .xlsx)", magics: []string{"PK\x03\x04", "PK\x05\x06", "PK\x07\x08"}},
	{name: "7z", magics: []string{"7z\xbc\xaf\x27\x1c"}},
	{name: "RAR", magics: []string{"Rar!\x1a\x07"}},
}

// bzip2Magics include the marker of the first block, or of the end, since plain text may start with "BZh" too.
func bzip2Magics() (magics []string) {
	for level := '1'; level <= '9'; level++ {
		magics = append(magics, "BZh"+string(level)+"1AY&SY", "BZh"+string(level)+"\x17\x72\x45\x38\x50\x90")
	}
	return magics
}

// TrimExtension returns the name that a file would have if it were not compressed.
func TrimExtension(name string) string {
	if extension := filepath.Ext(name); slices.Contains([]string{".gz", ".zst", ".zstd", ".bz2"}, strings.ToLower(extension)) {
		return strings.TrimSuffix(name, extension)
	}
	return name
}

// NewReader returns the content of in: decompressed if it is gzip, zstd or bzip2, and otherwise as it is.
// It waits for more input only while what has come could be the start of an archive, so it suits a slow pipe.
//
// Damage may show only in the checksum at the end, so read on to io.EOF before trusting the content.
func NewReader(in io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(in, bufferSize)
	outer, err := identify(raw)
	switch {
	case err != nil:
		return nil, err
	case outer == nil:
		return raw, nil
	case outer.decompress == nil:
		return nil, fmt.Errorf("it is in the %s format: unpack it first, as only gzip, zstd and bzip2 are read directly", outer.name)
	}
	decoder, err := outer.decompress(raw)
	if err != nil {
		return nil, outer.failure(err)
	}
	content := bufio.NewReaderSize(&stream{format: outer, decoder: decoder}, bufferSize)
	if inner, err := identify(content); err != nil {
		return nil, err
	} else if inner != nil {
		return nil, fmt.Errorf("it is in the %s format inside %s: unpack it first", inner.name, outer.name)
	}
	return content, nil
}

// identify returns the format of in, or nil for none, and consumes nothing.
func identify(in *bufio.Reader) (*format, error) {
	for length, open := 1, true; open; length++ {
		start, err := in.Peek(length)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		open = false
		for i, f := range formats {
			for _, magic := range f.magics {
				if magic == string(start) {
					return &formats[i], nil
				}
				open = open || strings.HasPrefix(magic, string(start))
			}
		}
	}
	// A tar header has its magic after a file's name. It is written in one piece, so it is not waited for.
	const offset = 257
	if start, _ := in.Peek(in.Buffered()); len(start) >= offset+8 {
		if magic := string(start[offset : offset+8]); magic == "ustar\x0000" || magic == "ustar  \x00" {
			return &format{name: "tar"}, nil
		}
	}
	return nil, nil
}

func (f *format) failure(err error) error { return fmt.Errorf("decompressing %s: %w", f.name, err) }

// A stream names the format in its decoder's errors, and repeats them:
// bufio reports an error once, and a decoder may go on to a clean io.EOF.
type stream struct {
	format  *format
	decoder io.Reader
	err     error
}

func (s *stream) Read(buffer []byte) (n int, _ error) {
	if s.err == nil {
		if n, s.err = s.decoder.Read(buffer); s.err != nil && !errors.Is(s.err, io.EOF) {
			s.err = s.format.failure(s.err)
		}
	}
	return n, s.err
}
