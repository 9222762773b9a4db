package guard

import (
	"hash/maphash"
	"maps"
	"sync/atomic"
	"time"
)

const (
	// reserve is the tokens that only keys which are asked for again may take.
	// Each further refusal of a key halves what it must leave.
	reserve     = 8
	maxRefusals = 4

	refusalSlots = 1 << 19 // 2 MB: a key is remembered for about so many others
	refusalBits  = 3

	firstRecheck, lastRecheck = time.Second, time.Minute
)

// A budget chooses the denials to check. It is one token bucket, in which a key
// may take a token only if it leaves enough for keys of a higher priority. From
// the highest to the lowest, keys are:
//
//  1. asked for again after they were refused a check, the more often the better;
//  2. new;
//  3. checked lately, for a time that doubles with each check.
//
// So a flood of one priority empties the bucket only to that priority's level. Most
// of a flood is refused without a lock, which a rate.Limiter would take.
type budget struct {
	interval time.Duration // between tokens
	capacity int64
	emptyAt  atomic.Int64 // the bucket holds the tokens since this instant; stored under Guard.mu

	seed maphash.Seed
	// refusals holds a part of a key's hash and, in the low bits, its count. Keys
	// overwrite each other. It is nil until the budget first runs out.
	refusals atomic.Pointer[[refusalSlots]atomic.Uint32]
	checked  map[uint64]recheck // guarded by Guard.mu
}

type recheck struct {
	wait  time.Duration
	after instant
}

func newBudget(perSecond float64) *budget {
	b := &budget{
		interval: time.Duration(min(float64(time.Second)/perSecond, float64(maxDuration))),
		capacity: reserve + max(1, int64(2*perSecond)),
		seed:     maphash.MakeSeed(), checked: map[uint64]recheck{},
	}
	b.emptyAt.Store(-b.capacity * int64(b.interval))
	return b
}

// A priority is a denied key's hash, and how often it was refused a check lately.
type priority struct {
	hash     uint64
	refusals uint32
}

func (p priority) tag() uint32 { return uint32(p.hash>>32) << refusalBits }

func (b *budget) priorityOf(name string) priority {
	p := priority{hash: maphash.String(b.seed, name)}
	if table := b.refusals.Load(); table != nil {
		if count := table[p.hash%refusalSlots].Load() ^ p.tag(); count <= maxRefusals {
			p.refusals = count
		}
	}
	return p
}

// holdsMore reports whether the bucket has more than so many tokens.
func (b *budget) holdsMore(tokens int64, now instant) bool {
	return int64(now)-b.emptyAt.Load() >= (tokens+1)*int64(b.interval)
}

// affords reports whether take may succeed.
func (b *budget) affords(p priority, now instant) bool { return b.holdsMore(reserve>>p.refusals, now) }

// take reports whether to check the key. The caller holds Guard.mu.
func (b *budget) take(p priority, now instant) bool {
	last := b.checked[p.hash]
	if !b.affords(p, now) || now < last.after && !b.holdsMore((reserve+b.capacity)/2, now) {
		return false
	}
	b.emptyAt.Store(max(b.emptyAt.Load(), int64(now)-b.capacity*int64(b.interval)) + int64(b.interval))
	wait := min(max(2*last.wait, firstRecheck), lastRecheck)
	b.checked[p.hash] = recheck{wait, now + wait}
	return true
}

// refuse raises the key's priority.
func (b *budget) refuse(p priority) {
	if p.refusals == maxRefusals {
		return
	}
	if b.refusals.Load() == nil {
		b.refusals.CompareAndSwap(nil, new([refusalSlots]atomic.Uint32))
	}
	b.refusals.Load()[p.hash%refusalSlots].Store(p.tag() | (p.refusals + 1))
}

func (b *budget) sweep(now instant) {
	maps.DeleteFunc(b.checked, func(_ uint64, r recheck) bool { return now >= r.after+lastRecheck })
}
