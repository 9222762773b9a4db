package bulk

import (
	"bufio"
	"fmt"
	"io"
)

// A printer writes records as they were read, below their table's header.
type printer struct {
	out     *bufio.Writer
	end     byte
	printed int64
}

func newPrinter(out io.Writer, input *Input) *printer {
	input.Format.KeepText = true
	return &printer{out: bufio.NewWriterSize(out, 256<<10), end: input.Format.LineEnd()}
}

// print writes the records that pass a test, and holds none back.
func (p *printer) print(g group, test func(record) bool) error {
	for r := range g.records() {
		if !test(r) {
			continue
		}
		if p.printed++; p.printed == 1 && r.batch.Header != "" {
			p.line(r.batch.Header)
		}
		p.line(r.batch.Texts[r.index])
	}
	if err := p.out.Flush(); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

// line leaves errors to Flush, which repeats the first.
func (p *printer) line(text string) {
	_, _ = p.out.WriteString(text)
	_ = p.out.WriteByte(p.end)
}
