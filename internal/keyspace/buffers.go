package keyspace

import "slices"

// Spare returns how much of maxmemory the filters leave unused. With no limit it is 0: how much there is, is not known.
func (k *Keyspace) Spare() int64 { return max(k.budget.limit.Load()-k.budget.used.Load(), 0) }

// Lend takes bytes of what is spare for a client's buffers, until Repay.
func (k *Keyspace) Lend(bytes int64) bool { return bytes <= k.Spare() && k.budget.Take(bytes) == nil }

// Repay gives back what Lend took.
func (k *Keyspace) Repay(bytes int64) { k.budget.Hold(-bytes) }

// ExpectRecord makes room for a large record at once. Growing it in steps would leave several times its size as garbage.
func (s *Session) ExpectRecord(bytes int) {
	if s.buffer == nil {
		s.buffer = recordBuffers.Get().(*[]byte)
		s.writer.Effects = *s.buffer
	}
	s.writer.Effects = slices.Grow(s.writer.Effects, bytes)
}
