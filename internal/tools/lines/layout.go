package lines

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// maxTitle is the most rows in the title of a table, and the most cells in such a row.
	maxTitle = 10
	// headerRows is how far down a column's name is looked for.
	headerRows = 100
)

// A layout says where a table has its items.
type layout struct {
	separator rune
	certain   bool // the separator was given, or --column was and the separator splits the rows
	checksums bool // the output of sha1sum or its like
	noQuotes  bool

	column int   // from 0, or -1 for the only one that is filled
	skip   int64 // lines before the items
	header row   // without cells if there is none
	title  int64 // the last line of a title above a single column
}

// A row is one of the sample's. It has no cells if it cannot be split.
type row struct {
	first, last int64 // its lines
	text        string
	cells       []string
}

func (r row) blank() bool { return r.cells != nil && filled(r.cells) == 0 }

// findLayout works out a table's layout from its first lines.
func findLayout(sample []string, o Options) (layout, error) {
	l := layout{column: -1}
	l.separator, _ = o.separator()
	// Excel's way to name the separator.
	if len(sample) > 0 {
		if named, ok := strings.CutPrefix(sample[0], "sep="); ok && utf8.RuneCountInString(named) == 1 {
			separator, _ := Options{Separator: named}.separator()
			l.separator, l.skip = cmp.Or(l.separator, separator), 1
		}
	}
	l.checksums = l.separator == ' ' && usually(sample, checksumLine.MatchString)
	l.noQuotes, l.certain = o.NoQuotes || l.checksums, l.separator != 0
	number, err := strconv.Atoi(o.Column)
	var name string
	if err != nil {
		name = o.Column
	}
	if !l.certain {
		if err := l.findSeparator(sample, name, o); err != nil {
			return l, err
		}
	}
	rows := l.rows(sample, l.separator)
	switch {
	case name != "":
		err = l.findColumn(rows, name)
	case number > 0:
		l.column, err = number-1, checkColumn(rows, number)
	default:
		l.title, err = titleEnd(rows), nil
	}
	return l, err
}

func (l *layout) rows(sample []string, separator rune) (rows []row) {
	number := l.skip
	next := func() (string, error) {
		if number == int64(len(sample)) {
			return "", io.EOF
		}
		number++
		return sample[number-1], nil
	}
	reader := newRowReader(next, separator, l.noQuotes)
	for line, err := next(); err == nil; line, err = next() {
		first := number
		cells, _ := reader.split(line)
		rows = append(rows, row{first, number, reader.text(), slices.Clone(cells)})
	}
	return rows
}

// body returns the rows that are not blank, without the title. A title is the rows above an early blank row, if at least as many follow it.
func body(rows []row) []row {
	filledRows := func(rows []row) []row { return slices.DeleteFunc(slices.Clone(rows), row.blank) }
	for i := min(len(rows), maxTitle+1) - 1; i > 0; i-- {
		if rows[i].blank() {
			if rest := filledRows(rows[i:]); len(rest) >= len(filledRows(rows[:i])) {
				return rest
			}
		}
	}
	return filledRows(rows)
}

// findSeparator takes the one that splits most rows into the same number of cells.
func (l *layout) findSeparator(sample []string, name string, o Options) error {
	usual := cmp.Or(o.separatorByName(), ',')
	var best []rune
	bestScore := 0
	for _, separator := range "\t;," {
		all := l.rows(sample, separator)
		rows := body(all)
		var split int64
		score, counts := 0, map[int]int{}
		for _, r := range rows {
			if len(r.cells) > 1 {
				split++
				counts[len(r.cells)]++
				score = max(score, counts[len(r.cells)])
			}
		}
		if !isUsual(split, int64(len(rows))) {
			score = 0
		}
		if header := findHeader(all, name); header != nil && len(header.cells) > 1 {
			score += sampleLines
		}
		if score > bestScore {
			best, bestScore = []rune{separator}, score
		} else if score == bestScore && score > 0 {
			best = append(best, separator)
		}
	}
	if len(best) > 1 && (best[0] != '\t' || usual != '\t') {
		return fmt.Errorf("both %q and %q split its rows into columns: give --separator and --column, %s", best[0], best[1], orExact)
	}
	l.separator, l.certain = append(best, usual)[0], len(best) > 0 && o.Column != ""
	return nil
}

