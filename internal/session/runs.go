package session

import (
	"bytes"
	"slices"

	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// maxRunItems bounds the items that are gathered from several requests, and so how long they hold a lock.
	maxRunItems = 4096
	// shortRun is the number of items from which a run prefetches well enough by itself.
	shortRun = 8
)

// A Run is consecutive requests that all look up, or all add, items of one key.
// They make one call to the keyspace, which hashes and prefetches items in bulk,
// so a pipeline of BF.EXISTS is nearly as fast as one BF.MEXISTS.
type Run struct {
	From, To int // in the batch
	Key      []byte
	Items    [][]byte
	Answers  []bool // one for each item
	Array    bool   // whether each request's reply is an array, as that of BF.MEXISTS is
}

// Gather takes request i and those after it that have the same command and key. The run is valid until the next call.
func (s *Session) Gather(c *Command, batch *resp.Batch, i int) *Run {
	first, r := batch.At(i), &s.work.run
	r.From, r.To, r.Key, r.Items, r.Array = i, i+1, first[1], first[2:], c.Arity < 0
	for r.To < batch.Len() && len(r.Items) < maxRunItems {
		repeats := 0 // requests that the parser has already found to have this command and key
		if !r.Array {
			repeats = batch.Repeats(r.To-1, maxRunItems-len(r.Items))
		}
		next := batch.At(r.To)
		if repeats == 0 && (s.table.commandAt(batch, r.To) != c || !bytes.Equal(next[1], r.Key) || len(r.Items)+len(next) > maxRunItems) {
			break
		}
		if r.To == i+1 { // so far the items are a part of the batch, which must not be appended to
			r.Items = append(s.work.items[:0], r.Items...)
		}
		if r.Array {
			r.Items, r.To = append(r.Items, next[2:]...), r.To+1
		} else {
			end := r.To + max(repeats, 1)
			r.Items, r.To = batch.AppendLast(r.Items, r.To, end), end
		}
	}
	if r.To > i+1 && len(r.Items) > len(s.work.items) {
		s.work.items = r.Items
	}
	if len(r.Items) < shortRun && s.work.prefetched <= 0 && r.To < batch.Len() && (c.Is(Write) || !s.startsMixedRun(batch, r.To, r.Key)) {
		s.prefetch(batch, i)
	}
	// If each of the prefetched requests has one item, as most do, this is request i's hint. The keyspace ignores a wrong one.
	if hint := len(s.work.hints) - s.work.prefetched; uint(hint) < uint(len(s.work.hints)) {
		s.Keys.Expect(&s.work.hints[hint])
	}
	s.work.prefetched -= r.To - r.From
	r.Answers = s.Answers(len(r.Items))
	s.work.tally.count(c, r.To-r.From)
	return r
}

// Answers returns room for n answers, until the next call.
func (s *Session) Answers(n int) []bool {
	s.work.answers = slices.Grow(s.work.answers[:0], n)
	return s.work.answers[:n]
}

// Answer replies to the run's first requests, as far as the first n answers
// cover them whole, and drops them from the run. It returns how many answers were true.
func (s *Session) Answer(r *Run, batch *resp.Batch, n int) (trues int) {
	if !r.Array {
		trues, r.From = s.Reply.Bools(r.Answers[:n]), r.From+n
		r.Items, r.Answers = r.Items[n:], r.Answers[n:]
		return trues
	}
	for ; r.From < r.To; r.From++ {
		size := len(batch.At(r.From)) - 2
		if n -= size; n < 0 {
			break
		}
		s.Reply.Array(size)
		trues += s.Reply.Bools(r.Answers[:size])
		r.Items, r.Answers = r.Items[size:], r.Answers[size:]
	}
	return trues
}
