package session

import "github.com/bloomd-io/bloomd/internal/keyspace"

// The record of small requests is at most recordFactor times their size, and that of large ones their size and recordExtra.
const recordFactor, recordExtra = 8, 128 << 10

// Atomically runs do while no other session runs anything. If the request's slot has begun
// to move to another shard, it does nothing, and the pipeline runs the request again.
func (s *Session) Atomically(do func()) {
	if s.isolated {
		do()
		return
	}
	s.isolated = true
	s.Keys.Atomically(func() {
		if s.Keys.Stays() {
			do()
		}
	})
	s.isolated = false
}

// Transact is Atomically for requests of about size bytes, which is 0 if none writes. If they do not fit in memory
// or on the disk, it takes their changes and replies back and returns the cause: see [keyspace.Session.Transact].
// Inside another transaction it leaves that to the outer one.
func (s *Session) Transact(size int, do func()) error {
	if s.isolated {
		do()
		return s.Keys.Failure()
	}
	replies, marks := len(s.Reply.Buffer), len(s.marks)
	s.isolated = true
	err := s.Keys.Transact(keyspace.Claim{Bytes: int64(min(recordFactor*size, size+recordExtra))}, func() {
		if s.Keys.Stays() {
			do()
		}
	})
	if s.isolated = false; err != nil {
		s.Reply.Buffer, s.marks = s.Reply.Buffer[:replies], s.marks[:marks]
	}
	return err
}
