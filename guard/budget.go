package guard

import (
	"hash/maphash"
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

	// A checked key yields to others for the checks of so long a time: see record.
	firstRecheck, lastRecheck, longestRecheck = time.Second, time.Minute, time.Hour
)

// A budget chooses the denials to check. It is one token bucket, in which a key
// may take a token only if it leaves enough for keys of a higher priority. From
// the highest to the lowest, keys are:
//
//  1. asked for again after they were refused a check, the more often the better;
//  2. new;
//  3. checked lately, for a number of other checks that doubles with each of its own.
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
	refused  atomic.Bool // some key, since the bucket was last full
	ranOut   atomic.Bool // a key found too few tokens, since the last that found enough

	// Guarded by Guard.mu.
	spent       int64 // checks so far
	scarceUntil int64 // in spent
	repeated    int64 // how many in checked are repeated
	checked     map[uint64]recheck
}

// A recheck counts in checks, not in time. Otherwise, of more keys than the bucket
// holds, the first would be due again whenever a slow poll asks for them all.
type recheck struct {
	backoff, after int64
	repeated       bool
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
	if !b.affords(p, now) {
		return false
	}
	last := b.checked[p.hash]
	if b.isScarce(now) && b.spent < last.after && !b.holdsMore((reserve+b.capacity)/2, now) {
		return false
	}
	b.emptyAt.Store(max(b.emptyAt.Load(), int64(now)-b.capacity*int64(b.interval)) + int64(b.interval))
	b.spent++
	b.record(p, last)
	return true
}

// isScarce reports whether keys compete for tokens. Until they do, a key that was
// checked lately is as good as any. The caller holds Guard.mu.
func (b *budget) isScarce(now instant) bool {
	if b.ranOut.Swap(false) {
		b.scarceUntil = b.spent + b.capacity // outlasts the pause between two bursts
	}
	if b.holdsMore(b.capacity-1, now) {
		b.refused.Store(false)
	}
	return b.refused.Load() || b.spent < b.scarceUntil
}

// record has a key that was just checked yield to others. Keys that keep being
// asked for take turns, so each also waits until all of them can have had theirs.
func (b *budget) record(p priority, last recheck) {
	r := recheck{
		backoff:  min(max(2*last.backoff, b.checksIn(firstRecheck)), b.checksIn(lastRecheck)),
		repeated: last.backoff > 0 || p.refusals == maxRefusals,
	}
	if r.repeated && !last.repeated {
		b.repeated++
	}
	wait := r.backoff
	if r.repeated {
		wait = max(wait, min(2*b.repeated, b.checksIn(longestRecheck)))
	}
	r.after = b.spent + wait
	b.checked[p.hash] = r
}

func (b *budget) checksIn(d time.Duration) int64 { return max(1, int64(d/b.interval)) }

// refuse raises the key's priority.
func (b *budget) refuse(p priority, now instant) {
	// The flags are read first, since a flood would contend on writing them.
	if !b.refused.Load() {
		b.refused.Store(true)
	}
	if !b.ranOut.Load() && !b.affords(p, now) {
		b.ranOut.Store(true)
	}
	if p.refusals == maxRefusals {
		return
	}
	if b.refusals.Load() == nil {
		b.refusals.CompareAndSwap(nil, new([refusalSlots]atomic.Uint32))
	}
	b.refusals.Load()[p.hash%refusalSlots].Store(p.tag() | (p.refusals + 1))
}

// sweep forgets the keys that have long been due. The caller holds Guard.mu.
func (b *budget) sweep() {
	for hash, r := range b.checked {
		if b.spent >= r.after+b.checksIn(lastRecheck) {
			delete(b.checked, hash)
			if r.repeated {
				b.repeated--
			}
		}
	}
}
