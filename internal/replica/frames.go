package replica

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

const (
	// maxFrame is more than a message of entries takes, also one that was converted from format 1.
	maxFrame = 4 << 20
	// A connection is given up when pieceBytes take longer than pieceTimeout, however large the whole is.
	pieceTimeout = 10 * time.Second
	pieceBytes   = 256 << 10
)

// A hello opens a connection that carries messages.
type hello struct {
	From consensus.Member
	To   consensus.ID
	// Seen is the most that the receiver has reported as durable. It is checked before any message, such as one that asks for a vote.
	Seen consensus.Point
}

// open dials a service that begins with a hello.
func (n *Node) open(service peer.Service, to *remote) (net.Conn, error) {
	conn, err := n.dial(service, to.member)
	if err != nil {
		return nil, err
	}
	text, _ := json.Marshal(hello{consensus.Member{ID: n.id(), Address: n.config.Address}, to.member.ID, n.roster.seen(to.member.ID)}) // strings and numbers cannot fail
	if _, err := (&deadlineConn{Conn: conn}).Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...)); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// appendMessage appends a message as a frame, which is a length (u32, little-endian) and that many bytes.
func appendMessage(buffer []byte, m *pb.Message) []byte {
	start := len(buffer)
	buffer, _ = proto.MarshalOptions{}.MarshalAppend(append(buffer, 0, 0, 0, 0), m) // it has no field that can be invalid
	binary.LittleEndian.PutUint32(buffer[start:], uint32(len(buffer)-start-4))
	return buffer
}

// A frameReader reads what one node sends on a connection.
type frameReader struct {
	*bufio.Reader
	from   uint64
	to     *consensus.Replica
	buffer []byte
}

func (r *frameReader) frame() ([]byte, error) {
	head, err := r.Peek(4)
	if err != nil {
		return nil, err
	}
	size := int(binary.LittleEndian.Uint32(head))
	if size > maxFrame {
		return nil, errors.New("the frame is too large")
	}
	r.buffer = slices.Grow(r.buffer[:0], 4+size)[:4+size]
	_, err = io.ReadFull(r, r.buffer)
	return r.buffer[4:], err
}

func (r *frameReader) message() (*pb.Message, error) {
	frame, err := r.frame()
	if err != nil {
		return nil, err
	}
	m := new(pb.Message)
	if err = proto.Unmarshal(frame, m); err == nil && (m.GetFrom() != r.from || m.GetTo() != r.to.ID.Raft()) {
		err = errors.New("the message is not from this peer to this node")
	}
	return m, err
}

// readHello reads a hello.
func (n *Node) readHello(conn io.Reader) (*frameReader, error) {
	r := &frameReader{Reader: bufio.NewReaderSize(conn, 64<<10), to: n.raft()}
	frame, err := r.frame()
	var h hello
	if err == nil {
		err = errors.Join(json.Unmarshal(frame, &h), checkAddress(h.From.Address))
	}
	if r.from = h.From.ID.Raft(); err != nil || r.from == 0 || r.from == r.to.ID.Raft() {
		return nil, errors.New("the hello is malformed")
	}
	if h.To != r.to.ID {
		return nil, errReplaced
	}
	if err := r.to.CheckSeen(h.Seen); err != nil {
		n.fail(err)
		return nil, err
	}
	n.transport.announce(h.From)
	return r, nil
}

// A deadlineConn renews its deadline for as long as data flows. So it waits for a slow peer, but not for one that has stopped.
type deadlineConn struct {
	net.Conn
	timeout  time.Duration // pieceTimeout if 0
	deadline time.Time
}

// extend leaves between one and two timeouts until the deadline, so that most calls need not set it.
func (c *deadlineConn) extend(set func(time.Time) error) error {
	timeout, now := cmp.Or(c.timeout, pieceTimeout), time.Now()
	if c.deadline.Sub(now) >= timeout {
		return nil
	}
	c.deadline = now.Add(2 * timeout)
	return set(c.deadline)
}

func (c *deadlineConn) Write(data []byte) (written int, err error) {
	for written < len(data) {
		if err := c.extend(c.SetWriteDeadline); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(data[written:min(written+pieceBytes, len(data))])
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *deadlineConn) Read(buffer []byte) (int, error) {
	if err := c.extend(c.SetReadDeadline); err != nil {
		return 0, err
	}
	return c.Conn.Read(buffer)
}
