package lines

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
)

const orExact = "or use --exact for whole lines byte for byte"

// shortestHash is the length of an MD5 in hex digits.
const shortestHash = 32

var (
	markup = regexp.MustCompile(`(?i)^<(\?xml|!doctype|html)\b`)
	// sha1sum and its like put a backslash before the line of a name that they have escaped.
	checksumLine = regexp.MustCompile(`^\\?[[:xdigit:]]{32,} [ *].`)
	countLine    = regexp.MustCompile(`^[[:xdigit:]]{32,}:\d+\s*$`)
)

func holdsFilters(start []byte) bool {
	return rdb.Detect(start) || backup.Detect(start) || dump.IsNativeHeader(start)
}

// isJSON reports whether a text is, as far as it goes, one or more of JSON's arrays or objects.
func isJSON(start string) bool {
	if !strings.HasPrefix(start, "[") && !strings.HasPrefix(start, "{") {
		return false
	}
	decoder := json.NewDecoder(strings.NewReader(start))
	decoder.UseNumber()
	for range sampleLines {
		if _, err := decoder.Token(); err != nil {
			return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		}
	}
	return true
}

// isUsual reports whether count is at least half of total, and not 0.
func isUsual(count, total int64) bool { return count > 0 && 2*count >= total }

// usually reports whether enough of the lines that are not blank pass a test.
func usually(sample []string, test func(string) bool) bool {
	var count, total int64
	for _, line := range sample {
		if trim(line) != "" {
			if total++; test(line) {
				count++
			}
		}
	}
	return isUsual(count, total)
}

// refuseOtherFormats refuses text that would be misread as the options stand.
func refuseOtherFormats(start string, sample []string, o Options) error {
	start = strings.TrimLeftFunc(start, isSpace)
	switch {
	case o.Null && !strings.Contains(start, "\x00") && strings.Contains(start, "\n"):
		return errors.New("it has line ends and no NUL byte: leave out --null")
	case o.Null && !o.Exact && strings.Contains(start, "\x00\n\x00"):
		return errors.New("its NUL bytes are those of UTF-16: give --encoding utf-16le or utf-16be in place of --null, or add --exact")
	case o.wholeLines() || o.Separator != "":
		return nil
	case isJSON(start):
		return errors.New("it is JSON: extract one item per line, as jq -r '.[]' does, " + orExact)
	case markup.MatchString(start):
		return errors.New("it is XML or HTML: extract one item per line, " + orExact)
	case usually(sample, checksumLine.MatchString):
		return errors.New("it has two columns, of checksums and names: give --separator ' ' --column 1, " + orExact)
	case usually(sample, countLine.MatchString):
		return errors.New("it has two columns, of hashes and counts: give --separator : --column 1, " + orExact)
	}
	// A single | is common inside an identifier, so a row needs two. One is enough if it has
	// spaces around it, as psql writes it, or if the input is known to be a table.
	bars := 2
	if o.isTable() {
		bars = 1
	}
	if usually(sample, func(line string) bool {
		return (strings.Count(line, "|") >= bars || strings.Contains(line, " | ")) && line[0] != '"' && (!o.isTable() || classify(line)&separators == 0)
	}) {
		return errors.New("it has several columns, separated by |: give --separator '|' and --column, " + orExact)
	}
	return nil
}

// marks counts the lines that are taken whole although they look like rows of a table.
// A list may have some, as one of URLs or passwords does. Where they are usual, it is no list.
type marks struct {
	tallies  [len(markKinds)]tally
	examples [len(markKinds)]string
}

var markKinds = [...]struct {
	class class
	name  string
}{{tab, "a tab"}, {semicolon, "a semicolon"}, {comma, "a comma"}, {quote, "quotes around it"}}

func (m *marks) inspect(line string, classes class, number int64) {
	trimmed := trim(line)
	if _, quoted := unquote(trimmed); quoted {
		classes = quote
	} else if classes &^= quote; len(trimmed) < len(line) {
		classes &= classify(trimmed)
	}
	for i, kind := range markKinds {
		if classes&kind.class != 0 {
			if m.tallies[i].add(number); m.tallies[i].count == 1 {
				m.examples[i] = Quote(line)
			}
		}
	}
}

func (m *marks) refusal(records int64) error {
	for i, kind := range markKinds {
		t := m.tallies[i]
		if !isUsual(t.count, records) {
			continue
		}
		problem := "it seems to have several columns: choose one with --column"
		if kind.class == quote {
			problem = "it seems to be a quoted CSV: give --column 1"
		}
		return fmt.Errorf("line %d (%s) has %s, as %d of the first %d do, so %s, %s", t.first, m.examples[i], kind.name, t.count, records, problem, orExact)
	}
	return nil
}

func (m *marks) note() string {
	for i, kind := range markKinds {
		if t := m.tallies[i]; t.count > 0 && kind.class != quote {
			return fmt.Sprintf("line %d has %s, which is part of its item (such lines: %d)", t.first, kind.name, t.count)
		}
	}
	return ""
}

const (
	// probeInterval is how far apart the lines are that a tableFinder looks at. It is odd, to meet the rows of double-spaced text too.
	probeInterval = 25
	// tableProbes is how many of them in a row make a table.
	tableProbes = sampleLines / probeInterval
)

// A tableFinder finds a table that follows a list, as in files that were joined: about a thousand lines on end that look like rows.
type tableFinder struct {
	separator string
	rows      tally
	example   string
}

func (s *tableFinder) probe(line string, number int64) error {
	if line = trim(line); line == "" {
		return nil
	}
	if s.separator == "" || !looksLikeRow(line, s.separator) {
		*s = tableFinder{}
		i := slices.IndexFunc(rowSeparators, func(separator string) bool { return looksLikeRow(line, separator) })
		if i < 0 {
			return nil
		}
		s.separator, s.example = rowSeparators[i], line
	}
	if s.rows.add(number); s.rows.count < tableProbes {
		return nil
	}
	return fmt.Errorf("lines %d (%s) to %d seem to have several columns, separated by %q: read that part by itself with --column, %s",
		s.rows.first, Quote(s.example), number, s.separator, orExact)
}

var rowSeparators = []string{"\t", ";", ",", ":", " "}

func looksLikeRow(line, separator string) bool {
	switch i := strings.IndexByte(line, separator[0]); separator {
	case ":":
		return i >= shortestHash && countLine.MatchString(line)
	case " ":
		return i >= shortestHash && checksumLine.MatchString(line)
	default:
		return i >= 0
	}
}
