package commands

import (
	"bytes"
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// maxRunItems bounds the items that are gathered from several requests, and so how long they hold a lock.
	maxRunItems = 4096
	// shortRun is the number of items from which a run prefetches well enough by itself.
	shortRun = 8
)

// A run is consecutive requests that all look up, or all add, items of one key.
// They make one call to the keyspace, which hashes and prefetches items in bulk,
// so a pipeline of BF.EXISTS is nearly as fast as one BF.MEXISTS.
type run struct {
	from, to int // in the batch
	key      []byte
	items    [][]byte
	answers  []bool // one for each item
	array    bool   // whether each request's reply is an array, as that of BF.MEXISTS is
}

// gather takes request i and those after it that have the same command and key.
func (s *Session) gather(c *command, batch *resp.Batch, i int) run {
	first := batch.At(i)
	r := run{from: i, to: i + 1, key: first[1], items: first[2:], array: c.arity < 0}
	for ; r.to < batch.Len(); r.to++ {
		next := batch.At(r.to)
		if commandAt(batch, r.to) != c || !bytes.Equal(next[1], r.key) || len(r.items)+len(next) > maxRunItems {
			break
		}
		if r.to == i+1 {
			r.items = append(s.work.items[:0], r.items...)
		}
		if r.array {
			r.items = append(r.items, next[2:]...)
		} else {
			r.items = append(r.items, next[2])
		}
	}
	if r.to > i+1 && len(r.items) > len(s.work.items) {
		s.work.items = r.items
	}
	if len(r.items) < shortRun && s.work.prefetched <= 0 && r.to < batch.Len() {
		s.prefetch(batch, i)
	}
	s.work.prefetched -= r.to - r.from
	r.answers = s.answers(len(r.items))
	s.work.tally.count(c, r.to-r.from)
	return r
}

// prefetch serves a pipeline that keeps changing its command or its key, whose
// runs are too short to hide their own cache misses.
func (s *Session) prefetch(batch *resp.Batch, from int) {
	hints := s.work.hints[:0]
	s.work.prefetched = 0
	for i := from; i < batch.Len() && len(hints)+shortRun <= keyspace.MaxHints; i++ {
		request := batch.At(i)
		if c := commandAt(batch, i); c == nil || !c.is(itemized) || len(request) >= 2+shortRun {
			break
		}
		for _, item := range request[2:] {
			hints = append(hints, keyspace.Hint{Key: request[1], Item: item})
		}
		s.work.prefetched++
	}
	if s.work.hints = hints; len(hints) > 1 {
		s.keys.Prefetch(hints)
	}
}

func (s *Session) answers(n int) []bool {
	s.work.answers = slices.Grow(s.work.answers[:0], n)
	return s.work.answers[:n]
}

// answer replies to the run's first requests, as far as the first n answers
// cover them whole, and drops them from the run. It returns how many answers were true.
func (s *Session) answer(r *run, batch *resp.Batch, n int) (trues int) {
	if !r.array {
		trues, r.from = s.reply.Bools(r.answers[:n]), r.from+n
		r.items, r.answers = r.items[n:], r.answers[n:]
		return trues
	}
	for ; r.from < r.to; r.from++ {
		size := len(batch.At(r.from)) - 2
		if n -= size; n < 0 {
			break
		}
		s.reply.Array(size)
		trues += s.reply.Bools(r.answers[:size])
		r.items, r.answers = r.items[size:], r.answers[size:]
	}
	return trues
}

// BF.EXISTS key item
// BF.MEXISTS key item [item ...]
func (s *Session) containsMany(c *command, batch *resp.Batch, i int) int {
	r := s.gather(c, batch, i)
	if err := s.keys.Contains(r.key, r.items, r.answers); err != nil {
		for range r.to - i {
			s.fail(err)
		}
		return r.to - i
	}
	s.work.tally.Lookups += uint64(len(r.items))
	s.work.tally.Hits += uint64(s.answer(&r, batch, len(r.items)))
	return r.to - i
}

// BF.ADD key item
// BF.MADD key item [item ...]
func (s *Session) addMany(c *command, batch *resp.Batch, i int) int {
	r := s.gather(c, batch, i)
	n, err := s.keys.Add(r.key, r.items, r.answers, keyspace.WithDefaults)
	total := len(r.items)
	s.work.tally.Added += uint64(s.answer(&r, batch, n))
	answered := total - len(r.items)
	s.work.tally.Adds += uint64(answered)
	if err == nil {
		return r.to - i
	}

	// One request was cut short. Those after it may fare better: a full filter still knows what it holds.
	s.replyAdded(r.answers[:n-answered], r.array, err)
	for next := r.from + 1; next < r.to; next++ {
		s.add(r.key, batch.At(next)[2:], r.array, keyspace.WithDefaults)
	}
	return r.to - i
}

// add runs and answers one request.
func (s *Session) add(key []byte, items [][]byte, array bool, create *stack.Params) {
	added := s.answers(len(items))
	n, err := s.keys.Add(key, items, added, create)
	s.replyAdded(added[:n], array, err)
}

// replyAdded answers one request. As in RedisBloom, an array ends with the error of the first item that did not go in.
func (s *Session) replyAdded(added []bool, array bool, err error) {
	if array && err == nil {
		s.reply.Array(len(added))
	} else if array && (len(added) > 0 || errors.Is(err, stack.ErrFull)) {
		s.reply.Array(len(added) + 1)
	}
	s.work.tally.Adds += uint64(len(added))
	s.work.tally.Added += uint64(s.reply.Bools(added))
	if err != nil {
		s.fail(err)
	}
}
