package session

import (
	"bytes"
	"math/bits"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// A MixedRun is up to 64 consecutive BF.ADD and BF.EXISTS of one key, which share one turn at the filter's
// lock and one record. It begins with an add, so all of it is routed and awaited as a write: if the wait
// fails, its lookups are answered with the error too.
type MixedRun struct {
	Key     []byte
	Items   [][]byte
	Lookups uint64 // a bit for each item that is only looked up
	Answers []bool

	add, lookup *Command
}

// GatherMixed takes request i, which is an add, and those after it that make a mixed run. It returns nil if none of them is a lookup.
func (s *Session) GatherMixed(add *Command, batch *resp.Batch, i int) *MixedRun {
	first := batch.At(i)
	if i+1 == batch.Len() || !add.takesOneItem() || !s.mayMix() || batch.Repeats(i, shortRun) == shortRun {
		return nil
	}
	// Only the add has been authorised. The first lookup is checked here, and the others have its command and key.
	var lookup *Command
	var lookups uint64
	n := 1
	for most := min(batch.Len()-i, layer.RunLength); n < most; n++ {
		c, args := s.table.commandAt(batch, i+n), batch.At(i+n)
		if c == nil || !c.takesOneItem() || !bytes.Equal(args[1], first[1]) {
			break
		} else if c == add {
			continue
		} else if c != lookup && (lookup != nil || c.Is(Write) || !s.permits(c, args)) {
			break
		}
		lookup, lookups = c, lookups|1<<n
	}
	if lookups == 0 {
		return nil
	}
	r := &s.work.mixed
	*r = MixedRun{first[1], batch.AppendLast(s.work.items[:0], i, i+n), lookups, s.Answers(n), add, lookup}
	if n > len(s.work.items) {
		s.work.items = r.Items
	}
	return r
}

// mayMix is false if the client tracks its reads, or if each request has to be timed or shown to monitors.
func (s *Session) mayMix() bool { return s.tracker == nil && !s.work.hook.every }

// takesOneItem is true of BF.ADD and BF.EXISTS.
func (c *Command) takesOneItem() bool { return c.Is(Itemized) && c.Arity == 3 }

// startsMixedRun reports whether request i is an add to key with a lookup of it next. Such a run prefetches for itself.
func (s *Session) startsMixedRun(batch *resp.Batch, i int, key []byte) bool {
	for j, flag := range [...]Flags{Write, ReadOnly} {
		if i+j >= batch.Len() {
			return false
		}
		if c := s.table.commandAt(batch, i+j); c == nil || !c.takesOneItem() || !c.Is(flag) || !bytes.Equal(batch.At(i + j)[1], key) {
			return false
		}
	}
	return s.mayMix()
}

// AnswerMixed replies to the run's first n requests and, unless err is nil, to the add after them. It returns how many requests it answered.
func (s *Session) AnswerMixed(r *MixedRun, n int, err error) int {
	t, lookups, hits := &s.work.tally, r.Lookups&layer.All(n), 0
	count := bits.OnesCount64(lookups)
	for ; lookups != 0; lookups &= lookups - 1 {
		var hit int
		if r.Answers[bits.TrailingZeros64(lookups)] {
			hit = 1
		}
		hits += hit
	}
	t.Added += uint64(s.Reply.Bools(r.Answers[:n]) - hits)
	t.Adds += uint64(n - count)
	t.Lookups += uint64(count)
	t.Hits += uint64(hits)
	if err != nil {
		s.Fail(err)
		n++
	}
	if t.count(r.add, n-count); count > 0 {
		t.count(r.lookup, count)
		t.countKeys(r.lookup, 1, 0, count)
	}
	if r.Lookups>>(n-1)&1 == 0 {
		t.last = r.add
	}
	s.work.prefetched -= n
	return n
}
