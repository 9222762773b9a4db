package session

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

// Add adds another cost.
func (c *Cost) Add(other Cost) {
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

// An Estimator corrects the usual cost of a request.
type Estimator func(s *Session, args [][]byte, cost Cost) Cost

// Estimates in bytes. The tests compare them with each command's reply and allocations.
const (
	ItemsReply  = 64  // beside 4 for each item; most errors fit
	UsualReply  = 320 // a description of a filter, or an error
	reportReply = 2560
	UsualRecord = 128
	hashRecord  = 16
	savedHash   = 24 // what a transaction keeps of an add, to take it back

	// presizedRecord is the least record for which room is made at once.
	presizedRecord = 128 << 10
	// StringSize is that of a key in a list, with the list's growth.
	StringSize = 40
)

func (p *planner) itemsCost(run *itemRun) Cost {
	items, added := int64(run.words-2*run.requests), int64(run.addedWords-2*run.adds)
	cost := Cost{Reply: int64(run.requests)*ItemsReply + 4*items, Scratch: items + min(items, maxRunItems)*int64(resp.WordSize)}
	if p.queueing {
		cost.Scratch += added * savedHash
	}
	if p.stale = p.stale || run.adds > 0; p.Engine.Options.Storage != nil {
		cost.Record = int64(run.adds*UsualRecord+run.keyBytes) + added*hashRecord + added/4
	}
	if p.Engine.Options.Group != nil {
		cost.Forwarded = encodedSize(run.bytes, run.words)
	}
	return cost
}

// running returns the cost of running a request that its command takes.
func (p *planner) running(c *Command, args [][]byte) Cost {
	if c.Is(Itemized) {
		run := itemRun{requests: 1, words: len(args), bytes: SizeOf(args)}
		if c.Is(Write) {
			run.adds, run.addedWords, run.keyBytes = 1, len(args), len(args[1])
		}
		return p.itemsCost(&run)
	}
	size, words := SizeOf(args), int64(len(args))
	cost := Cost{Reply: UsualReply, Scratch: size + words*StringSize}
	if c.Is(Write) {
		p.stale, cost.Record = true, UsualRecord+size+words*hashRecord
	}
	p.stale = p.stale || c.Is(Scripted)
	if c.Cost != nil {
		cost = c.Cost(p.Session, args, cost)
	} else if c.Access == route.Local && !c.Is(Fast) {
		cost.Reply = reportReply
	}
	if p.Engine.Options.Storage == nil {
		cost.Record = 0
	}
	if p.Engine.Options.Group != nil && c.Access != route.Local {
		cost.Forwarded = encodedSize(size, len(args))
	}
	return cost
}

// SizeOf returns the bytes in a request's words.
func SizeOf(words [][]byte) (size int64) {
	for _, word := range words {
		size += int64(len(word))
	}
	return size
}
