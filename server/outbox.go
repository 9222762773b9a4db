package server

import (
	"bytes"
	"cmp"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/notify"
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
	written  int64         // in all
	progress notify.Wakeup // makes the writer look again at what it waits for
	drained  func()        // if not nil, it is called when a large queue has been sent

	mu      sync.Mutex // guards the rest
	queue   [][]byte
	sending bool
	failure error
}

func newOutbox(socket net.Conn) *outbox {
	return &outbox{Conn: socket, raw: newRawSocket(socket), progress: notify.NewWakeup()}
}

func (o *outbox) Write(data []byte) (int, error) {
	rest := data
	o.written += int64(len(data))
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
	defer o.progress.Wake()
	o.mu.Lock()
	defer o.mu.Unlock()
	pieces := 0
	for ; len(o.queue) > 0 && o.failure == nil; pieces++ {
		piece := o.queue[0]
		o.queue[0], o.queue = nil, o.queue[1:]
		o.mu.Unlock()
		n, err := o.Conn.Write(piece)
		o.unsent.Add(-int64(n))
		o.progress.Wake()
		o.mu.Lock()
		o.failure = err
	}
	if o.queue, o.sending = nil, false; pieces > 1 && o.drained != nil {
		o.drained()
	}
}

// sent returns how many bytes the kernel has taken. Only the writer may ask.
func (o *outbox) sent() int64 { return o.written - o.unsent.Load() }

// footprint returns the memory of the queue, whose pieces grow by a quarter at a time.
func (o *outbox) footprint() int64 { return o.unsent.Load() * 5 / 4 }

// err returns why nothing more can be sent, or nil.
func (o *outbox) err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.failure
}

// waitFor waits until at most limit bytes are unsent. It gives up when the
// client reads nothing for as long as patience, or with the first error of check.
func (o *outbox) waitFor(limit int64, patience time.Duration, check func() error) error {
	tick := time.NewTicker(idleAfter)
	defer tick.Stop()
	for before, since := o.unsent.Load(), time.Now(); before > limit; {
		if err := cmp.Or(o.err(), check()); err != nil {
			return err
		}
		select {
		case <-tick.C:
		case <-o.progress:
		}
		if now := o.unsent.Load(); now < before {
			before, since = now, time.Now()
		} else if time.Since(since) >= patience {
			return errUnread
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
