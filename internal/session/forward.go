package session

import (
	"encoding/binary"

	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A follower (forward_follower.go) sends a segment to the leader (forward_leader.go)
// with all of the session's state that it needs, as varints:
//
//	database, protocol, the watch's state, the sum of 1 for EXEC and 2 for a client that uses TLS, the length and bytes of the user's rights,
//	of the client's address and of its name,
//	then of each request the number of words and each word's length and bytes
//
// For EXEC the requests are those of the queue. One that concerns only the client's own node is a placeholder, of no words.
//
// The reply is the requests' replies as the client gets them, then a trailer of varints, then the trailer's length
// (u32, little-endian). The trailer is how many requests were answered, 1 if a script has strayed from its keys, and then
// the marks, in the requests' order: for a placeholder the offset at which its reply belongs, and for a command with a FollowUp whether it succeeded.
const (
	unwatched = iota
	watching
	watchBroken
)

const execFlag, secureFlag = 1, 2

// encodedSize is about what words of so many bytes in all take in a segment.
func encodedSize(bytes int64, words int) int64 { return bytes + 2*int64(words) }

// travels reports whether a request of a forwarded segment runs on the leader.
func (s *Session) travels(c *Command, args [][]byte) bool {
	return c.Is(Selects) || s.access(c, args) != route.Local
}

// appendTrailer ends the reply to a segment.
func appendTrailer(replies []byte, done int, strayed bool, marks []uint64) []byte {
	head := [2]uint64{uint64(done)}
	if strayed {
		head[1] = 1
	}
	reply := wire.AppendUints(wire.AppendUints(replies, head[:]...), marks...)
	return binary.LittleEndian.AppendUint32(reply, uint32(len(reply)-len(replies)))
}

func trailerStart(reply []byte) int {
	end := len(reply) - 4
	return end - int(binary.LittleEndian.Uint32(reply[end:]))
}
