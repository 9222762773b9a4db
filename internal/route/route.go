// Package route is what a session and its node's group know of each other, so that commands need not link Raft.
package route

import (
	"errors"
	"time"
)

// The errors of requests.
var (
	// ErrUnavailable means that nothing was changed.
	ErrUnavailable = errors.New("this node cannot reach a majority of its group")
	// ErrUncertain means that a change may have been made, or may still be.
	ErrUncertain = errors.New("the group did not confirm this write, which may or may not take effect")
	// ErrConfirmFirst means that nothing was run, and that the batch so far must be confirmed before more can be.
	ErrConfirmFirst = errors.New("the leader has changed")
)

// Access is what a request needs of the data, and so where it can run. Each level includes those before it.
type Access uint8

const (
	// Local requests concern only the connection or the process.
	Local Access = iota
	// Read requests look at the keyspace.
	Read
	// LeaderRead requests look at state that only the leader has.
	LeaderRead
	// Write requests may change the keyspace, so they are never sent twice.
	Write
)

// A Group is this node's part in a replicated group.
type Group interface {
	// NewClient returns a client, which must be closed.
	NewClient() Client
	// Status never waits for another node.
	Status() Status
	// ProvenStatus is Status with a leader that has just answered a ReadIndex.
	ProvenStatus() (Status, error)
	// AwaitReplicas returns how many members beside the leader have all that was committed at the call,
	// once that is as many as are wanted, or all, or keepWaiting returns false.
	AwaitReplicas(wanted int, keepWaiting func() bool) int
	// Add makes the node at a peer address a member.
	Add(address string) error
	// Remove takes out a member, named by its id or its peer address.
	Remove(member string) error
	// TakeOver makes this node the leader.
	TakeOver() error
}

// A Client is one connection's way to the group. It calls Do for each segment of a batch
// of requests, all of which have arrived, and then Confirm. It is not safe for concurrent use.
type Client interface {
	// Do runs a segment on this node and returns nil, or has the leader run it and returns the leader's reply.
	// It waits out an election.
	Do(Access, Segment) (reply []byte, err error)
	// CatchUp waits a little for this node to apply what the leader has done, so that its watchers have heard of it.
	CatchUp()
	// Confirm ends a batch. If it returns false, the replies of all that Do has run here are void:
	// they may come from a leader that had been replaced, or from changes that are lost.
	Confirm() bool
	Close()
}

// A Place names a session in which a client's requests run: its own, or a forwarded one on a leader.
// What requests leave in one session, such as a WATCH, is not in another.
type Place uint64

// Here is the place of the client's own session.
const Here Place = 0

// A Segment is consecutive requests that run in one place.
type Segment interface {
	// Run runs them on this node's keyspace. It must not wait for the group.
	Run()
	// Encode returns them as a request for a [ForwardedSession]. It may be called more than once.
	Encode(Place) []byte
	// Memory returns what they take on the leader, beside that request.
	Memory() int64
}

// A ForwardedSession is the session on the leader of a client of another node.
type ForwardedSession interface {
	// Run runs what [Segment.Encode] made, and returns a reply that is not empty.
	Run(request []byte) []byte
	// Finish comes once the group has confirmed what Run did, and returns the reply as it is to be sent.
	Finish(reply []byte) []byte
	// AwaitMirrors waits up to patience for the mirrors of the keys that Run wrote, and reports whether none can deny those writes any more.
	AwaitMirrors(patience time.Duration) bool
	// Reserve waits up to patience for memory for the next request, and holds it until Release. After a timeout it keeps
	// its place in the queue for the next call. Unless patience is 0, refusal is the reply to a request that can never fit.
	Reserve(bytes int64, patience time.Duration) (granted bool, refusal []byte)
	Release()
	Close()
}
