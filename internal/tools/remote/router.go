package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

const noSlot = -1

// A router is a go-redis hook that sends the commands of a [Cluster.Client] to the nodes, so that the client itself never connects.
type router struct {
	*Cluster
	database int
}

// A request is the commands of a pipeline that have one slot. They are sent, and sent again, together and in order.
type request struct {
	slot     int
	commands []redis.Cmder
	atomic   bool
	asked    *Server // named by ASK, for the next attempt alone
	exec     *redis.SliceCmd
	queued   []redis.Cmder
}

func (router) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r router) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error { return r.run(ctx, []redis.Cmder{command}) }
}

func (r router) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return r.run
}

func (r router) run(ctx context.Context, commands []redis.Cmder) error {
	atomic := commands[0].Name() == "multi"
	if atomic {
		if commands = commands[1 : len(commands)-1]; r.runUnsplit(ctx, commands) {
			return FirstError(commands)
		}
	}
	pending, anyFailed := requestsOf(commands, atomic), false
	var retry Backoff
	for attempt := 1; len(pending) > 0; attempt++ {
		var failed bool
		pending, failed = r.attempt(ctx, pending)
		anyFailed = anyFailed || failed
		// After a failure, the second attempt learns the new owner and the third reaches it.
		if len(pending) > 0 && (failed || attempt%3 == 0) && !retry.Pause(ctx) {
			for _, q := range pending {
				q.fail(unavailable{cmp.Or(ctx.Err(), q.routingError())})
			}
			return FirstError(commands)
		}
	}
	if anyFailed {
		r.discover(ctx)
	}
	return FirstError(commands)
}

// runUnsplit tries a transaction without splitting it by slot, which halves its time on a group with no other shard.
// It returns false if the caller has to send it again.
func (r router) runUnsplit(ctx context.Context, commands []redis.Cmder) bool {
	if r.sharded.Load() {
		return false
	}
	r.mu.Lock()
	node := r.defaultNode
	r.mu.Unlock()
	whole := &request{commands: commands, atomic: true}
	exchange(ctx, node.Client(r.database), []*request{whole})
	err := whole.routingError()
	if hasCode(FirstError(commands), "CROSSSLOT", "MOVED", "ASK") {
		r.sharded.Store(true)
		return false
	}
	return err == nil || !r.mayRepeat(whole, err)
}

// mayRepeat reports whether a request may be sent again after an error, and counts the repeat if it may have run.
func (r router) mayRepeat(q *request, err error) bool {
	if !mayHaveRun(err) {
		return true
	} else if slices.ContainsFunc(q.commands, redis.Cmder.NoRetry) {
		return false
	}
	r.repeats.Add(1)
	return true
}

func requestsOf(commands []redis.Cmder, atomic bool) (requests []*request) {
	bySlot := map[int]*request{}
	for _, command := range commands {
		at := slotOf(command)
		if bySlot[at] == nil {
			bySlot[at] = &request{slot: at, atomic: atomic}
			requests = append(requests, bySlot[at])
		}
		bySlot[at].commands = append(bySlot[at].commands, command)
	}
	return requests
}

// slotOf knows the commands that the tools send.
func slotOf(command redis.Cmder) int {
	position := 1
	switch command.Name() {
	case "cluster", "config":
		return noSlot
	case "memory":
		position = 2
	}
	return slot.Of(command.Args()[position].(string))
}

// attempt sends each request once, to all nodes at the same time. It returns those that are to be
// sent again, and whether any met something other than a redirect.
func (r router) attempt(ctx context.Context, requests []*request) (again []*request, failed bool) {
	byNode := map[*Server][]*request{}
	r.mu.Lock()
	for _, q := range requests {
		node := r.latest
		if q.slot != noSlot {
			node = cmp.Or(q.asked, r.owners[q.slot], r.defaultNode)
		}
		byNode[node] = append(byNode[node], q)
	}
	r.mu.Unlock()

	var exchanges sync.WaitGroup
	for node, requests := range byNode {
		exchanges.Go(func() { exchange(ctx, node.Client(r.database), requests) })
	}
	exchanges.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	for node, requests := range byNode {
		var broken error
		for _, q := range requests {
			err := q.routingError()
			switch q.asked = nil; {
			case err == nil:
				r.latest = node
				continue
			case ctx.Err() != nil:
				continue
			case isRejection(err) && (node == r.seed || node != r.defaultNode): // a default node other than the seed is replaced below
				q.fail(unavailable{node.Explain(err)})
				continue
			case r.redirect(q, node, err):
			case hasCode(err, "TRYAGAIN"), redis.HasErrorPrefix(err, report.ShardDown): // no reason to avoid this node
				failed = true
			default:
				if broken = err; !r.mayRepeat(q, err) {
					continue
				}
			}
			again = append(again, q)
		}
		if broken != nil {
			failed = true
			r.avoid(node, broken)
		}
	}
	return again, failed
}

