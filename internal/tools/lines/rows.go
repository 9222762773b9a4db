package lines

import (
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"
)

// maxRow bounds a row, so that neither its cells nor a quote that is never closed take all memory.
const maxRow = 16 << 20

// A rowError says what is wrong with a row, in words that follow its line's number.
type rowError string

func (e rowError) Error() string { return string(e) }

const (
	errQuote rowError = "has a quote that is not closed, or text after a closing quote: mend it, or give --no-quotes if quotes are part of the values"
	errLong  rowError = "starts a row of over 16 MiB: see whether a quote is not closed, " + orExact
)

// A rowReader splits rows into cells.
//
// It hands encoding/csv one line at a time, so that it knows the text of each row,
// can try a row again, and never waits for a line that the row does not need.
type rowReader struct {
	nextLine  func() (string, error)
	separator string
	noQuotes  bool
	csv       *csv.Reader
	cells     []string

	lines  []string // of the row
	size   int
	given  int // how many of them csv has had
	offset int // and how much of the next
	err    error
}

func newRowReader(nextLine func() (string, error), separator rune, noQuotes bool) *rowReader {
	r := &rowReader{nextLine: nextLine, separator: string(separator), noQuotes: noQuotes}
	r.csv = csv.NewReader(r)
	r.csv.Comma, r.csv.FieldsPerRecord, r.csv.ReuseRecord = separator, -1, true
	return r
}

// split returns the cells of the row that starts with line. They are valid until the next call.
func (r *rowReader) split(line string) ([]string, error) {
	r.lines, r.size, r.err = append(r.lines[:0], line), len(line), nil
	if r.size > maxRow {
		return nil, errLong
	} else if r.noQuotes || strings.IndexByte(line, '"') < 0 {
		return r.splitPlain(line), nil
	}
	cells, err := r.parse(false)
	if err != nil && r.err == nil && r.separator != " " {
		// People put spaces outside the quotes. The library would take tabs for such spaces too.
		last := &r.lines[len(r.lines)-1]
		*last = strings.TrimRight(*last, " ")
		cells, err = r.parse(!unicode.IsSpace(r.csv.Comma))
	}
	switch {
	case r.err != nil:
		return nil, r.err
	case err == nil:
		return cells, nil
	}
	// A quote inside a cell, as in 5" disk, is plain if no cell is quoted. LazyQuotes would also let one swallow the rows after it.
	cells = r.splitPlain(line)
	if slices.ContainsFunc(cells, func(cell string) bool { return strings.HasPrefix(trim(cell), `"`) }) {
		return nil, errQuote
	}
	return cells, nil
}

func (r *rowReader) splitPlain(line string) []string {
	r.cells = r.cells[:0]
	for {
		i := strings.Index(line, r.separator)
		if i < 0 {
			r.cells = append(r.cells, line)
			return r.cells
		}
		r.cells, line = append(r.cells, line[:i]), line[i+len(r.separator):]
	}
}

func (r *rowReader) parse(trimLeadingSpace bool) ([]string, error) {
	r.given, r.offset, r.csv.TrimLeadingSpace = 0, 0, trimLeadingSpace
	return r.csv.Read()
}

// Read gives csv up to the end of a line.
func (r *rowReader) Read(buffer []byte) (int, error) {
	if r.given == len(r.lines) {
		line, err := r.nextLine()
		if r.size += len(line) + 1; errors.Is(err, io.EOF) {
			err = errQuote
		} else if err == nil && r.size > maxRow {
			err = errLong
		}
		if r.err = err; err != nil {
			return 0, err
		}
		r.lines = append(r.lines, line)
	}
	n := copy(buffer, r.lines[r.given][r.offset:])
	if r.offset += n; n < len(buffer) {
		buffer[n] = '\n'
		n, r.given, r.offset = n+1, r.given+1, 0
	}
	return n, nil
}

// text returns the last row as it was written.
func (r *rowReader) text() string { return strings.Join(r.lines, "\n") }

// filled counts the cells that are not blank.
func filled(cells []string) (n int) {
	for _, cell := range cells {
		if trim(cell) != "" {
			n++
		}
	}
	return n
}

// width counts the cells up to the last that is not blank.
func width(cells []string) int {
	n := len(cells)
	for n > 0 && trim(cells[n-1]) == "" {
		n--
	}
	return n
}
