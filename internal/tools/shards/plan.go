package shards

import (
	"cmp"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

const (
	// Shards count as even when they differ by at most this part of their mean.
	tolerance = 50
	// A move is kept to about this size, which bounds what is held twice, and what a failover makes it send again.
	moveKeys, moveMemory = 1 << 16, 1 << 30
	// A slot is heavy if it has more than this part of a shard's share.
	heavyPart = 64
)

// A Move is some slots on their way from one shard to another, which are named by their places in a report.
type Move struct {
	From, To int
	Slots    slot.Set
	Keys     int
	Memory   int64
}

// A planner tries slots out on other shards.
type planner struct {
	loads [slot.Count]report.Load
	owner [slot.Count]int
	// These two are by shard. A shard with less maxmemory starts higher by as much as it should hold less, so the plan evens out the figures.
	memory  []int64
	counts  []int   // of slots
	room    []int64 // that maxmemory leaves
	staying []int
	leaving int // or -1
	share   int64
}

// Plan returns the moves that even out the shards' memory, and then their numbers of slots as far as empty ones allow, both in proportion to maxmemory.
// If leaving is not -1, it returns those that empty that shard, and moves nothing else.
func Plan(shards []report.Shard, leaving int) []Move {
	p := &planner{memory: make([]int64, len(shards)), counts: make([]int, len(shards)), leaving: leaving}
	for i, shard := range shards {
		for at := range shard.SlotSet().All() {
			p.owner[at] = i
			p.counts[i]++
		}
		for _, load := range shard.Loads {
			p.loads[load.Slot%slot.Count] = load
			p.memory[i] += load.Memory
			p.share += load.Memory
		}
		if i != leaving {
			p.staying = append(p.staying, i)
		}
	}
	p.weigh(shards)
	before := p.owner
	for p.balance() && leaving < 0 { // a shard that was given a heavy slot may now have light ones to spare
	}
	p.spreadEmpty()
	return p.moves(&before)
}

// weigh turns the total in share into the mean, and offsets the shards. One without
// a limit counts as the largest, or as large enough for everything if that is more.
func (p *planner) weigh(shards []report.Shard) {
	total, sum := p.share, 0.0
	unlimited := max(total, 1)
	for _, i := range p.staying {
		unlimited = max(unlimited, shards[i].MaxMemory)
	}
	for _, i := range p.staying {
		sum += float64(cmp.Or(shards[i].MaxMemory, unlimited))
	}
	p.share, p.room = total/int64(len(p.staying)), make([]int64, len(shards))
	for _, i := range p.staying {
		limit := cmp.Or(shards[i].MaxMemory, unlimited)
		shortfall := 1/float64(len(p.staying)) - float64(limit)/sum
		p.room[i] = limit - p.memory[i]
		p.memory[i] += int64(shortfall * float64(total))
		p.counts[i] += int(shortfall * slot.Count)
	}
}

func (p *planner) give(at, to int) {
	from, weight := p.owner[at], p.loads[at].Memory
	p.owner[at] = to
	p.memory[from], p.memory[to] = p.memory[from]-weight, p.memory[to]+weight
	p.room[from], p.room[to] = p.room[from]+weight, p.room[to]-weight
	p.counts[from], p.counts[to] = p.counts[from]-1, p.counts[to]+1
}

func (p *planner) lightest() int {
	return slices.MinFunc(p.staying, func(a, b int) int { return cmp.Compare(p.memory[a], p.memory[b]) })
}

// balance reports whether it gave any slot away. Each that it gives from a shard that stays brings two shards closer.
func (p *planner) balance() (changed bool) {
	slack := p.share / tolerance
	if p.leaving < 0 && slices.Max(p.memory)-slices.Min(p.memory) <= slack {
		return false
	}
	// Heavy slots come first, while there is room for them. The rest go in order, which keeps ranges whole.
	var order []int
	for at := slot.Count - 1; at >= 0; at-- {
		if p.loads[at].Memory > 0 && (p.leaving < 0 || p.owner[at] == p.leaving) {
			order = append(order, at)
		}
	}
	heaviness := func(at int) int64 { return max(p.loads[at].Memory, p.share/heavyPart) }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(heaviness(b), heaviness(a)) })
	to := p.lightest()
	for _, at := range order {
		weight := p.loads[at].Memory
		if p.memory[to]+weight > p.share {
			to = p.lightest()
		}
		if p.owner[at] == p.leaving && weight > p.room[to] {
			to = slices.MaxFunc(p.staying, func(a, b int) int { return cmp.Compare(p.room[a], p.room[b]) })
		}
		if p.owner[at] == p.leaving || p.memory[p.owner[at]]-weight >= p.share && p.memory[to]+weight <= p.share {
			p.give(at, to)
			changed = true
		}
	}
	if changed || p.leaving >= 0 {
		return changed
	}
	// No slot fits exactly. One that overshoots may still help, and the lightest such costs least.
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(p.loads[a].Memory, p.loads[b].Memory) })
	to = p.lightest()
	for _, at := range order {
		if from := p.owner[at]; p.memory[from] > p.share && p.memory[to]+p.loads[at].Memory+slack < p.memory[from] && p.loads[at].Memory <= p.room[to] {
			p.give(at, to)
			changed, to = true, p.lightest()
		}
	}
	return changed
}

// spreadEmpty gives the slots that have no keys, and so cost nothing to move, to the shards that have too few for new keys.
func (p *planner) spreadEmpty() {
	quota := slot.Count / len(p.staying)
	spare := func(at int) bool {
		from := p.owner[at]
		return p.loads[at].Memory == 0 && (from == p.leaving || p.leaving < 0 && p.counts[from] > quota)
	}
	fewest := func() int {
		return slices.MinFunc(p.staying, func(a, b int) int { return p.counts[a] - p.counts[b] })
	}
	if p.leaving < 0 && p.counts[fewest()] >= quota-quota/tolerance {
		return
	}
	// A slot goes first to the owner of the next, so that ranges stay whole.
	for _, beside := range []bool{true, false} {
		to := fewest()
		for at := slot.Count - 1; at >= 0; at-- {
			if beside {
				to = p.owner[min(at+1, slot.Count-1)]
			} else if p.counts[to] >= quota {
				to = fewest()
			}
			if spare(at) && to != p.leaving && (p.counts[to] < quota || !beside && p.owner[at] == p.leaving) {
				p.give(at, to)
			}
		}
	}
}

func (p *planner) moves(before *[slot.Count]int) (moves []Move) {
	open := map[[2]int]int{} // the latest move between two shards
	for at, to := range p.owner {
		pair, load := [2]int{before[at], to}, p.loads[at]
		if pair[0] == to {
			continue
		}
		i, found := open[pair]
		if !found || load.Keys > 0 && moves[i].Keys > 0 && (moves[i].Keys+load.Keys > moveKeys || moves[i].Memory+load.Memory > moveMemory) {
			i, open[pair] = len(moves), len(moves)
			moves = append(moves, Move{From: pair[0], To: to})
		}
		moves[i].Slots.Add(at, at)
		moves[i].Keys, moves[i].Memory = moves[i].Keys+load.Keys, moves[i].Memory+load.Memory
	}
	return moves
}
