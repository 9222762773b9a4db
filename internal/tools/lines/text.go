package lines

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bloomd-io/bloomd/internal/tools/compressed"
)

const (
	// MaxLine is the longest line, in bytes. It is the most that Redis takes as one argument.
	MaxLine = 512 << 20
	// chunkSize is how much is asked of the input at a time.
	chunkSize = 256 << 10
	// sampleLines is how many lines decide what the input is.
	sampleLines = 1000

	byteOrderMark = "\uFEFF"
)

// A text yields the lines of an input, decompressed and in UTF-8.
type text struct {
	options    Options
	start      string       // all that was looked ahead at
	beforeRead func() error // called when the lines read so far have been taken
	utf16      bool         // it has that byte-order mark

	// The sample is the first lines, which decide what the input is. Live input may bring some after the look-ahead.
	sample      []string
	sampleSize  int
	afterSample func() error // called when those have come, before any of them is taken

	in       io.Reader // nil after its end
	end      byte      // of a line
	returns  bool      // carriage returns end lines too
	suspect  class     // the bytes that make a line worth checking
	runes    *runeClasses
	partial  []byte // read, but in no chunk yet
	chunk    string // whole lines, each with its end
	chunks   int
	ordinary bool // no line of the chunk needs a second look

	// Of the line that next returned last:
	number  int64
	classes class
}

func openText(input io.Reader, options Options) (*text, error) {
	t := &text{options: options, end: options.LineEnd(), runes: new(runeClasses)}
	if !options.Exact {
		t.suspect = nonASCII
		if !options.Null {
			t.suspect |= control
		}
	}
	return t, t.decode(input)
}

// lookFurther adds to what was looked ahead at, and samples it. No line may have been taken yet.
func (t *text) lookFurther() (err error) {
	var more []byte
	if more, t.in, err = lookAhead(t.in, t.options.Live); err != nil {
		return err
	}
	t.start += string(more)
	t.partial, t.sample, t.sampleSize, t.chunks = append(more[:0], t.start...), nil, len(t.start), 0
	t.returns = !t.options.Null && !strings.Contains(t.start, "\n") && strings.Contains(t.start, "\r")
	t.convertReturns(t.partial)
	t.cut(0)
	// NUL-separated or binary input may have no line end to wait for.
	if t.chunk == "" && t.suspect&control != 0 && strings.Contains(t.start, "\x00") {
		t.number, t.classes = 1, control
		return t.check(t.start)
	}
	return t.extendSample()
}

// decode decompresses the input, and converts it to UTF-8 from the encoding that its byte-order mark or the user names.
func (t *text) decode(input io.Reader) error {
	in, err := compressed.NewReader(input)
	if err != nil {
		return err
	}
	var decoder transform.Transformer = transform.Nop
	if named, _ := t.options.encoding(); named != nil {
		decoder = named.NewDecoder()
	}
	// BOMOverride holds back input of under three bytes, so it gets only what may have a mark.
	if first, _ := in.Peek(1); len(first) > 0 && first[0] >= byteOrderMark[0] {
		mark, _ := in.Peek(2)
		decoder, t.utf16 = unicode.BOMOverride(decoder), string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff"
	}
	if t.in = in; decoder != transform.Nop {
		t.in = transform.NewReader(in, decoder)
	}
	return nil
}

func (t *text) convertReturns(data []byte) {
	if t.returns {
		copy(data, bytes.ReplaceAll(data, []byte("\r"), []byte("\n")))
	}
}

// cut makes a chunk of the whole lines that have been read. partial[:from] is known to hold no line end.
func (t *text) cut(from int) {
	if t.in == nil && len(t.partial) > 0 && t.partial[len(t.partial)-1] != t.end {
		t.partial = append(t.partial, t.end)
	}
	if bytes.IndexByte(t.partial[from:], t.end) < 0 { // which is far faster than LastIndexByte in a long line
		return
	}
	size := bytes.LastIndexByte(t.partial, t.end) + 1
	t.chunk, t.chunks = string(t.partial[:size]), t.chunks+1
	t.ordinary = t.suspect != 0 && t.runes.inspectChunk(t.chunk)
	rest := t.partial[size:]
	if cap(t.partial) > 2*lookAheadSize {
		t.partial = nil
	}
	t.partial = append(t.partial[:0], rest...)
}

