// Package backup is the format of a file of many filters. Lines of ASCII text
// stand between the filters, each of which is in package dump's Native format:
//
//	bloomd backup 1
//	filter DATABASE "KEY" EXPIRY CRC      and then the filter's bytes, for each filter
//	end COUNT
//
// KEY is a Go string literal. EXPIRY is in Unix milliseconds, or 0 for none. CRC
// is eight hex digits: the IEEE CRC-32 of the line before it, with its last space.
package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

const (
	magic      = "bloomd backup "
	labelStart = "filter "
	// MagicBytes is how much of a file Detect needs.
	MagicBytes = len(magic)
	// Start is the first line of a backup.
	Start = magic + "1\n"
)

// A Label says where a filter belongs.
type Label struct {
	Database int
	Key      string
	ExpireAt int64 // Unix milliseconds, or 0 for never
}

// Line returns the line that goes before the filter.
func (l Label) Line() []byte {
	line := fmt.Appendf(nil, labelStart+"%d %+q %d ", l.Database, l.Key, l.ExpireAt)
	return fmt.Appendf(line, "%08x\n", crc32.ChecksumIEEE(line))
}

// End returns the last line of a backup of count filters.
func End(count int) string { return fmt.Sprintf("end %d\n", count) }

// Detect reports whether a file that starts so claims to be a backup.
func Detect(start []byte) bool { return bytes.HasPrefix(start, []byte(magic)) }

// A Reader reads the lines of a backup. Its caller reads each filter from the same stream.
type Reader struct {
	in    *bufio.Reader
	count int
}

// NewReader reads a backup's first line.
func NewReader(in *bufio.Reader) (*Reader, error) {
	r := &Reader{in: in}
	line, err := r.line()
	if err == nil && string(line) != Start {
		err = fmt.Errorf("%w: the backup starts with %.30q, and this release reads %q", dump.ErrBadData, line, Start)
	}
	return r, err
}

// Next returns the label of the filter that follows, or io.EOF after a backup's proper end.
func (r *Reader) Next() (Label, error) {
	line, err := r.line()
	if err != nil {
		return Label{}, err
	}
	if label, ok := parseLabel(line); ok {
		r.count++
		return label, nil
	}
	if string(line) != End(r.count) {
		return Label{}, r.damaged()
	}
	if _, err = r.in.Peek(1); err == nil {
		err = fmt.Errorf("%w: more follows the end of the backup", dump.ErrBadData)
	}
	return Label{}, err
}

func (r *Reader) damaged() error {
	return fmt.Errorf("%w: the backup is damaged after %d filters", dump.ErrBadData, r.count)
}

// line reads a line. It goes past one buffer only for what can be the label of a long key,
// since damage, such as a run of zeros, may have no line end for gigabytes.
func (r *Reader) line() (line []byte, _ error) {
	for {
		part, err := r.in.ReadSlice('\n')
		switch line = append(line, part...); {
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("%w: the backup is cut short after %d filters", dump.ErrBadData, r.count)
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		case !bytes.HasPrefix(line, []byte(labelStart)) || bytes.ContainsFunc(part, func(char rune) bool { return char < ' ' || char > '~' }):
			return nil, r.damaged()
		}
	}
}

// parseLabel ignores the errors of its steps, since it ends by checking that Label.Line gives the same line.
func parseLabel(line []byte) (label Label, ok bool) {
	database, rest, _ := strings.Cut(strings.TrimPrefix(string(line), labelStart), " ")
	quoted, _ := strconv.QuotedPrefix(rest)
	expiry, _, _ := strings.Cut(strings.TrimPrefix(rest[len(quoted):], " "), " ")
	label.Database, _ = strconv.Atoi(database)
	label.Key, _ = strconv.Unquote(quoted)
	label.ExpireAt, _ = strconv.ParseInt(expiry, 10, 64)
	return label, label.Database >= 0 && label.ExpireAt >= 0 && bytes.Equal(label.Line(), line)
}
