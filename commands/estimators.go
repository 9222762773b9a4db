package commands

import (
	"math"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/session"
)

// Estimates in bytes, beside those of package session.
const (
	commandReply      = 2048 // one command with its subcommands, or its documentation
	clientReply       = 256  // a line of CLIENT LIST, without the names
	commandStatsReply = 256
	layerReply        = 160
	wordReply         = len("$123456789\r\n\r\n")
)

// keyPage is how many keys are measured at a time.
const keyPage = 256

func costEcho(_ *session.Session, args [][]byte, cost session.Cost) session.Cost {
	cost.Reply, cost.Scratch = session.ItemsReply+session.SizeOf(args)+int64(len(args)*wordReply), 0
	return cost
}

func costLoadChunk(_ *session.Session, args [][]byte, cost session.Cost) session.Cost {
	cost.Record, cost.Scratch = cost.Record+session.SizeOf(args)/1024, 0
	return cost
}

func costRestore(_ *session.Session, args [][]byte, cost session.Cost) session.Cost {
	description, _ := rdb.Describe(args[3])
	bitmap := int64(min(description.Bytes(), dump.MaxPieceSize))
	cost.Record, cost.Scratch = session.UsualRecord+min(bitmap, dump.PieceSize), bitmap
	return cost
}

func costScanDump(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	chunk := min(filterSize(s, args[1]), dump.PieceSize)
	cost.Reply, cost.Scratch = session.UsualReply+chunk, 2*chunk
	return cost
}

func costDump(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	if size := filterSize(s, args[1]); size <= int64(s.Engine.Options.MaxReply)+dump.PieceSize {
		cost.Reply += size
	}
	return cost
}

func costDebug(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	description, _ := s.Keys.Describe(args[1])
	return withText(cost, int64(len(description.Layers))*layerReply)
}

func costKeys(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	cost.Add(keysCost(s, args[1], 0, math.MaxInt))
	return cost
}

func costScan(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	cost.Add(scanCost(s, args))
	return cost
}

func costClientList(s *session.Session, _ [][]byte, cost session.Cost) session.Cost {
	return withText(cost, clientsSize(s, true))
}

func costClientInfo(s *session.Session, _ [][]byte, cost session.Cost) session.Cost {
	return withText(cost, clientsSize(s, false))
}

func costOwnState(s *session.Session, _ [][]byte, cost session.Cost) session.Cost {
	cost.Reply += s.Footprint()
	return cost
}

func costCommands(_ *session.Session, args [][]byte, cost session.Cost) session.Cost {
	if cost.Reply = int64(len(args)) * commandReply; len(args) <= 2 {
		cost.Reply = session.MaxCommands / 6 * commandReply
	}
	return cost
}

// costReport allows for a line about each command.
func costReport(_ *session.Session, _ [][]byte, cost session.Cost) session.Cost {
	cost.Reply = commandStatsReply * session.MaxCommands
	cost.Scratch += 2 * cost.Reply
	return cost
}

// withText adds a text that is built before it is copied into the reply.
func withText(c session.Cost, bytes int64) session.Cost {
	c.Reply += bytes
	c.Scratch += 2 * c.Reply
	return c
}

// filterSize is more than any encoding of the filter takes.
func filterSize(s *session.Session, key []byte) int64 {
	size, _ := s.Keys.MemoryUsage(key)
	return size
}

// keysCost returns the cost of listing those among count keys that match a pattern.
func keysCost(s *session.Session, pattern []byte, cursor uint64, count int) (cost session.Cost) {
	cost.Scratch = int64(min(count, s.Keys.Len())) * session.StringSize
	for ; count > 0; count -= keyPage {
		keys, next, _ := matchKeys(s, pattern, cursor, min(count, keyPage))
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
func scanCost(s *session.Session, args [][]byte) session.Cost {
	options, err := parseScan(args)
	if err != nil {
		return session.Cost{}
	}
	cost := keysCost(s, options.pattern, options.cursor, min(options.count, keyPage))
	if pages := int64(min(options.count, s.Keys.Len())/keyPage + 1); options.count > keyPage {
		pages = max(min(pages, s.Engine.Options.Budget.Largest()/2/max(cost.Bytes(), 1)), 1)
		cost.Reply, cost.Scratch = cost.Reply*pages, cost.Scratch*pages
	}
	return cost
}

func clientsSize(s *session.Session, all bool) (size int64) {
	sessions := []*session.Session{s}
	if all {
		sessions = s.Engine.Sessions()
	}
	for _, other := range sessions {
		state := other.State()
		size += clientReply + state.LabelsSize() + int64(len(other.Account().User().Name()))
	}
	return size
}
