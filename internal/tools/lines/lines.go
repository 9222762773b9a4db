// Package lines reads items from a list or a table, however it was saved.
//
// An item that is misread here is denied later. So a line that has two plausible readings, as with and
// without the spaces around it, gives both as items. Input that could be meant in quite different ways,
// such as a table with no column chosen, is refused.
package lines

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// batchRecords is the most records in a batch.
const batchRecords = 4 << 10

// A Batch is some records, in order. A record is a line that is not blank, or a row of a table.
type Batch struct {
	Items  []string
	Ends   []int32  // record i has the items from Ends[i-1] up to Ends[i]: one or more, all different
	Lines  []int64  // the line on which each starts, from 1
	Texts  []string // each as it was written, without its line end, if Options.KeepText is set
	Header string   // the row that names the column, if there is one
	Size   int      // the bytes of the records' texts
}

// A Summary counts what was read.
type Summary struct {
	Items int64
	// Strays tells of lines that were taken whole although they hold a separator,
	// and Skipped of rows with nothing in the column. Each is a sentence, or empty.
	Strays, Skipped string
}

// It looks at the start of the input before it emits anything. After that, it emits the records before a bad line and then returns the error.
func Scan(input io.Reader, options Options, emit func(*Batch) error) (Summary, error) {
	if err := options.Validate(); err != nil {
		return Summary{}, err
	}
	s := &scanner{Options: options, emit: emit}
	var err error
	if s.text, err = openText(input, options); err != nil {
		return Summary{}, err
	}
	if err = s.run(); errors.Is(err, io.EOF) {
		err = s.flush()
	} else if s.text.chunks > 1 {
		_ = s.flush() // The first error is the one to report.
	}
	if err != nil {
		return Summary{}, err
	}
	if s.records == 0 && s.skipped.count > 0 {
		return Summary{}, fmt.Errorf("no row has anything in column %s", s.Column)
	}
	summary := Summary{Items: s.items, Strays: s.marks.note()}
	if s.skipped.count > 0 {
		summary.Skipped = fmt.Sprintf("skipped line %d, which has nothing in column %s (such lines: %d)", s.skipped.first, s.Column, s.skipped.count)
	}
	return summary, nil
}

type scanner struct {
	Options
	text   *text
	emit   func(*Batch) error
	header string

	pending  []*Batch // not emitted until their whole chunk of text has been checked
	readings []string // the items of the record being read

	records, items int64
	marks          marks
	tableFinder    tableFinder
	skipped        tally
}

// A tally counts lines of one kind.
type tally struct{ count, first int64 }

func (t *tally) add(line int64) {
	if t.count++; t.count == 1 {
		t.first = line
	}
}

func (s *scanner) run() error {
	l, err := s.awaitLayout()
	if err != nil {
		return err
	}
	s.text.beforeRead = s.flush
	s.text.afterSample = func() error { return s.confirm(l) }
	if !s.isTable() {
		return s.readList()
	}
	return s.readTable(l)
}

// awaitLayout looks ahead until it can tell what the input is. Live input may pause after a blank line or a title.
func (s *scanner) awaitLayout() (l layout, err error) {
	for t := s.text; ; {
		if err := t.lookFurther(); err != nil {
			return l, err
		}
		if err := refuseOtherFormats(t.start, t.sample, s.Options); err != nil {
			return l, err
		}
		if s.isTable() {
			l, err = findLayout(t.sample, s.Options)
		}
		hasText := slices.ContainsFunc(t.sample, func(line string) bool { return s.Exact && line != "" || trim(line) != "" })
		settled := err == nil && hasText && (s.Column == "" || l.column >= 0)
		if settled || t.in == nil || len(t.start) >= lookAheadSize || len(t.sample) >= headerRows {
			return l, err
		}
	}
}

// confirm judges the input again when its sample has grown, so that a pause in it cannot hide what it is.
func (s *scanner) confirm(l layout) error {
	if err := refuseOtherFormats(s.text.start, s.text.sample, s.Options); err != nil || !s.isTable() {
		return err
	}
	now, err := findLayout(s.text.sample, s.Options)
	if err == nil && now.separator != l.separator {
		err = fmt.Errorf("its columns are separated by %q, which its first lines did not show: give --separator", now.separator)
	}
	return err
}

func (s *scanner) readList() error {
	whole := s.wholeLines()
	for {
		line, err := s.text.next()
		if err != nil {
			return err
		}
		if classes := s.text.classes; s.read(line, classes) && !whole && classes&(separators|quote) != 0 {
			s.marks.inspect(line, classes, s.text.number)
			if inner, ok := unquote(trim(line)); ok {
				s.read(inner, classes)
			} else {
				s.readUnterminated(line, classes)
			}
		}
		if !whole && s.text.number%probeInterval == 0 {
			if err := s.tableFinder.probe(line, s.text.number); err != nil {
				return err
			}
		}
		s.endRecord(line, s.text.number)
	}
}

// endRecord makes a record of the readings, if there are any.
func (s *scanner) endRecord(text string, line int64) {
	if len(s.readings) == 0 {
		return
	}
	s.records++
	s.items += int64(len(s.readings))
	if s.emit != nil {
		if len(s.pending) == 0 || len(s.pending[len(s.pending)-1].Ends) == batchRecords {
			s.pending = append(s.pending, s.newBatch())
		}
		b := s.pending[len(s.pending)-1]
		if b.Items = append(b.Items, s.readings[0]); len(s.readings) > 1 {
			b.Items = append(b.Items, s.readings[1:]...)
		}
		b.Ends, b.Lines, b.Size = append(b.Ends, int32(len(b.Items))), append(b.Lines, line), b.Size+len(text)
		if s.KeepText {
			b.Texts = append(b.Texts, text)
		}
	}
	s.readings = s.readings[:0]
}

func (s *scanner) newBatch() *Batch {
	n := min(batchRecords, 1+s.text.linesLeft())
	b := &Batch{Items: make([]string, 0, n), Ends: make([]int32, 0, n), Lines: make([]int64, 0, n), Header: s.header}
	if s.KeepText {
		b.Texts = make([]string, 0, n)
	}
	return b
}

// flush emits the pending batches, unless the lines so far have turned out to be a table's.
func (s *scanner) flush() error {
	pending := s.pending
	s.pending = nil
	if err := s.marks.refusal(s.records); err != nil {
		return err
	}
	for _, b := range pending {
		if err := s.emit(b); err != nil {
			return err
		}
	}
	return nil
}
