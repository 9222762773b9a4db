package session

import (
	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// A Plan is the cost of a batch's first requests.
type Plan struct {
	Requests int
	Cost
}

// Plan returns the cost of as many of a batch's requests as fit limit bytes, but always of the first. It changes nothing.
func (s *Session) Plan(batch resp.Batch, limit int64) (plan Plan) {
	s.user = s.Account().User()
	p := planner{Session: s, open: s.transaction, queueing: s.transaction != nil}
	for most := batch.Len(); plan.Requests < batch.Len(); {
		var run itemRun
		p.gatherItems(batch.Slice(plan.Requests, min(plan.Requests+most, batch.Len())), &run)
		next := plan.Cost
		if run.requests > 0 && !p.queueing {
			next.Add(p.itemsCost(&run))
		} else if run.requests > 0 {
			next.Add(p.enqueue(run.requests, run.words, run.bytes, p.itemsCost(&run)))
		} else if cost, known := p.request(p.table.commandAt(&batch, plan.Requests), batch.At(plan.Requests)); known {
			next.Add(cost)
		} else {
			break
		}
		if n := max(run.requests, 1); next.Bytes() <= limit || plan.Requests+n == 1 {
			plan = Plan{plan.Requests + n, next}
		} else if most = n / 2; most == 0 { // otherwise try half as many
			break
		}
	}
	if plan.Forwarded > budget.Ordinary && s.Engine.GroupStatus().Self.Leader {
		plan.Forwarded = 0
	}
	return plan
}

// A planner follows what a batch's requests will do to their session.
type planner struct {
	*Session
	open     *transaction // the one that was open before the batch, until it ends
	queueing bool         // the session will be between MULTI and EXEC
	queued   Cost         // of running what the batch has queued
	measured bool         // a queued request's cost depends on the keyspace
	stale    bool         // an earlier request may change the keyspace, the database or the user, and so a later one's cost
}

// request returns a request's cost. known is false if that depends on an earlier request, so that the plan has to end before it.
func (p *planner) request(c *Command, args [][]byte) (cost Cost, known bool) {
	switch {
	case c == nil:
		return Cost{Reply: UsualReply}, true
	case !p.authenticated:
		known, p.stale = !p.stale, true
		return Cost{Reply: UsualReply}, known
	case c.Cost != nil && !p.permits(c, args): // an estimate can be as much work as the command
		return Cost{Reply: UsualReply}, !p.stale
	case p.queueing && !c.Is(Immediate):
		p.measured = p.measured || c.Is(Measured)
		return p.enqueue(1, len(args), SizeOf(args), p.running(c, args)), true
	case p.stale && (c.Is(Measured) || p.measured && c.Is(Commits)):
		return cost, false
	}
	cost = p.running(c, args)
	if c.Is(Commits) {
		cost.Add(p.transactionCost())
	}
	if c.Is(Immediate) && !c.Is(Watches) && (!c.Is(Opens) || !p.queueing) {
		p.open, p.queueing, p.queued = nil, c.Is(Opens), Cost{}
	}
	p.stale = p.stale || c.Is(Selects|NoAuth)
	return cost, true
}

// enqueue returns the cost of queueing requests, and keeps that of running them for EXEC.
func (p *planner) enqueue(requests, words int, bytes int64, running Cost) Cost {
	p.queued.Add(running)
	// The queue is copied as it grows.
	return Cost{Reply: int64(requests * len(queuedReply)), Scratch: bytes + 2*int64((words+requests)*resp.WordSize)}
}

func (p *planner) transactionCost() Cost {
	cost := p.queued
	if p.open != nil {
		for c, args := range p.table.requestsOf(&p.open.queue) {
			cost.Add(p.running(c, args))
		}
	}
	cost.Reply = min(cost.Reply, int64(p.Engine.Options.MaxReply)+dump.PieceSize)
	return cost
}

// An itemRun sums up consecutive adds and lookups.
type itemRun struct {
	requests, words  int
	adds, addedWords int   // of those, the ones that write
	keyBytes         int   // of the adds
	bytes            int64 // only where they are copied: in a transaction or a group
}

// gatherItems sums up the adds and lookups at the start of a batch. Nearly all requests are planned this way.
func (p *planner) gatherItems(batch resp.Batch, run *itemRun) {
	var n, words, adds, addedWords, keyBytes int
	for n < batch.Len() {
		c, args := p.table.commandAt(&batch, n), batch.At(n)
		if c == nil || !c.Is(Itemized) {
			break
		}
		alike := 1 + batch.Repeats(n, batch.Len())
		if c.Is(Write) {
			adds, addedWords, keyBytes = adds+alike, addedWords+alike*len(args), keyBytes+alike*len(args[1])
		}
		n, words = n+alike, words+alike*len(args)
	}
	run.requests, run.words, run.adds, run.addedWords, run.keyBytes, run.bytes = n, words, adds, addedWords, keyBytes, 0
	for i := 0; i < n && (p.queueing || p.Engine.Options.Group != nil); i++ {
		run.bytes += SizeOf(batch.At(i))
	}
}
