package server

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
)

const errUnread = resp.Error("ERR too many unread replies: read some before sending more")

// pieceSize is how much is queued together, and sent before progress is noted.
const pieceSize = 64 << 10

// An outbox is a socket whose Write never blocks. What the kernel does not take
// at once is queued and sent by a goroutine that lives only as long as the queue.
// So requests are still read from a client that writes all of them before it reads.
// One goroutine at a time may write.
type outbox struct {
	net.Conn
	raw      *rawSocket // nil if the socket has no write that never blocks
	unsent   atomic.Int64
	progress chan struct{}

	mu      sync.Mutex // guards the rest
	queue   [][]byte
	sending bool
	failure error
}

func newOutbox(socket net.Conn) *outbox {
	return &outbox{Conn: socket, raw: newRawSocket(socket), progress: make(chan struct{}, 1)}
}

func (o *outbox) Write(data []byte) (int, error) {
	rest := data
	if o.raw != nil && o.unsent.Load() == 0 {
		n, err := o.raw.tryWrite(data)
		if rest = data[n:]; err != nil || len(rest) == 0 {
			return n, err
		}
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failure != nil {
		return 0, o.failure
	}
	o.unsent.Add(int64(len(rest)))
	for len(rest) > 0 {
		piece := rest[:min(len(rest), pieceSize)]
		if last := len(o.queue) - 1; last >= 0 && len(o.queue[last])+len(piece) <= pieceSize {
			o.queue[last] = append(o.queue[last], piece...)
		} else {
			o.queue = append(o.queue, bytes.Clone(piece))
		}
		rest = rest[len(piece):]
	}
	if !o.sending {
		o.sending = true
		go o.send()
	}
	return len(data), nil
}

// SetWriteDeadline ignores the deadlines with which TLS guards its last write: they would cut off the queue.
func (o *outbox) SetWriteDeadline(time.Time) error { return nil }

func (o *outbox) send() {
	defer o.nudge()
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.queue) > 0 && o.failure == nil {
		piece := o.queue[0]
		o.queue[0], o.queue = nil, o.queue[1:]
		o.mu.Unlock()
		n, err := o.Conn.Write(piece)
		o.unsent.Add(-int64(n))
		o.nudge()
		o.mu.Lock()
		o.failure = err
	}
	o.queue, o.sending = nil, false
}

// nudge makes waitFor look again.
func (o *outbox) nudge() {
	select {
	case o.progress <- struct{}{}:
	default:
	}
}

// waitFor waits until at most limit bytes are unsent. It gives up when the
// client reads nothing for as long as patience, or when stopped says so.
func (o *outbox) waitFor(limit int64, patience time.Duration, stopped func() bool) error {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for before := o.unsent.Load(); before > limit; {
		o.mu.Lock()
		failure := o.failure
		o.mu.Unlock()
		if failure != nil {
			return failure
		}
		if stopped() {
			return errKilled
		}
		select {
		case <-timer.C:
			return errUnread
		case <-o.progress:
		}
		if now := o.unsent.Load(); now < before {
			before = now
			timer.Reset(patience)
		}
	}
	return nil
}

// closeWrite tells the client that nothing more will come.
func (o *outbox) closeWrite() {
	if socket, ok := o.Conn.(interface{ CloseWrite() error }); ok {
		_ = socket.CloseWrite() // Close follows
	} else {
		_ = o.Close()
	}
}
