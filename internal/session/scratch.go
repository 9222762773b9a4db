package session

import (
	"sync"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// maxPooledItems keeps the scratch space of a rare huge request out of the pool.
const maxPooledItems = 1 << 18

// scratch is what a session needs only while it runs a batch.
type scratch struct {
	batch   resp.Batch  // kept here, where taking its address allocates nothing
	spans   []replySpan // the replies that await may replace
	refused bool        // the outcome of one of them is an error, whatever the wait brings
	tally   tally
	hook    hook
	*itemScratch
}

// itemScratch is the part that can be large. It goes back to its pool before
// the wait for the log, since thousands of connections may wait at once.
type itemScratch struct {
	items   [][]byte // as long as the batch's longest run
	answers []bool
	run     Run
	mixed   MixedRun

	hints      []keyspace.Hint
	prefetched int // requests ahead for which hints have been given
}

var (
	scratches     = sync.Pool{New: func() any { return new(scratch) }}
	itemScratches = sync.Pool{New: func() any { return new(itemScratch) }}
)

func (w *scratch) recycle() {
	w.batch, w.spans, w.refused = resp.Batch{}, w.spans[:0], false
	scratches.Put(w)
}

// releaseItems gives the itemScratch back. Call it before a wait.
func (w *scratch) releaseItems() {
	if w.itemScratch != nil {
		w.itemScratch.recycle()
		w.itemScratch = nil
	}
}

func (w *itemScratch) recycle() {
	if cap(w.answers) <= maxPooledItems {
		clear(w.items) // or they would keep a huge read buffer alive
		if len(w.hints) > 0 {
			clear(w.hints[:cap(w.hints)])
		}
		*w = itemScratch{items: w.items[:0], answers: w.answers, hints: w.hints[:0]}
		itemScratches.Put(w)
	}
}
