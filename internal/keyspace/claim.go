package keyspace

import (
	"math/bits"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A Claim is the disk space that a write reserves in the [Log] before it changes anything.
type Claim struct {
	Bytes   int64 // its record is no larger
	Purpose Purpose
}

// A Purpose says what a write does to the stored data. The more it frees, the more of a full disk's reserve it may use.
type Purpose uint8

const (
	// Keep is for a write that adds data. It may use none of the reserve.
	Keep Purpose = iota
	// FreeLater is for a write that brings an expiry time nearer. However many there are, they must leave room for a deletion.
	FreeLater
	// Free is for a write that only removes data. It is the way out of a full disk.
	Free
	// FreeAll is for a write that removes all data. Only it may use the last of the reserve.
	FreeAll
)

// FramingBytes is added to every claim, for what a log puts around a record.
const FramingBytes = 96

// Upper bounds of the encodings in records.go and in package stack.
const (
	effectBytes = 32  // an effect of up to three numbers, without its text, hashes or bits
	layerBytes  = 80  // a layer's state
	createBytes = 128 // a new entry, without its key and its layers
	deleteBytes = 11
	hashBytes   = 16
	retireBytes = layerBytes + 4*effectBytes // the move of a window
)

// KeyClaim covers a write that creates a filter of so many layers, or renames one or sets its expiry time.
func KeyClaim(key []byte, layers int) Claim {
	return Claim{Bytes: int64(len(key)) + createBytes + int64(layers)*layerBytes}
}

// DeleteClaim covers the deletion of so many keys.
func DeleteClaim(keys int) Claim { return Claim{int64(keys) * deleteBytes, Free} }

// FlushClaim covers the deletion of a database's keys, or of all.
func FlushClaim(all bool) Claim {
	if all {
		return Claim{deleteBytes, FreeAll}
	}
	return DeleteClaim(1)
}

// ClearClaim covers [Session.Clear].
func ClearClaim(key []byte) Claim { return Claim{KeyClaim(key, 1).Bytes, Free} }

// BitsClaim covers a write that sets so many bytes of bitmap, and makes or counts so many layers.
func BitsClaim(bytes int64, layers int) Claim {
	return Claim{Bytes: bytes + (bytes/ChunkSize+4)*effectBytes + int64(layers)*(layerBytes+2*effectBytes)}
}

// Plus returns the claim of a record that holds both writes.
func (c Claim) Plus(other Claim) Claim {
	return Claim{c.Bytes + other.Bytes, min(c.Purpose, other.Purpose)}
}

// An add of up to fewItems claims for the costliest filter, which saves a look at its own.
const fewItems = 64

// costliest are the parameters under which an add makes the largest record.
var costliest = stack.Params{Expansion: 1, Window: stack.MinWindow}

// addClaim covers an add of so many items.
func addClaim(params *stack.Params, items int) Claim {
	layers := min(items, stack.MaxLayers)
	if params.Expansion != 1 {
		layers = min(layers, bits.Len(uint(items))+1) // each holds at least twice as many as the last
	}
	bytes := items*hashBytes + (items/layer.RunLength+2)*effectBytes + (layers+1)*(layerBytes+effectBytes)
	if params.Window != 0 {
		bytes += items * effectBytes // each may change the count of another layer
	}
	return Claim{Bytes: int64(bytes)}
}

// claimForAdd covers [Session.Add] on the key as it is now.
func (s *Session) claimForAdd(key []byte, items int) Claim {
	if items <= fewItems {
		return addClaim(&costliest, items).Plus(KeyClaim(key, 1))
	}
	params := s.k.Defaults()
	s.beginRead()
	defer s.endRead()
	if e := s.find(key); e != nil {
		params = e.stack.Params()
	}
	return addClaim(&params, items).Plus(KeyClaim(key, 1))
}

// Room returns an error unless the disk has room for so many more bytes of
// bitmap that arrive in many records. It sets nothing aside.
func (s *Session) Room(bytes int64) error { return s.k.log.Room(bytes) }

// claim waits until the log has set room aside. No lock may be held.
func (s *Session) claim(c Claim) error {
	if !s.k.recording || c.Bytes == 0 {
		return nil
	}
	c.Bytes += FramingBytes
	err := s.k.log.Claim(c)
	if err == nil {
		s.claimed = c.Bytes
	}
	return err
}

// cover enlarges the session's claim, if need be, to hold c as well as the record so far. It is for
// a size that is known only under the locks, and must be called before the write changes anything.
func (s *Session) cover(c Claim) error {
	c.Bytes += int64(len(s.writer.Effects)) + FramingBytes - s.claimed
	if !s.k.recording || c.Bytes <= 0 {
		return nil
	}
	if s.transaction != nil {
		s.k.underclaimed.Add(c.Bytes)
	}
	err := s.k.log.ClaimNow(c)
	if err == nil {
		s.claimed += c.Bytes
	}
	s.Abort(err)
	return err
}

// unclaim gives the claim back, once its record has been appended or given up.
func (s *Session) unclaim() {
	if s.claimed != 0 {
		s.k.log.Unclaim(s.claimed)
		s.claimed = 0
	}
}