func (t *text) fill() error {
	if t.in != nil {
		if err := t.beforeRead(); err != nil {
			return err
		}
	}
	for t.chunk == "" {
		if t.in == nil {
			return io.EOF
		}
		from := len(t.partial)
		if from > MaxLine {
			return fmt.Errorf("line %d is longer than 512 MiB", t.number+1)
		}
		if cap(t.partial)-from < chunkSize {
			t.partial = slices.Grow(t.partial, chunkSize+min(from, MaxLine-from))
		}
		n, err := t.in.Read(t.partial[from : from+chunkSize])
		if errors.Is(err, io.EOF) {
			t.in = nil
		} else if err != nil {
			return err
		}
		t.partial = t.partial[:from+n]
		t.convertReturns(t.partial[from:])
		t.cut(from)
	}
	if len(t.sample) == sampleLines || t.sampleSize >= lookAheadSize {
		return nil
	}
	t.sampleSize += len(t.chunk)
	_ = t.extendSample() // A faulty line is reported in its turn.
	return t.afterSample()
}

// next returns the next line, or io.EOF. Carriage returns at either end of it,
// and the byte-order mark that joining files leaves at its start, are not part of it.
func (t *text) next() (string, error) {
	if t.chunk == "" {
		if err := t.fill(); err != nil {
			return "", err
		}
	}
	i := strings.IndexByte(t.chunk, t.end)
	line := t.chunk[:i]
	t.chunk = t.chunk[i+1:]
	t.number++
	if t.end == '\n' {
		for line != "" && line[len(line)-1] == '\r' {
			line = line[:len(line)-1]
		}
		for line != "" && (line[0] == '\r' || strings.HasPrefix(line, byteOrderMark)) {
			_, size := utf8.DecodeRuneInString(line)
			line = line[size:]
		}
	}
	if t.ordinary {
		t.classes = 0
	} else if t.suspect != 0 || t.options.Column != "" {
		if t.classes = classify(line); t.classes&t.suspect != 0 {
			return line, t.check(line)
		}
	}
	return line, nil
}

// linesLeft counts those that can be taken without a read, as far as a batch might need them.
func (t *text) linesLeft() int {
	return strings.Count(t.chunk[:min(len(t.chunk), chunkSize)], string(t.end))
}

// extendSample adds the first lines of the chunk to the sample, and leaves them to be read again.
func (t *text) extendSample() error {
	for ahead := *t; ahead.chunk != "" && len(t.sample) < sampleLines; {
		line, err := ahead.next()
		if err != nil {
			return err
		}
		t.sample = append(t.sample, line)
	}
	return nil
}

// check refuses a line that is not text, and says what it may be.
func (t *text) check(line string) error {
	classes, sound := t.runes.inspect(line)
	t.classes |= classes
	i := -1
	if t.classes&t.suspect&control != 0 {
		i = strings.IndexFunc(line, func(char rune) bool {
			return char < utf8.RuneSelf && classOf[char]&control != 0 && string(char) != t.options.Separator
		})
	}
	if i < 0 && sound {
		return nil
	}
	// A decoder puts U+FFFD in the place of what it cannot read.
	undecoded := (t.utf16 || t.options.Encoding != "") && strings.ContainsRune(line, utf8.RuneError)
	if i < 0 && !undecoded && utf8.ValidString(line) {
		return nil
	}
	var fault string
	switch {
	case holdsFilters([]byte(t.start)):
		return errors.New("it is a binary file of filters, not a list of items: bloomd copy reads it")
	case i >= 0 && line[i] == 0:
		fault = "has a NUL byte, so the input is binary, NUL-separated or UTF-16: give --null if NUL ends each item, --encoding utf-16le or utf-16be for UTF-16, or convert it to UTF-8"
	case i >= 0 && line[i] == '\r':
		fault = "has a carriage return inside: give the lines one kind of end"
	case i >= 0:
		fault = fmt.Sprintf("has the control character %q, so the input is binary or holds terminal codes: remove them", line[i])
	case undecoded && t.utf16:
		fault = "is not valid UTF-16, so the input is damaged or cut short: save it again"
	case undecoded:
		fault = fmt.Sprintf("is not valid %s: give another --encoding", t.options.Encoding)
	default:
		fault = "is not UTF-8: give its --encoding, such as windows-1252 or gbk"
	}
	return fmt.Errorf("line %d (%s) %s, or use --exact to take its bytes as they are", t.number, Quote(line), fault)
}

// Quote returns the start of a line or an item, in quotes and safe to print.
func Quote(line string) string {
	const shown = 60
	if start := line[:min(len(line), shown*utf8.UTFMax+1)]; utf8.RuneCountInString(start) > shown {
		return fmt.Sprintf("%.*q...", shown, start)
	}
	return fmt.Sprintf("%q", line)
}
