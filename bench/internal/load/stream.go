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
	reply uint32 // where the byte that tells yes from no is in the reply
	held  uint32 // 1 if the item now in the request must be found
}

// A command is one request of the round trip.
type command struct {
	head  []byte // up to its items. It ends with the key, if it has one
	items int
	adds  bool
}

// A stream is one connection's round trip. A right reply has a known length,
// and differs from the expected one only in the answers.
type stream struct {
	conn     net.Conn
	data     Data
	workload Workload
	usedIDs  *atomic.Uint32 // ids that adds have used, over all streams
	random   rand.PCG

	request, expected, reply []byte
	commands                 []command
	lookups, adds            []slot
	yes, no                  byte

	pending bool // the request is encoded, and its reply is not yet whole
	filled  int  // bytes of reply received
	sent    time.Time
	result  Result
}

func newStream(client *harness.Client, data Data, workload Workload, usedIDs *atomic.Uint32, index uint64) *stream {
	s := &stream{conn: client.Conn, data: data, workload: workload, usedIDs: usedIDs, yes: '1', no: '0'}
	s.random.Seed(rand.Uint64(), index)
	if workload.RESP3 && !workload.Scripted {
		s.yes, s.no = 't', 'f'
	}
	if workload.Transaction {
		s.commands = append(s.commands, command{head: harness.AppendCommand(nil, "MULTI")})
		s.expected = append([]byte("+OK\r\n"), bytes.Repeat([]byte("+QUEUED\r\n"), workload.Pipeline)...)
		s.expected = redcon.AppendArray(s.expected, workload.Pipeline)
	}
	for i := range workload.Pipeline {
		if workload.Op == Adds || workload.Op == Mixed && i%2 == 0 {
			s.adds = s.plan(s.adds, "ADD")
		} else {
			s.lookups = s.plan(s.lookups, "EXISTS")
		}
	}
	if workload.Transaction {
		s.commands = append(s.commands, command{head: harness.AppendCommand(nil, "EXEC")})
	}
	longest := 0
	for _, c := range s.commands {
		longest += len(c.head) + c.items*data.list().width
	}
	s.request = make([]byte, 0, longest)
	// The spare byte shows a reply that is too long.
	s.reply = make([]byte, len(s.expected)+1)
	return s
}

// plan appends one command and its reply, and the command's items to slots.
func (s *stream) plan(slots []slot, verb string) []slot {
	words, c := append(s.workload.head(verb), Key), command{items: 1, adds: verb == "ADD"}
	if s.data.Keys > 0 {
		words[len(words)-1] = NumberedKey(0)
	}
	if s.workload.Batch > 0 {
		c.items = s.workload.Batch
		s.expected = redcon.AppendArray(s.expected, c.items)
	}
	c.head = redcon.AppendArray(nil, len(words)+c.items)
	for _, word := range words {
		c.head = redcon.AppendBulkString(c.head, word)
	}
	s.commands = append(s.commands, c)
	kind := byte(':')
	if s.yes == 't' {
		kind = '#'
	}
	for range c.items {
		slots = append(slots, slot{reply: uint32(len(s.expected) + 1)})
		s.expected = append(s.expected, kind, s.no, '\r', '\n')
	}
	return slots
}

// encode makes a request with new keys and items. It reports false if no ids are left to add.
func (s *stream) encode() bool {
	var fresh uint32
	if count := uint32(len(s.adds)); count > 0 {
		if fresh = s.usedIDs.Add(count) - count; fresh >= s.data.Room {
			return false
		}
	}
	request, items, lookups := s.request[:cap(s.request)], s.data.list(), s.lookups
	// Lookups walk on from a random id, which reads the list in order. The hash scatters them.
	end, next := 0, below(s.random.Uint64(), s.data.Held)
	for i := range s.commands {
		c := &s.commands[i]
		if end += copy(request[end:], c.head); s.data.Keys > 0 && c.items > 0 {
			binary.LittleEndian.PutUint32(request[end-len("1234\r\n"):], below(s.random.Uint64(), uint32(s.data.Keys)))
		}
		if !c.adds {
			end, next = s.putLookups(items, request, end, lookups[:c.items], next)
			lookups = lookups[c.items:]
			continue
		}
		for range c.items {
			end += items.put(request[end:], s.data.Held+min(fresh, s.data.Room-1))
			fresh++
		}
	}
	s.request, s.pending, s.filled = request[:end], true, 0
	if s.workload.Timed {
		s.sent = time.Now()
	}
	return true
}

// putLookups writes the items from id next on, at end. It returns the end and the id after them.
func (s *stream) putLookups(items *list, request []byte, end int, slots []slot, next uint32) (int, uint32) {
	var hits uint64
	// Nothing here or in check branches on a hit, which would be mispredicted half the time.
	for i := range slots {
		if hits >>= 1; i%64 == 0 && s.workload.Op != Misses {
			hits = s.random.Uint64()
		}
		held := uint32(hits & 1)
		slots[i].held = held
		end += items.put(request[end:], next|(1-held)*FirstAbsent)
		if next++; next == s.data.Held {
			next = 0
		}
	}
	return end, next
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
	s.result.Absent += len(s.lookups) - int(held) + len(s.adds)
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