// columnsNamed returns the cells that hold a name: exactly, or else in any case.
func columnsNamed(cells []string, name string) []int {
	var exact, folded []int
	name = normalize(trim(name))
	for i, cell := range cells {
		if cell = normalize(trim(cell)); cell == name {
			exact = append(exact, i)
		} else if strings.EqualFold(cell, name) {
			folded = append(folded, i)
		}
	}
	if exact != nil {
		return exact
	}
	return folded
}

// findHeader returns the first row that has a cell with the name, or nil. A title may hold the name too. So a later
// row wins if it has more filled cells, and the first has just one or is followed by a blank row.
func findHeader(rows []row, name string) (header *row) {
	if name == "" {
		return nil
	}
	mayBeTitle := false
	for i, r := range rows[:min(len(rows), headerRows)] {
		if r.blank() {
			mayBeTitle = true
		} else if columnsNamed(r.cells, name) != nil && (header == nil || mayBeTitle && i <= maxTitle && filled(r.cells) > filled(header.cells)) {
			header, mayBeTitle = &r, filled(r.cells) == 1
		} else {
			mayBeTitle = false // it has rows of its own
		}
	}
	return header
}

func (l *layout) findColumn(rows []row, name string) error {
	header := findHeader(rows, name)
	if header == nil {
		if rows = body(rows); len(rows) == 0 {
			return nil
		}
		return fmt.Errorf("no column is named %s, and line %d is %s: give --column another name or a number, or give --separator", Quote(name), rows[0].first, Quote(rows[0].text))
	}
	columns := columnsNamed(header.cells, name)
	if len(columns) > 1 {
		return fmt.Errorf("columns %d and %d are both named %s: give --column a number", columns[0]+1, columns[1]+1, Quote(name))
	}
	l.column, l.skip, l.header = columns[0], max(l.skip, aboveRows(rows, *header)), *header
	return nil
}

// aboveRows returns the last line to skip before a table's data. That is the header's last line,
// unless data rows stand right above the header, as they do after sort or tac.
func aboveRows(rows []row, header row) int64 {
	above := rows[:slices.IndexFunc(rows, func(r row) bool { return r.first == header.first })]
	for i := min(len(above), maxTitle+1) - 1; i >= 0; i-- {
		if above[i].blank() {
			above = above[i+1:]
			break
		}
	}
	if slices.ContainsFunc(above, func(r row) bool {
		return len(r.cells) == len(header.cells) && filled(r.cells) >= min(2, filled(header.cells))
	}) {
		return above[0].first - 1
	}
	return header.last
}

// isOtherHeader reports whether a row is the header of a further table, which has the column elsewhere or another separator.
// One name is not enough to tell, since a value may be "email" too.
func (l *layout) isOtherHeader(cells []string) bool {
	name := trim(l.header.cells[l.column])
	isName := func(cell string) bool { return len(cell) == len(name) && strings.EqualFold(cell, name) }
	if len(cells) == 1 && len(l.header.cells) > 1 {
		cells = strings.FieldsFunc(cells[0], func(char rune) bool { return strings.ContainsRune("\t;,", char) })
	} else if l.column < len(cells) && isName(cells[l.column]) {
		return false
	}
	if !slices.ContainsFunc(cells, isName) {
		return false
	}
	shared := 0
	for _, known := range l.header.cells {
		if trim(known) != "" && columnsNamed(cells, known) != nil {
			shared++
		}
	}
	return shared >= 2 && 2*shared > min(filled(cells), filled(l.header.cells))
}

func checkColumn(rows []row, number int) error {
	reaches := func(r row) bool { return r.cells == nil || len(r.cells) >= number }
	if filledRows := body(rows); len(filledRows) > 0 && !slices.ContainsFunc(rows, reaches) {
		return fmt.Errorf("it has no column %d, and line %d is %s: give another --column, or --separator", number, filledRows[0].first, Quote(filledRows[0].text))
	}
	return nil
}

// titleEnd returns the last line that may be a title: what a blank row sets off, and the row after that.
func titleEnd(rows []row) int64 {
	if rows = body(rows); len(rows) > 1 {
		return rows[0].last
	} else if len(rows) == 1 {
		return rows[0].first - 1
	}
	return 0
}
