package session

import (
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// prefetch starts to load the filters and bits that the next requests will read. It is for a pipeline
// that keeps changing its command or its key, whose runs are too short to hide their own cache misses.
func (s *Session) prefetch(batch *resp.Batch, from int) {
	hints := s.work.hints[:0]
	s.work.prefetched = 0
	for i := from; i < batch.Len() && len(hints)+shortRun <= keyspace.MaxHints; i++ {
		c := s.table.commandAt(batch, i)
		if c == nil {
			break
		}
		key, items := c.itemsOf(batch.At(i))
		if key == nil || len(items) >= shortRun {
			break
		}
		for _, item := range items {
			hints = append(hints, keyspace.Hint{Key: key, Item: item})
		}
		s.work.prefetched++
	}
	if len(hints) > 0 { // recycle takes an empty list to mean that there are no old hints to clear
		s.work.hints = hints
	}
	if len(hints) > 1 {
		s.Keys.Prefetch(hints)
	}
}

// itemsOf returns the filter and the items that a request will probably ask for, or no key.
func (c *Command) itemsOf(request [][]byte) (key []byte, items [][]byte) {
	if c.Is(Itemized) {
		return request[1], request[2:]
	} else if at := c.Keys.Count; at > 0 && len(request) > at+1 && string(request[at]) == "1" {
		return request[at+1], request[at+2:]
	}
	return nil, nil
}

// prefetchScripts is called before request i runs a script. A script asks for one item at a time, and would wait
// for each one's bits. Its items are nearly always its arguments, so those are prefetched. A wrong guess does no harm.
func (s *Session) prefetchScripts(batch *resp.Batch, i int) {
	if s.work.prefetched <= 0 && i+1 < batch.Len() {
		s.prefetch(batch, i)
	}
	s.work.prefetched--
}

// A lookahead prefetches for a script that loops over many arguments.
type lookahead struct {
	argv   [][]byte // that the loop has yet to reach
	hinted int      // how many of those have been prefetched
}

// follow is called before a script adds or looks up one item. If that is among the
// next arguments, it moves past it, and keeps the arguments after it prefetched.
func (a *lookahead) follow(s *Session, key, item []byte) {
	const window = 32
	for i, arg := range a.argv[:min(len(a.argv), shortRun)] {
		if len(arg) == 0 || len(item) == 0 || &arg[0] != &item[0] {
			continue
		}
		if a.hinted -= i; a.hinted <= 0 {
			hints := s.work.hints[:0]
			for _, next := range a.argv[i:min(len(a.argv), i+window)] {
				hints = append(hints, keyspace.Hint{Key: key, Item: next})
			}
			s.work.hints, a.hinted = hints, len(hints)
			s.Keys.Prefetch(hints)
		}
		a.argv, a.hinted = a.argv[i+1:], a.hinted-1
		return
	}
}
