package commands

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// BF.EXISTS key item
// BF.MEXISTS key item [item ...]
func containsMany(s *session.Session, c *session.Command, batch *resp.Batch, i int) int {
	r := s.Gather(c, batch, i)
	if err := s.Keys.Contains(r.Key, r.Items, r.Answers); err != nil {
		for range r.To - i {
			s.Fail(err)
		}
		return r.To - i
	}
	s.Counters().Lookups += uint64(len(r.Items))
	s.Counters().Hits += uint64(s.Answer(r, batch, len(r.Items)))
	return r.To - i
}

// BF.ADD key item
// BF.MADD key item [item ...]
func addMany(s *session.Session, c *session.Command, batch *resp.Batch, i int) int {
	if r := s.GatherMixed(c, batch, i); r != nil {
		n, err := s.Keys.AddOrContain(r.Key, r.Items, r.Lookups, r.Answers, keyspace.WithDefaults)
		return s.AnswerMixed(r, n, err)
	}
	r := s.Gather(c, batch, i)
	n, err := s.Keys.Add(r.Key, r.Items, r.Answers, keyspace.WithDefaults)
	total := len(r.Items)
	s.Counters().Added += uint64(s.Answer(r, batch, n))
	answered := total - len(r.Items)
	s.Counters().Adds += uint64(answered)
	if err == nil {
		return r.To - i
	}

	// One request has failed. Those after it run one by one, since a full filter still answers 0 for an item that it holds.
	replyAdded(s, r.Answers[:n-answered], r.Array, err)
	for next := r.From + 1; next < r.To; next++ {
		add(s, r.Key, batch.At(next)[2:], r.Array, keyspace.WithDefaults)
	}
	return r.To - i
}

// add runs and answers one request.
func add(s *session.Session, key []byte, items [][]byte, array bool, create *stack.Params) {
	added := s.Answers(len(items))
	n, err := s.Keys.Add(key, items, added, create)
	replyAdded(s, added[:n], array, err)
}

// replyAdded answers one request. As in RedisBloom, an array ends with the error of the first item that did not go in.
func replyAdded(s *session.Session, added []bool, array bool, err error) {
	if array && err == nil {
		s.Reply.Array(len(added))
	} else if array && (len(added) > 0 || errors.Is(err, stack.ErrFull)) {
		s.Reply.Array(len(added) + 1)
	}
	s.Counters().Adds += uint64(len(added))
	s.Counters().Added += uint64(s.Reply.Bools(added))
	if err != nil {
		s.Fail(err)
	}
}
