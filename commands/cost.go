package commands

import (
	"math"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// A Cost is the memory, in bytes, that requests take while they run, beside their own bytes and words.
type Cost struct {
	Reply     int64
	Record    int64 // for the log
	Forwarded int64 // the requests, as a follower sends them to the leader
	Scratch   int64
}

func (c *Cost) add(other Cost) {
	c.Reply += other.Reply
	c.Record += other.Record
	c.Forwarded += other.Forwarded
	c.Scratch += other.Scratch
}

// Bytes returns the most that is in use at once. The log copies a record, and
// after that a client that is slow to read makes its connection copy the reply.
func (c *Cost) Bytes() int64 {
	passing := max(2*c.Record+c.Scratch, c.Reply)
	if c.Forwarded > 0 {
		passing = max(passing, c.Forwarded+3*c.Reply) // the reply is received and decoded before it is passed on
	}
	return c.Reply + passing
}

// Estimates in bytes. The tests compare them with each command's reply and allocations.
const (
	itemsReply   = 64  // beside 4 for each item; most errors fit
	usualReply   = 320 // a description of a filter, or an error
	reportReply  = 2560
	commandReply = 2048 // one command with its subcommands, or its documentation
	clientReply  = 256  // a line of CLIENT LIST, without the names
	layerReply   = 160
	wordReply    = len("$123456789\r\n\r\n")
	usualRecord  = 128
	hashRecord   = 16

	// presizedRecord is the least record for which room is made at once.
	presizedRecord = 128 << 10
	// keyPage is how many keys are measured at a time.
	keyPage = 256
	// stringSize is that of a key in a list, with the list's growth.
	stringSize = 40
)

// measuresData reports whether the command's cost depends on the keyspace.
func (c *command) measuresData() bool {
	switch c.name {
	case "bf.scandump", "bf.debug", "dump", "keys", "scan":
		return true
	}
	return false
}

func (p *planner) itemsCost(run *itemRun) Cost {
	items, added := int64(run.words-2*run.requests), int64(run.addedWords-2*run.adds)
	cost := Cost{Reply: int64(run.requests)*itemsReply + 4*items, Scratch: items + min(items, maxRunItems)*int64(resp.WordSize)}
	if p.stale = p.stale || run.adds > 0; p.engine.options.Storage != nil {
		cost.Record = int64(run.adds*usualRecord+run.keyBytes) + added*hashRecord + added/4
	}
	if p.engine.options.Group != nil {
		cost.Forwarded = run.bytes + 2*int64(run.words)
	}
	return cost
}

// running returns the cost of running a request that its command takes.
func (p *planner) running(c *command, args [][]byte) Cost {
	if c.runMany != nil || c.name == "bf.insert" {
		run := itemRun{requests: 1, words: len(args), bytes: sizeOf(args)}
		if c.is(write) {
			run.adds, run.addedWords, run.keyBytes = 1, len(args), len(args[1])
		}
		return p.itemsCost(&run)
	}
	size, words := sizeOf(args), int64(len(args))
	cost := Cost{Reply: usualReply, Scratch: size + words*stringSize}
	if c.is(write) {
		p.stale, cost.Record = true, usualRecord+size+words*hashRecord
	}
	switch c.name {
	case "echo", "ping", "command|getkeys":
		cost.Reply, cost.Scratch = itemsReply+size+words*int64(wordReply), 0
	case "bf.loadchunk":
		cost.Record, cost.Scratch = cost.Record+size/1024, 0
	case "restore":
		description, _ := rdb.Describe(args[3])
		bitmap := int64(min(description.Bytes(), dump.MaxPieceSize))
		cost.Record, cost.Scratch = usualRecord+min(bitmap, dump.PieceSize), bitmap
	case "bf.scandump":
		chunk := min(p.filterSize(args[1]), dump.PieceSize)
		cost.Reply, cost.Scratch = usualReply+chunk, 2*chunk
	case "dump":
		if size := p.filterSize(args[1]); size <= int64(p.engine.options.MaxReply)+dump.PieceSize {
			cost.Reply += size
		}
	case "bf.debug":
		description, _ := p.keys.Describe(args[1])
		cost.Reply += int64(len(description.Layers)) * layerReply
		cost.Scratch += 2 * cost.Reply
	case "keys":
		cost.add(p.keysCost(args[1], 0, math.MaxInt))
	case "scan":
		cost.add(p.scanCost(args))
	case "client|list", "client|info":
		cost.Reply += p.clientsSize(c.name == "client|list")
		cost.Scratch += 2 * cost.Reply
	case "client|getname", "client|trackinginfo":
		cost.Reply += p.Footprint()
	case "command", "command|info", "command|docs":
		if words <= 2 {
			words = maxCommands / 4
		}
		cost.Reply = words * commandReply
	default:
		if c.access == Local && !c.is(fast) || c.group == "cluster" || c.name == "config|get" {
			cost.Reply = reportReply
		}
	}
	if p.engine.options.Storage == nil {
		cost.Record = 0
	}
	if p.engine.options.Group != nil && c.access != Local {
		cost.Forwarded = size + 2*int64(len(args))
	}
	return cost
}

func sizeOf(words [][]byte) (size int64) {
	for _, word := range words {
		size += int64(len(word))
	}
	return size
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
