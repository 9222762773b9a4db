package replica

import (
	"slices"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/route"
)

// net/rpc reads every call as it arrives, so a request takes the leader's memory as soon as it is sent. A large
// request, or one that found no room, is therefore staged: the follower first waits until the leader has reserved
// memory for it, and then sends it in pieces. Other clients' requests share the connection between the pieces.
const (
	stagedPiece = 256 << 10
	// stageWait is how long one call waits for memory.
	stageWait = time.Second
	// stageExpiry is how long memory, or a place in the queue for it, is kept for a follower that has fallen silent.
	stageExpiry = 5 * time.Second
)

type (
	stageRequest = struct {
		Session      uint64
		Memory       int64 // for the whole request, with its own bytes
		Size, Offset int
		Piece        []byte
	}
	stageReply = struct {
		Granted  bool
		Received int
		Refusal  []byte // the request's reply, if it can never fit
	}
)

// stage hands the leader a request, which it does not run yet.
func (l *rpcConn) stage(session uint64, memory int64, work []byte) (refusal []byte, err error) {
	request := stageRequest{Session: session, Memory: memory, Size: len(work)}
	for {
		var reply stageReply
		if err := l.call(forwardTimeout, "Leader.Stage", request, &reply); err != nil || reply.Refusal != nil || reply.Received == len(work) {
			return reply.Refusal, err
		}
		if request.Offset, request.Piece = reply.Received, nil; reply.Granted {
			request.Piece = work[reply.Received:min(reply.Received+stagedPiece, len(work))]
		}
	}
}

// Stage waits for memory for a follower's request, or takes its next piece.
func (h *leaderService) Stage(request stageRequest, reply *stageReply) error {
	h.session(request.Session).stage(request, reply)
	return nil
}

// A stagedSession is a session with what has arrived of its next request.
type stagedSession struct {
	mu      sync.Mutex // guards the rest
	session route.ForwardedSession
	work    []byte
	expiry  *time.Timer
}

func (g *stagedSession) stage(request stageRequest, reply *stageReply) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.work == nil {
		reply.Granted, reply.Refusal = g.session.Reserve(request.Memory, stageWait)
	}
	if reply.Granted = reply.Granted || g.work != nil; reply.Granted {
		if g.work = slices.Grow(g.work, request.Size-len(g.work)); request.Offset == len(g.work) {
			g.work = append(g.work, request.Piece...)
		}
		reply.Received = len(g.work)
	}
	g.stopExpiry()
	var expiry *time.Timer
	expiry = time.AfterFunc(stageExpiry, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.expiry == expiry {
			g.release()
		}
	})
	g.expiry = expiry
}

// admit calls run with a request's work, and reports false instead if there is no memory for it.
func (g *stagedSession) admit(request forwardRequest, run func(session route.ForwardedSession, work []byte)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.release()
	work, admitted := g.work, g.work != nil
	if request.Work != nil {
		work = request.Work
		admitted, _ = g.session.Reserve(request.Memory, 0)
	}
	if admitted {
		run(g.session, work)
	}
	return admitted
}

func (g *stagedSession) awaitMirrors() (released bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.session.AwaitMirrors(lease.Standard.Hold)
}

func (g *stagedSession) stopExpiry() {
	if g.expiry != nil {
		g.expiry.Stop()
		g.expiry = nil
	}
}

func (g *stagedSession) release() {
	g.stopExpiry()
	g.work = nil
	g.session.Release()
}

func (g *stagedSession) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release()
	g.session.Close()
}
