package guard

import (
	"hash/maphash"
	"maps"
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
// may take a token only if it leaves enough for keys with a better claim. From
// the best claim to the worst, keys are:
//
//  1. asked for again after they were refused a check, the more often the better;
//  2. new;
//  3. checked lately, for a time that doubles with each check.
//
// So a flood of one rank empties the bucket only to that rank's level. Guard.mu guards it.
type budget struct {
	// Every denial reads the level, which in a rate.Limiter takes a lock and is several times slower.
	perSecond, capacity, tokens float64
	filled                      instant

	seed maphash.Seed
	// refusals holds a part of a key's hash and, in the low bits, its count. Keys
	// overwrite each other. It is nil until the budget first runs out.
	refusals []uint32
	checked  map[uint64]recheck
}

type recheck struct {
	wait  time.Duration
	after instant
}

func newBudget(perSecond float64) *budget {
	capacity := reserve + max(1, 2*perSecond)
	return &budget{perSecond: perSecond, capacity: capacity, tokens: capacity, seed: maphash.MakeSeed(), checked: map[uint64]recheck{}}
}

// take reports whether to check a denial of the key.
func (b *budget) take(name string, now instant) bool {
	hash := maphash.String(b.seed, name)
	slot, tag := hash%refusalSlots, uint32(hash>>32)<<refusalBits
	var refusals uint32
	if b.refusals != nil && b.refusals[slot]^tag <= maxRefusals {
		refusals = b.refusals[slot] ^ tag
	}
	if now > b.filled {
		b.tokens, b.filled = min(b.capacity, b.tokens+(now-b.filled).Seconds()*b.perSecond), now
	}
	if left := b.tokens - 1; left >= float64(int(reserve)>>refusals) {
		if last := b.checked[hash]; now >= last.after || left >= (reserve+b.capacity-1)/2 {
			wait := min(max(2*last.wait, firstRecheck), lastRecheck)
			b.tokens, b.checked[hash] = left, recheck{wait, now + wait}
			return true
		}
	}
	if b.refusals == nil {
		b.refusals = make([]uint32, refusalSlots)
	}
	b.refusals[slot] = tag | min(refusals+1, maxRefusals)
	return false
}

func (b *budget) sweep(now instant) {
	maps.DeleteFunc(b.checked, func(_ uint64, r recheck) bool { return now >= r.after+lastRecheck })
}
