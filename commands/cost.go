package commands

import (
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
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
	if c.is(itemized) {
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
	if c.cost != nil {
		cost = c.cost(p.Session, args, cost)
	} else if c.access == route.Local && !c.is(fast) {
		cost.Reply = reportReply
	}
	if p.engine.options.Storage == nil {
		cost.Record = 0
	}
	if p.engine.options.Group != nil && c.access != route.Local {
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