// redirect notes where a MOVED or an ASK points, and reports whether err is one that does. It needs mu.
func (r router) redirect(q *request, from *Server, err error) bool {
	words := strings.Fields(err.Error())
	if !hasCode(err, "MOVED", "ASK") || len(words) != 3 || q.slot == noSlot {
		return false
	}
	to := r.nodeAt(words[2], from)
	if words[0] == "ASK" {
		q.asked = to
	} else {
		r.owners[q.slot] = to
	}
	return to != nil
}

// exchange sends requests in one round trip, and leaves each reply or error with its command.
func exchange(ctx context.Context, client *redis.Client, requests []*request) {
	pipeline := client.Pipeline()
	for _, q := range requests {
		q.queue(ctx, pipeline)
	}
	_, _ = pipeline.Exec(ctx)
	for _, q := range requests {
		if q.atomic {
			q.unpack()
		}
	}
}

func (q *request) queue(ctx context.Context, pipeline redis.Pipeliner) {
	q.fail(nil)
	if !q.atomic {
		for _, command := range q.commands {
			if q.asked != nil {
				pipeline.Do(ctx, "ASKING")
			}
			_ = pipeline.Process(ctx, command) // which only queues it
		}
		return
	}
	if q.asked != nil {
		pipeline.Do(ctx, "ASKING")
	}
	q.queued = append(q.queued[:0], pipeline.Do(ctx, "MULTI"))
	for _, command := range q.commands {
		q.queued = append(q.queued, pipeline.Do(ctx, command.Args()...))
	}
	q.exec = redis.NewSliceCmd(ctx, "EXEC")
	_ = pipeline.Process(ctx, q.exec)
}

// unpack hands out the replies of a transaction.
func (q *request) unpack() {
	replies, err := q.exec.Result()
	if refusal := FirstError(q.queued); refusal != nil && IsReply(err) {
		err = refusal // EXECABORT names no cause
	} else if err == nil && len(replies) != len(q.commands) {
		err = fmt.Errorf("a transaction of %d commands got %d replies", len(q.commands), len(replies))
	}
	if q.fail(err); err != nil {
		return
	}
	for i, reply := range replies {
		err, _ := reply.(error)
		if q.commands[i].SetErr(err); err == nil {
			q.commands[i].(*redis.Cmd).SetVal(reply)
		}
	}
}

func (q *request) fail(err error) {
	for _, command := range q.commands {
		command.SetErr(err)
	}
}

// routingError returns the first error that is a redirect, a failed connection or an unavailable node, and not a command's own answer.
func (q *request) routingError() error {
	for _, command := range q.commands {
		if err := command.Err(); err != nil && (mayHaveRun(err) || DidNotReach(err) || isRejection(err)) {
			return err
		}
	}
	return nil
}

// DidNotReach reports whether err says that a command did not get to a node that could run it.
func DidNotReach(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial" || isRejection(err) || redis.HasErrorPrefix(err, report.ShardDown) ||
		hasCode(err, "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING")
}

func mayHaveRun(err error) bool {
	return !IsReply(err) && !DidNotReach(err) || hasCode(err, "UNCERTAIN")
}

// isRejection reports whether a node and this client do not accept each other. Each shard has its own users.
func isRejection(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	return unverified || plain || errors.Is(err, errForeign) || hasCode(err, "WRONGPASS", "NOAUTH")
}

// Explain adds the node, and any remedy, to the error of a node that a cluster has announced.
func (s *Server) Explain(err error) error {
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return fmt.Errorf("the cluster announces %s, which has no TLS: give that node a --tls-port, or name that in its --advertise-addr: %w", s, err)
	}
	return fmt.Errorf("connecting to the cluster's node %s: %w", s, err)
}

func hasCode(err error, codes ...string) bool {
	return slices.ContainsFunc(codes, func(code string) bool { return redis.HasErrorPrefix(err, code+" ") })
}

// FirstError returns the first error that any of some commands has.
func FirstError(commands []redis.Cmder) error {
	for _, command := range commands {
		if command.Err() != nil {
			return command.Err()
		}
	}
	return nil
}
