package session

import (
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// A script asks for one item at a time, and would wait for each one's bits. Nearly always
// its items are its arguments, so those are prefetched. A wrong guess only wastes that.

// itemsOf returns the filter and the items that a request will probably ask for, or no key.
func (c *Command) itemsOf(request [][]byte) (key []byte, items [][]byte) {
	if c.Is(Itemized) {
		return request[1], request[2:]
	} else if at := c.Keys.Count; at > 0 && len(request) > at+1 && string(request[at]) == "1" {
		return request[at+1], request[at+2:]
	}
	return nil, nil
}

// prefetchScripts comes before request i, which runs a script.
func (s *Session) prefetchScripts(batch *resp.Batch, i int) {
	if s.work.prefetched <= 0 && i+1 < batch.Len() {
		s.prefetch(batch, i)
	}
	s.work.prefetched--
}

// A lookahead follows a script's loop over its arguments.
type lookahead struct {
	argv   [][]byte // that the loop has yet to reach
	hinted int      // how many of those have been prefetched
}

// follow comes before a script's command for one item.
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
