package commands

import (
	"math"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/rdb"
)

// An estimator corrects the usual cost of a request.
type estimator func(s *Session, args [][]byte, cost Cost) Cost

func costEcho(_ *Session, args [][]byte, cost Cost) Cost {
	cost.Reply, cost.Scratch = itemsReply+sizeOf(args)+int64(len(args)*wordReply), 0
	return cost
}

func costLoadChunk(_ *Session, args [][]byte, cost Cost) Cost {
	cost.Record, cost.Scratch = cost.Record+sizeOf(args)/1024, 0
	return cost
}

func costRestore(_ *Session, args [][]byte, cost Cost) Cost {
	description, _ := rdb.Describe(args[3])
	bitmap := int64(min(description.Bytes(), dump.MaxPieceSize))
	cost.Record, cost.Scratch = usualRecord+min(bitmap, dump.PieceSize), bitmap
	return cost
}

func costScanDump(s *Session, args [][]byte, cost Cost) Cost {
	chunk := min(s.filterSize(args[1]), dump.PieceSize)
	cost.Reply, cost.Scratch = usualReply+chunk, 2*chunk
	return cost
}

func costDump(s *Session, args [][]byte, cost Cost) Cost {
	if size := s.filterSize(args[1]); size <= int64(s.engine.options.MaxReply)+dump.PieceSize {
		cost.Reply += size
	}
	return cost
}

func costDebug(s *Session, args [][]byte, cost Cost) Cost {
	description, _ := s.keys.Describe(args[1])
	return cost.withText(int64(len(description.Layers)) * layerReply)
}

func costKeys(s *Session, args [][]byte, cost Cost) Cost {
	cost.add(s.keysCost(args[1], 0, math.MaxInt))
	return cost
}

func costScan(s *Session, args [][]byte, cost Cost) Cost {
	cost.add(s.scanCost(args))
	return cost
}

func costClientList(s *Session, _ [][]byte, cost Cost) Cost {
	return cost.withText(s.clientsSize(true))
}

func costClientInfo(s *Session, _ [][]byte, cost Cost) Cost {
	return cost.withText(s.clientsSize(false))
}

func costOwnState(s *Session, _ [][]byte, cost Cost) Cost {
	cost.Reply += s.Footprint()
	return cost
}

func costCommands(_ *Session, args [][]byte, cost Cost) Cost {
	if cost.Reply = int64(len(args)) * commandReply; len(args) <= 2 {
		cost.Reply = maxCommands / 4 * commandReply
	}
	return cost
}

// withText adds a text that is built before it is copied into the reply.
func (c Cost) withText(bytes int64) Cost {
	c.Reply += bytes
	c.Scratch += 2 * c.Reply
	return c
}

// filterSize is more than any encoding of the filter takes.
func (s *Session) filterSize(key []byte) int64 {
	size, _ := s.keys.MemoryUsage(key)
	return size
}

// keysCost returns the cost of listing those among count keys that match a pattern.
func (s *Session) keysCost(pattern []byte, cursor uint64, count int) (cost Cost) {
	cost.Scratch = int64(min(count, s.keys.Len())) * stringSize
	for ; count > 0; count -= keyPage {
		keys, next, _ := s.matchKeys(pattern, cursor, min(count, keyPage))
		if cost.Reply += keysReply(keys); next == 0 {
			break
		}
		cursor = next
	}
	return cost
}

func keysReply(keys []string) (size int64) {
	for _, key := range keys {
		size += int64(len(key) + wordReply)
	}
	return size
}

// scanCost judges by the first keys, and by no more than half of what a client can have: a page may be shorter than asked for.
func (s *Session) scanCost(args [][]byte) Cost {
	options, err := parseScan(args)
	if err != nil {
		return Cost{}
	}
	cost := s.keysCost(options.pattern, options.cursor, min(options.count, keyPage))
	if pages := int64(min(options.count, s.keys.Len())/keyPage + 1); options.count > keyPage {
		pages = max(min(pages, s.engine.options.Budget.Largest()/2/max(cost.Bytes(), 1)), 1)
		cost.Reply, cost.Scratch = cost.Reply*pages, cost.Scratch*pages
	}
	return cost
}

func (s *Session) clientsSize(all bool) (size int64) {
	sessions := []*Session{s}
	if all {
		sessions = s.engine.listSessions()
	}
	for _, other := range sessions {
		state := other.state()
		size += clientReply + state.labelsSize()
	}
	return size
}
