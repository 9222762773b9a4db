package keyspace

import (
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A scanOrder lists a database's rows by an unseeded hash of their keys. A cursor is
// such a hash, so it means the same on every node, after a restart, and whatever keys come and go.
//
// The database's own hash table cannot give this order. Its seed is random, and has to be: keys that are inserted in
// scan order, as when a server is copied, would otherwise pile up at one end of it. Here they only make some lists long for a while.
type scanOrder struct {
	links   []link   // one for each row
	buckets []uint32 // the first row, plus 1, of the keys whose hashes begin with the bucket's number
}

// A link is a row's place in its bucket's list. It names others by their row plus 1.
type link struct{ hash, previous, next uint32 }

func (o *scanOrder) shift() int { return 32 - bits.TrailingZeros(uint(len(o.buckets))) }

// add lists the row after the last.
func (o *scanOrder) add(key string) {
	o.links = append(o.links, link{hash: uint32(xxhash.Sum64String(key))})
	o.insert(uint32(len(o.links)))
}

// remove unlists a row, given plus 1, and moves the last one into it.
func (o *scanOrder) remove(row uint32) {
	last := uint32(len(o.links))
	if o.unlink(row); row != last {
		o.unlink(last)
		o.links[row-1] = o.links[last-1]
		o.insert(row)
	}
	o.links = o.links[:last-1]
}

func (o *scanOrder) insert(row uint32) {
	l := &o.links[row-1]
	first := &o.buckets[l.hash>>o.shift()]
	if l.previous, l.next, *first = 0, *first, row; l.next != 0 {
		o.links[l.next-1].previous = row
	}
}

func (o *scanOrder) unlink(row uint32) {
	l := o.links[row-1]
	if l.previous == 0 {
		o.buckets[l.hash>>o.shift()] = l.next
	} else {
		o.links[l.previous-1].next = l.next
	}
	if l.next != 0 {
		o.links[l.next-1].previous = l.previous
	}
}

// resize spreads the rows over a number of buckets that is a power of two.
func (o *scanOrder) resize(buckets int) {
	if buckets < len(o.buckets) {
		o.links = slices.Clone(o.links)
	}
	o.buckets = make([]uint32, buckets)
	for i := range o.links {
		o.insert(uint32(i + 1))
	}
}

// scanStep is how many buckets a scan reads at a time. Each row is a cache miss, and those of one step overlap.
const scanStep = 64

// scan visits the rows whose hashes are at least cursor, in whole buckets,
// until it has visited count. It returns where to go on, or 0 at the end.
func (o *scanOrder) scan(cursor uint64, count int, visit func(row uint32)) uint64 {
	if len(o.links) == 0 {
		return 0
	}
	shift := o.shift()
	var firsts [scanStep]link
	for bucket := cursor >> shift; bucket < uint64(len(o.buckets)); {
		step := o.buckets[bucket:min(bucket+scanStep, uint64(len(o.buckets)))]
		for i, row := range step {
			firsts[i] = o.links[max(row, 1)-1] // for an empty bucket, any link
		}
		for i, row := range step {
			if count <= 0 && row != 0 {
				return bucket << shift
			}
			for l := &firsts[i]; row != 0; l = &o.links[max(row, 1)-1] {
				if uint64(l.hash) >= cursor {
					visit(row - 1)
					count--
				}
				row = l.next
			}
			bucket++
		}
	}
	return 0
}
