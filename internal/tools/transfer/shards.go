package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// A slot may move from a shard that has not been scanned yet to one that has, and so be in neither scan.
// A scan therefore counts only for the slots that its shard owned, with the same epoch, before and after it.
// Shards are scanned until every slot has been counted.

// slotEpochs holds the epoch of each slot that a shard owns.
type slotEpochs map[int]uint64

// A nodeError is a failure to get an answer from one node, which another of its shard may give.
type nodeError struct{ error }

func (e nodeError) Unwrap() error { return e.error }

// fromNode marks the error of a command that a node did not answer, or could not for want of a leader.
func fromNode(err error) error {
	if err != nil && (!remote.IsReply(err) || remote.DidNotReach(err)) {
		return nodeError{err}
	}
	return err
}

// eachShard calls visit with a node of each shard, and again with those that slots have moved to meanwhile.
func (s *serverSource) eachShard(ctx context.Context, visit func(node server) error) error {
	if s.cluster == nil {
		return visit(s.server)
	}
	missing := slot.Every()
	// The given node is in every round: behind a proxy or NAT, it may be the only way to a group.
	nodes := []*remote.Server{s.Server}
	for retry := new(remote.Backoff); ; {
		var failure error
		for _, node := range nodes {
			covered, err := s.cover(ctx, node, missing, visit)
			if _, lost := errors.AsType[nodeError](err); lost {
				failure = cmp.Or(failure, err)
			} else if err != nil {
				return err
			} else if !covered.Empty() {
				missing, retry = missing.Without(covered), new(remote.Backoff)
			}
			if missing.Empty() {
				return nil
			}
		}
		if !retry.Pause(ctx) {
			return fmt.Errorf("slots %.200s cannot be read: %w", missing, cmp.Or(ctx.Err(), failure, errUnsettled))
		}
		var err error
		if nodes, err = s.cluster.Owners(ctx, missing); err != nil {
			return err
		}
		nodes = append(nodes, s.Server)
	}
}

var errUnsettled = errors.New("their shard is not running, or they have no owner, or their move does not end")

// cover visits a node if it owns any of the wanted slots, and returns those that it owned throughout.
func (s *serverSource) cover(ctx context.Context, connection *remote.Server, wanted *slot.Set, visit func(server) error) (*slot.Set, error) {
	node, known := s.nodes[connection]
	if !known {
		var err error
		if node, err = describe(ctx, connection); err != nil {
			return nil, fromNode(connection.Explain(err))
		}
		s.nodes[connection] = node
	}
	before, err := node.slotEpochs(ctx)
	owned := before.keptIn(before, wanted)
	if err != nil || owned.Empty() {
		return owned, err
	}
	s.cluster.Assign(owned, connection)
	if err := visit(node); err != nil {
		return nil, err
	}
	after, err := node.slotEpochs(ctx)
	if err == nil {
		_, err = node.currentInfo(ctx)
	}
	return before.keptIn(after, wanted), err
}

// keptIn returns the slots of among that the shard still owns, with the same epoch, in later.
func (t slotEpochs) keptIn(later slotEpochs, among *slot.Set) *slot.Set {
	kept := new(slot.Set)
	for at, epoch := range t {
		if now, owned := later[at]; owned && now == epoch && among.Has(at) {
			kept.Add(at, at)
		}
	}
	return kept
}

func (t slotEpochs) add(first, last int, epoch uint64) {
	for at := max(first, 0); at <= min(last, slot.Count-1); at++ {
		t[at] = epoch
	}
}

func (s server) slotEpochs(ctx context.Context) (t slotEpochs, err error) {
	if client := s.Client(s.Database); s.isBloomd() {
		t, err = bloomdSlotEpochs(client.Do(ctx, "CLUSTER", "MYSLOTS"))
	} else {
		t, err = redisSlotEpochs(client.ClusterNodes(ctx))
	}
	if err != nil {
		return nil, fromNode(fmt.Errorf("asking %s for its slots: %w", s, err))
	}
	return t, nil
}

func bloomdSlotEpochs(reply *redis.Cmd) (slotEpochs, error) {
	t := slotEpochs{}
	ranges, err := reply.Slice()
	if redis.HasErrorPrefix(err, "unknown subcommand") { // a group of the first release
		t.add(0, slot.Count-1, 1)
		return t, nil
	}
	for _, r := range ranges {
		numbers, err := redis.NewCmdResult(r, nil).Int64Slice()
		if err != nil || len(numbers) != 3 {
			return nil, fmt.Errorf("%v is not a range with an epoch", r)
		}
		t.add(int(numbers[0]), int(numbers[1]), uint64(numbers[2]))
	}
	return t, err
}

// redisSlotEpochs reads a node's own line of CLUSTER NODES. Its epoch grows when it takes a slot back.
// A slot that it is handing over key by key is left out, since some of its keys have gone.
func redisSlotEpochs(reply *redis.StringCmd) (slotEpochs, error) {
	t := slotEpochs{}
	for line := range strings.Lines(reply.Val()) {
		// id, address, flags, master, ping, pong, epoch, link, and then the slots
		fields := strings.Fields(line)
		if len(fields) < 8 || !strings.Contains(fields[2], "myself") {
			continue
		}
		epoch, err := strconv.ParseUint(fields[6], 10, 64)
		if err != nil {
			return nil, err
		}
		for _, field := range fields[8:] { // Those in brackets come last.
			var first, last int
			if _, err := fmt.Sscanf(field, "[%d->-", &first); err == nil {
				delete(t, first)
			} else if n, _ := fmt.Sscanf(field, "%d-%d", &first, &last); n > 0 {
				t.add(first, max(first, last), epoch)
			}
		}
	}
	return t, reply.Err()
}
