package acl

import (
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/glob"
)

// Access is what a command needs of a key, or what a pattern grants.
type Access uint8

const (
	// AnyAccess is met by every pattern that matches. It is enough to learn that a key exists.
	AnyAccess Access = 0
	// ReadAccess is to a key's items and properties.
	ReadAccess Access = 1
	// WriteAccess is for making, changing and deleting a key.
	WriteAccess Access = 2
	// FullAccess is both, from one pattern.
	FullAccess = ReadAccess | WriteAccess
)

// A pattern is a glob, cut so that the usual ones, a name or a prefix and a star, take one comparison.
type pattern struct {
	literal, rest string
	grants        Access
}

func newPattern(text string, grants Access) pattern {
	end := strings.IndexAny(text, `*?[\`)
	if end < 0 {
		end = len(text)
	}
	return pattern{text[:end], text[end:], grants}
}

func (p pattern) String() string {
	return [...]string{ReadAccess: "%R~", WriteAccess: "%W~", FullAccess: "~"}[p.grants] + p.literal + p.rest
}

// cheapestFirst returns patterns in the order in which to try them.
func cheapestFirst(patterns []pattern) []pattern {
	return slices.SortedStableFunc(slices.Values(patterns), func(a, b pattern) int { return len(a.rest) - len(b.rest) })
}

func allows[Key string | []byte](patterns []pattern, key Key, need Access) bool {
	for i := range patterns {
		p := &patterns[i]
		n := len(p.literal)
		// The last byte rules out most other prefixes without a call.
		if p.grants&need != need || len(key) < n || n > 0 && key[n-1] != p.literal[n-1] {
			continue
		}
		if string(key[:n]) == p.literal && (p.rest == "*" || glob.Match(p.rest, key[n:])) {
			return true
		}
	}
	return false
}
