package guard

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

const (
	// reserve is how many tokens a new key must leave in the bucket. That number
	// halves each time that the key is refused a check, and is 0 after maxRefusals.
	reserve     = 8
	maxRefusals = 4

	refusalSlots = 1 << 19 // 2 MB; a key's count lasts until about this many other keys have been refused
	refusalBits  = 3

	// After its check, a key gives way to other keys for as many checks as the rate allows in these times: see record.
	firstRecheck, lastRecheck, longestRecheck = time.Second, time.Minute, time.Hour
)

// A budget chooses which of the keys that the filter denied are checked against the
// database. It is a token bucket with three priorities, from the highest to the lowest:
//
//  1. Keys that were refused a check and are asked for again. More refusals rank higher.
//  2. Keys that have not been seen before.
//  3. Keys that were checked recently.
//
// A key takes a token only if it leaves some for the higher priorities. So a flood of
// made-up keys cannot use up the checks that a real row needs. Most of such a flood is
// refused without taking a lock, which is why this is not a rate.Limiter.
type budget struct {
	interval time.Duration // between tokens
	capacity int64
	emptyAt  atomic.Int64 // the bucket holds the tokens that have accrued since this instant; stored under Guard.mu

	seed maphash.Seed
	// refusals is a hash table without chains: a key overwrites the one in its slot. A slot holds
	// part of the key's hash and, in its low bits, the count. It is nil until the first refusal.
	refusals atomic.Pointer[[refusalSlots]atomic.Uint32]
	refused  atomic.Bool // a key was refused since the bucket was last full
	ranOut   atomic.Bool // a key was refused for lack of tokens since isScarce last looked

	// Guarded by Guard.mu.
	spent       int64 // checks so far
	scarceUntil int64 // tokens count as scarce until spent reaches this
	repeated    int64 // the entries of checked that have repeated set
	checked     map[uint64]recheck
}

// A recheck says when a checked key regains its priority: once spent reaches after.
//
// It counts checks, not time. Suppose that a slow poll asks for more keys than the bucket has
// tokens. By time, the first keys would be due again at each poll, and the last would never be checked.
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

// record lowers the priority of a key that was just checked, for a number of checks that doubles each time.
// A key that keeps being asked for also waits long enough for all other such keys to have a turn.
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
