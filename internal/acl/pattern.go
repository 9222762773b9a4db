package acl

import (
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

func allows[Key string | []byte](patterns []pattern, key Key, need Access) bool {
	for i := range patterns {
		p := &patterns[i]
		if n := len(p.literal); p.grants&need == need && len(key) >= n && string(key[:n]) == p.literal && (p.rest == "*" || glob.Match(p.rest, key[n:])) {
			return true
		}
	}
	return false
}
