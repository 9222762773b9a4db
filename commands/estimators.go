package commands

import (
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
