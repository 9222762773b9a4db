package layer

import (
	"unsafe"

	"github.com/twmb/murmur3"
)

// A Layout is a hash function and a way to spread its bits over a bitmap.
// The values are stored.
type Layout uint8

const (
	// Blocked is bloomd's own layout.
	Blocked Layout = iota
	// RedisBloom is the layout of a filter imported from RedisBloom.
	RedisBloom
)

func (l Layout) String() string {
	if l == RedisBloom {
		return "redisbloom"
	}
	return "blocked"
}

// A Hash is all that a layer needs to know of an item.
type Hash struct{ A, B uint64 }

// An Item is what filters hold.
type Item interface{ string | []byte }

// Sum hashes an item for layers of one layout. The seeds are fixed, so that
// filters built apart can be merged.
//
// twmb's murmur3 gives the same sums as spaolacci's, of which it is a fork,
// and takes a quarter to a half less time on short items.
func Sum[T Item](layout Layout, item T) (h Hash) {
	if layout == RedisBloom {
		return sumRedisBloom(Text(item))
	}
	h.A, h.B = murmur3.StringSum128(Text(item))
	return h
}

// SumRun hashes each item into run.
func SumRun[T Item](layout Layout, items []T, run []Hash) {
	run = run[:len(items)]
	if layout == RedisBloom {
		for i, item := range items {
			run[i] = sumRedisBloom(Text(item))
		}
		return
	}
	for i, item := range items {
		run[i].A, run[i].B = murmur3.StringSum128(Text(item))
	}
}

// Text views an item as a string without a copy: a slice's header begins with a string's.
func Text[T Item](item T) string { return *(*string)(unsafe.Pointer(&item)) }
