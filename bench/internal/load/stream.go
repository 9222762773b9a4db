package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A slot is one item of the round trip.
type slot struct {
	request uint32 // where its id is in the request
	reply   uint32 // where the byte that tells yes from no is in the reply
	held    uint32 // 1 if the item now in the request must be found
}

// A stream is one connection's round trip. A right reply has a known length,
// and differs from the expected one only in the answers.
type stream struct {
	conn     net.Conn
	data     Data
	workload Workload
	spent    *atomic.Uint32 // ids that adds have used, over all streams
	random   rand.PCG

	request, expected, reply []byte
	keys                     []uint32 // where each key's number is in the request
	lookups, adds            []slot
	yes, no                  byte

	pending bool // the request is patched, and its reply is not yet whole
	filled  int  // bytes of reply received
	sent    time.Time
	result  Result
}

func newStream(client *harness.Client, data Data, workload Workload, spent *atomic.Uint32, index uint64) *stream {
	s := &stream{conn: client.Conn, data: data, workload: workload, spent: spent, yes: '1', no: '0'}
	s.random.Seed(rand.Uint64(), index)
	if workload.RESP3 && !workload.Scripted {
		s.yes, s.no = 't', 'f'
	}
	if workload.Transaction {
		s.request = harness.AppendCommand(s.request, "MULTI")
		s.expected = append([]byte("+OK\r\n"), bytes.Repeat([]byte("+QUEUED\r\n"), workload.Pipeline)...)
		s.expected = redcon.AppendArray(s.expected, workload.Pipeline)
	}
	for i := range workload.Pipeline {
		if workload.Op == Adds || workload.Op == Mixed && i%2 == 0 {
			s.adds = s.encode(s.adds, "ADD")
		} else {
			s.lookups = s.encode(s.lookups, "EXISTS")
		}
	}
	if workload.Transaction {
		s.request = harness.AppendCommand(s.request, "EXEC")
	}
	// The spare byte shows a reply that is too long.
	s.reply = make([]byte, len(s.expected)+1)
	return s
}

// encode appends one command and its reply, and the command's items to slots.
func (s *stream) encode(slots []slot, verb string) []slot {
	head, items := s.workload.head(verb), 1
	if s.workload.Batch > 0 {
		items = s.workload.Batch
		s.expected = redcon.AppendArray(s.expected, items)
	}
	s.request = redcon.AppendArray(s.request, len(head)+1+items)
	for _, word := range head {
		s.request = redcon.AppendBulkString(s.request, word)
	}
	if s.data.Keys == 0 {
		s.request = redcon.AppendBulkString(s.request, Key)
	} else {
		s.request = redcon.AppendBulkString(s.request, NumberedKey(0))
		s.keys = append(s.keys, uint32(len(s.request)-len("1234\r\n")))
	}
	kind, item := byte(':'), s.data.Item(0)
	if s.yes == 't' {
		kind = '#'
	}
	for range items {
		s.request = redcon.AppendBulkString(s.request, item)
		slots = append(slots, slot{request: uint32(len(s.request) - len(item) - 2), reply: uint32(len(s.expected) + 1)})
		s.expected = append(s.expected, kind, s.no, '\r', '\n')
	}
	return slots
}

// patch puts new keys and items into the request. It reports false if no ids are left to add.
func (s *stream) patch() bool {
	request := s.request
	if count := uint32(len(s.adds)); count > 0 {
		first := s.spent.Add(count) - count
		if first >= s.data.Room {
			return false
		}
		for i, add := range s.adds {
			binary.LittleEndian.PutUint32(request[add.request:], s.data.Held+min(first+uint32(i), s.data.Room-1))
		}
	}
	for _, at := range s.keys {
		binary.LittleEndian.PutUint32(request[at:], below(s.random.Uint64(), uint32(s.data.Keys)))
	}
	mayHit := uint32(1)
	if s.workload.Op == Misses {
		mayHit = 0
	}
	// Nothing here or in check branches on a hit, which would be mispredicted half the time.
	for i := range s.lookups {
		lookup, random := &s.lookups[i], s.random.Uint64()
		lookup.held = uint32(random) & mayHit
		hit, miss := below(random, s.data.Held), uint32(random>>32)|FirstAbsent
		binary.LittleEndian.PutUint32(request[lookup.request:], miss^(miss^hit)&-lookup.held)
	}
	s.pending, s.filled = true, 0
	if s.workload.Timed {
		s.sent = time.Now()
	}
	return true
}

func below(random uint64, limit uint32) uint32 { return uint32(random >> 32 * uint64(limit) >> 32) }

// space returns where the next bytes of the reply go.
func (s *stream) space() []byte { return s.reply[s.filled:] }

// received takes n bytes that were read into space, and checks the reply once it is whole.
func (s *stream) received(n int) error {
	// An error reply may be shorter than the right one, so it cannot wait for the rest.
	if at := bytes.IndexByte(s.reply[s.filled:s.filled+n], '-'); at >= 0 {
		return fmt.Errorf("the server answered %.120q", s.reply[s.filled+at:s.filled+n])
	}
	if s.filled += n; s.filled < len(s.expected) {
		return nil
	}
	s.pending = false
	if s.workload.Timed {
		s.result.Latencies = append(s.result.Latencies, time.Since(s.sent))
	}
	return s.check(s.reply[:s.filled])
}

func (s *stream) check(reply []byte) error {
	held, found, denied := s.takeAnswers(reply, s.lookups)
	_, added, _ := s.takeAnswers(reply, s.adds)
	if !bytes.Equal(reply, s.expected) {
		return fmt.Errorf("a reply has the wrong form: %.120q", reply)
	}
	if denied > 0 {
		return fmt.Errorf("the server denied %d items that it was given", denied)
	}
	if !s.workload.Background {
		s.result.Items += len(s.lookups) + len(s.adds)
	}
	s.result.Strangers += len(s.lookups) - int(held) + len(s.adds)
	s.result.FalsePositives += int(found-held) + len(s.adds) - int(added)
	return nil
}

// takeAnswers counts the answers in slots and turns each yes into a no, as the expected reply has it.
func (s *stream) takeAnswers(reply []byte, slots []slot) (held, yeses, denied uint32) {
	yes, flip := s.yes, s.yes^s.no
	for _, slot := range slots {
		var isYes uint32
		if reply[slot.reply] == yes {
			isYes = 1
		}
		reply[slot.reply] ^= flip & -byte(isYes)
		held += slot.held
		yeses += isYes
		denied += slot.held &^ isYes
	}
	return held, yeses, denied
}
