package lines

import (
	"bytes"
	"fmt"
	"unicode/utf8"
)

// Oddities counts items that are loaded as they stand, but that their owner may later look up otherwise.
type Oddities struct{ padded, returns, undecodable tally }

type tally struct{ count, firstLine int64 }

func (t *tally) add(line int64) {
	if t.count++; t.count == 1 {
		t.firstLine = line
	}
}

// Inspect looks at an item, which is not empty.
func (o *Oddities) Inspect(item []byte, line int64) {
	if isSpace(item[0]) || isSpace(item[len(item)-1]) {
		o.padded.add(line)
	}
	if bytes.IndexByte(item, '\r') >= 0 {
		o.returns.add(line)
	}
	if !utf8.Valid(item) {
		o.undecodable.add(line)
	}
}

// Warnings returns a sentence for each kind that was seen.
func (o *Oddities) Warnings() (warnings []string) {
	warn := func(t tally, what string) {
		if t.count > 0 {
			warnings = append(warnings, fmt.Sprintf("line %d %s (such lines: %d)", t.firstLine, what, t.count))
		}
	}
	warn(o.padded, "starts or ends with a space or tab, which is part of its item unless --trim is given")
	warn(o.returns, "has a carriage return inside, which is part of its item")
	warn(o.undecodable, "is not UTF-8, and its item is its bytes as they are")
	return warnings
}
