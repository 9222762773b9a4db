package lines

import (
	"errors"
	"fmt"
	"strings"
)

func (s *scanner) readTable(l layout) error {
	s.header = l.header.text
	rows := newRowReader(s.text.next, l.separator, l.noQuotes)
	for {
		line, err := s.text.next()
		if err != nil {
			return err
		}
		number, classes := s.text.number, s.text.classes
		if number <= l.skip || l.header.first <= number && number <= l.header.last {
			continue
		}
		cells, err := rows.split(line)
		if _, ofRow := errors.AsType[rowError](err); ofRow {
			return fmt.Errorf("line %d (%s) %w", number, Quote(line), err)
		} else if err != nil {
			return err
		}
		if s.text.number > number {
			line, classes = rows.text(), classes|unstable
		}
		var value string
		if l.column < 0 {
			value, err = s.readOnlyCell(&l, cells, line, number, classes)
		} else {
			value, err = s.readColumn(&l, cells, number, classes)
		}
		if err != nil {
			return fmt.Errorf("line %d (%s) %w", number, Quote(line), err)
		}
		if s.Separator == "" && !s.Exact && number%probeInterval == 0 {
			// Rows that the separator does not split may be a further table's, which has another.
			if len(cells) > 1 || line != value {
				s.tableFinder = tableFinder{}
			} else if err := s.tableFinder.probe(line, number); err != nil {
				return err
			}
		}
		// Exports write ="007" to keep a spreadsheet from dropping the zeros.
		if formula, ok := strings.CutPrefix(value, "="); ok && !s.Exact {
			if inner, ok := unquote(formula); ok {
				s.read(inner, classes)
			}
		}
		// Another separator, outside quotes, may yet prove to be the real one.
		if !l.certain && !s.Exact && classes&quote == 0 && len(s.readings) > 0 {
			if inside := classify(value) & separators; inside != 0 {
				s.marks.inspect(value, inside, number)
				s.readUnterminated(value, classes)
			}
		}
		s.endRecord(line, number)
	}
}

func (s *scanner) readColumn(l *layout, cells []string, number int64, classes class) (value string, err error) {
	headerWidth := len(l.header.cells)
	if headerWidth > 0 && l.isOtherHeader(cells) {
		return "", errors.New("is the header of another table, with other columns: read each table by itself")
	}
	if headerWidth > 0 && len(cells) > headerWidth && width(cells) > headerWidth {
		return "", fmt.Errorf("has %d columns where the header has %d: quote the values that hold %q, give --separator, or give --column a number", width(cells), headerWidth, l.separator)
	}
	if l.column < len(cells) {
		value = cells[l.column]
	}
	if l.checksums && l.column == 0 {
		value = strings.TrimPrefix(value, `\`)
	}
	if !s.read(value, classes) && filled(cells) > 0 {
		s.skipped.add(number)
	}
	return value, nil
}

// readOnlyCell reads a row of a table that has one filled column.
func (s *scanner) readOnlyCell(l *layout, cells []string, line string, number int64, classes class) (value string, err error) {
	n := filled(cells)
	if n > 0 && s.Column != "" {
		return "", fmt.Errorf("is too far down, or too long, to be searched for the column %s: give --column a number", Quote(s.Column))
	}
	if n > 1 && (number > l.title || n > maxTitle) {
		return "", fmt.Errorf("has several columns, separated by %q: choose one with --column, %s", l.separator, orExact)
	}
	for _, cell := range cells {
		if s.read(cell, classes) {
			value = cell
		}
	}
	// What looks like a title may be an item after all.
	if n > 1 {
		s.read(line, classes)
	}
	return value, nil
}
