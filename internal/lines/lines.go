// Package lines reads one item per line from text, however it was saved.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxLine is the longest line, in bytes. It is the most that Redis takes as one argument.
	MaxLine = 512 << 20
	// bufferSize is also how far the first line feed is looked for.
	bufferSize = 1 << 20
)

var byteOrderMark = []byte("\uFEFF")

// A Reader yields the items of a text, in UTF-8 if the text has a UTF-16 mark and otherwise byte for byte.
//
// A line ends at a line feed. Carriage returns at either end of it, and the mark
// that joining files leaves at its start, are not part of the item. Lines of nothing but
// spaces and tabs are skipped. In a text that starts with no line feed in sight, carriage returns end lines too.
type Reader struct {
	in   *bufio.Reader
	trim bool
	line int64
	long []byte // a line that outgrew the buffer
}

// NewReader reads as far as the first line feed, and refuses what is plainly not text.
// With trim, spaces and tabs at the ends of a line are not part of its item either.
func NewReader(text io.Reader, trim bool) (*Reader, error) {
	decoded := transform.NewReader(bufio.NewReaderSize(text, bufferSize), unicode.BOMOverride(transform.Nop))
	in := bufio.NewReaderSize(decoded, bufferSize)
	start, err := firstLine(in)
	switch {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(start, []byte("\x1f\x8b")), bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")), bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return nil, errors.New("the input is compressed: unpack it into standard input")
	case bytes.Contains(start, []byte("\n\x00")), bytes.Contains(start, []byte("\x00\n")):
		return nil, errors.New("the input has NUL bytes beside its line ends, as UTF-32 has, and UTF-16 without a byte-order mark: convert it to UTF-8")
	case !bytes.Contains(start, []byte("\n")) && bytes.Contains(start, []byte("\r")):
		in = bufio.NewReaderSize(returnsAsFeeds{in}, bufferSize)
	}
	return &Reader{in: in, trim: trim}, nil
}

// firstLine peeks at the first line, and at the byte after it if that has arrived.
func firstLine(in *bufio.Reader) ([]byte, error) {
	for searched := 0; ; {
		_, err := in.Peek(searched + 1)
		start, _ := in.Peek(in.Buffered())
		if i := bytes.IndexByte(start[searched:], '\n'); i >= 0 {
			return start[:min(searched+i+2, len(start))], nil
		}
		if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
			return start, nil
		} else if err != nil {
			return nil, err
		}
		searched = len(start)
	}
}

type returnsAsFeeds struct{ io.Reader }

func (r returnsAsFeeds) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	for i, char := range buffer[:n] {
		if char == '\r' {
			buffer[i] = '\n'
		}
	}
	return n, err
}

// Next returns the next item, which is valid until the next call, or io.EOF.
func (r *Reader) Next() ([]byte, error) {
	for {
		line, err := r.readLine()
		if err != nil {
			return nil, err
		}
		if item := r.strip(line); !isBlank(item) {
			return item, nil
		}
	}
}

func (r *Reader) strip(line []byte) []byte {
	for len(line) > 0 && r.isMargin(line[len(line)-1]) {
		line = line[:len(line)-1]
	}
	for len(line) > 0 {
		if r.isMargin(line[0]) {
			line = line[1:]
		} else if line[0] == byteOrderMark[0] && bytes.HasPrefix(line, byteOrderMark) {
			line = line[len(byteOrderMark):]
		} else {
			break
		}
	}
	return line
}

func isSpace(char byte) bool { return char == ' ' || char == '\t' }

func isBlank(line []byte) bool {
	for _, char := range line {
		if !isSpace(char) {
			return false
		}
	}
	return true
}

func (r *Reader) isMargin(char byte) bool {
	return char == '\n' || char == '\r' || r.trim && isSpace(char)
}

func (r *Reader) readLine() ([]byte, error) {
	line, err := r.in.ReadSlice('\n')
	if err == nil {
		r.line++
		return line, nil
	}
	r.long = append(r.long[:0], line...)
	for errors.Is(err, bufio.ErrBufferFull) && len(r.long) <= MaxLine {
		line, err = r.in.ReadSlice('\n')
		r.long = append(r.long, line...)
	}
	switch {
	case len(r.long) > MaxLine:
		return nil, fmt.Errorf("line %d is longer than 512 MiB", r.line+1)
	case err == nil, errors.Is(err, io.EOF) && len(r.long) > 0:
		r.line++
		return r.long, nil
	}
	return nil, err
}

// Line returns the number, from 1, of the line that Next returned last.
func (r *Reader) Line() int64 { return r.line }
