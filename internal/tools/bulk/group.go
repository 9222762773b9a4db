package bulk

import (
	"iter"
	"slices"

	"github.com/bloomd-io/bloomd/internal/tools/lines"
)

// A group is the batches of one command. Its answers are one for each item, in order.
type group []*lines.Batch

// A record is one line or row of a group.
type record struct {
	batch    *lines.Batch
	index    int
	from, to int // its answers
}

func (g group) records() iter.Seq[record] {
	return func(yield func(record) bool) {
		base := 0
		for _, b := range g {
			from := base
			for i, end := range b.Ends {
				if !yield(record{b, i, from, base + int(end)}) {
					return
				}
				from = base + int(end)
			}
			base = from
		}
	}
}

// lineOf returns the line of the record that has an item.
func (g group) lineOf(item int) (line int64) {
	for r := range g.records() {
		if line = r.batch.Lines[r.index]; r.to > item {
			break
		}
	}
	return line
}

func (g group) firstLine() int64 { return g[0].Lines[0] }

func (g group) lastLine() int64 {
	last := g[len(g)-1].Lines
	return last[len(last)-1]
}

func (r record) items() []string {
	end := int(r.batch.Ends[r.index])
	return r.batch.Items[end-(r.to-r.from) : end]
}

// present reports, from the answers to a lookup, whether the filter may hold any of the record's items.
func (r record) present(found []bool) bool { return slices.Contains(found[r.from:r.to], true) }

// isNew reports, from the answers to an add, whether the filter held none of the record's items.
// If the add stopped within the record, it is judged by the items that were added, since no later run would find it new.
func (r record) isNew(added []bool) bool {
	return r.from < len(added) && !slices.Contains(added[r.from:min(r.to, len(added))], false)
}
