// Package shards adds, fills and removes the shards of a cluster, for "bloomd cluster".
// It keeps no state: the servers finish or abandon each move, and a new run plans from what it finds.
package shards

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

const (
	pollInterval = 25 * time.Millisecond
	// patience is how long a shard may fail to answer, or to take a move.
	patience = 30 * time.Second
)

// A Cluster is reached through one node, which asks the others. If that node is lost, another takes its place.
type Cluster struct {
	url         string
	credentials remote.Credentials
	server      *remote.Server
	others      []string // addresses
}

// Connect reaches the cluster or group of the node at a URL.
func Connect(ctx context.Context, address string, credentials remote.Credentials) (*Cluster, error) {
	server, err := remote.Open(address, credentials)
	if err != nil {
		return nil, err
	}
	c := &Cluster{url: address, credentials: credentials, server: server}
	if _, err := c.ShardID(ctx); err != nil {
		c.Close()
		if strings.Contains(err.Error(), "cluster support disabled") {
			return nil, fmt.Errorf("%s is a single node: start it with --raft-addr and --peers, which makes it a group of one", server)
		}
		return nil, fmt.Errorf("connecting to %s: %w", server, err)
	}
	return c, nil
}

// Close closes the connection.
func (c *Cluster) Close() { c.server.Close() }

func (c *Cluster) do(ctx context.Context, args ...any) (string, error) {
	text, err := c.server.Client(0).Do(ctx, append([]any{"CLUSTER"}, args...)...).Text()
	if u, _ := url.Parse(c.url); err != nil && !remote.IsReply(err) && len(c.others) > 0 && u.Host != "" {
		u.Host, c.others = c.others[0], append(c.others[1:], c.others[0])
		if next, err := remote.Open(u.String(), c.credentials); err == nil {
			c.server.Close()
			c.server = next
		}
	}
	return text, err
}

// ShardID returns the id of the node's own shard.
func (c *Cluster) ShardID(ctx context.Context) (string, error) { return c.do(ctx, "MYSHARDID") }

// Report describes the shards, with their slots' loads or without.
func (c *Cluster) Report(ctx context.Context, loads bool) (shards []report.Shard, err error) {
	args := []any{"REPORT"}
	if loads {
		args = append(args, "SLOTS")
	}
	text, err := c.do(ctx, args...)
	if err != nil {
		return nil, err
	} else if err := json.Unmarshal([]byte(text), &shards); err != nil || len(shards) == 0 {
		return nil, fmt.Errorf("%s sent no report that can be read", c.server)
	}
	c.others = nil
	for _, shard := range shards {
		for _, node := range shard.Nodes {
			if node.Reachable {
				c.others = append(c.others, node.Address)
			}
		}
	}
	return shards, nil
}

// Add makes another, empty group a shard, and returns its id.
func (c *Cluster) Add(ctx context.Context, group *Cluster) (string, error) {
	settings, err := group.server.Client(0).ConfigGet(ctx, "raft-addr").Result()
	if err != nil {
		return "", fmt.Errorf("asking %s for its --raft-addr: %w", group.server, err)
	}
	host, port, err := net.SplitHostPort(settings["raft-addr"])
	if err != nil {
		return "", fmt.Errorf("%s is not a node of a group", group.server)
	}
	return c.do(ctx, "ADDSHARD", host, port)
}

// Remove takes a shard that has no slots out of the cluster.
func (c *Cluster) Remove(ctx context.Context, id string) error {
	return poll(ctx, func() (bool, error) {
		_, err := c.do(ctx, "REMOVESHARD", id)
		if redis.HasErrorPrefix(err, "the cluster has no such shard") {
			err = final{err}
		}
		return err == nil, err
	})
}

// Reclaim gives up the shards of some ids, and gives an owner to each slot that has none. Their filters are lost.
func (c *Cluster) Reclaim(ctx context.Context, lost []string) error {
	args := []any{"CLUSTER", "RECLAIMSLOTS", "DATALOSS"}
	for _, id := range lost {
		args = append(args, id)
	}
	return poll(ctx, func() (bool, error) {
		err := c.server.Client(0).Do(ctx, args...).Err()
		if err != nil && !strings.Contains(err.Error(), "busy with a move") {
			err = final{err}
		}
		return err == nil, err
	})
}

// Unowned returns the slots that no shard that answers has. While a shard has a move, those may only be on their way.
func Unowned(shards []report.Shard) *slot.Set {
	slots := new(slot.Set)
	slots.Add(0, slot.Count-1)
	for i := range shards {
		if shards[i].Error == "" {
			slots = slots.Without(shards[i].SlotSet())
		}
	}
	return slots
}

// ErrUnowned is the error for a cluster at rest that has such slots.
var ErrUnowned = errors.New("some slots have no owner: see \"bloomd cluster reclaim\"")

// A final error ends a poll at once.
type final struct{ error }

// poll calls attempt until it is done, or has failed for too long.
func poll(ctx context.Context, attempt func() (done bool, err error)) error {
	for fine := time.Now(); ; {
		done, err := attempt()
		if _, isFinal := errors.AsType[final](err); done || isFinal || redis.IsPermissionError(err) || err != nil && time.Since(fine) > patience {
			return err
		} else if err == nil {
			fine = time.Now()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func idle(shard *report.Shard) bool {
	return shard.Error == "" && shard.Move == nil && shard.Strays == 0
}

func silent(shard *report.Shard) error {
	if shard.Error == "" {
		return nil
	}
	return fmt.Errorf("shard %.8s does not answer: %s", shard.ID, shard.Error)
}

// Survey waits until all shards answer and no move is under way, and returns them with their loads.
// waiting is called once if it has to wait for a move.
func (c *Cluster) Survey(ctx context.Context, waiting func()) (shards []report.Shard, err error) {
	resting, told := false, false
	err = poll(ctx, func() (bool, error) {
		var err error
		measured := resting // that looks at every key
		if shards, err = c.Report(ctx, measured); err != nil {
			return false, err
		}
		resting = true
		for i := range shards {
			if err, resting = cmp.Or(err, silent(&shards[i])), resting && idle(&shards[i]); shards[i].Move != nil && !told {
				told = true
				waiting()
			}
		}
		if resting && !Unowned(shards).Empty() {
			return false, ErrUnowned
		}
		return measured && resting, err
	})
	return shards, err
}

// Run carries out the plan for some shards, with as many moves at a time as have no shard in common.
// It tells progress of the memory and the keys that have moved. At the first move that is abandoned it stops.
func (c *Cluster) Run(ctx context.Context, planned []report.Shard, moves []Move, progress func(memory int64, keys int)) error {
	var memory int64
	var keys int
	begun := map[*Move]bool{}
	var pending []*Move
	for i := range moves {
		pending = append(pending, &moves[i])
	}
	return poll(ctx, func() (bool, error) {
		shards, err := c.Report(ctx, false)
		if err != nil {
			return false, err
		}
		byID := map[string]*report.Shard{}
		for i := range shards {
			byID[shards[i].ID] = &shards[i]
		}
		var underWay int64
		taken := map[*report.Shard]bool{}
		// Those that have begun come first, since a source's next move clears the reason why its last was abandoned.
		waiting := slices.DeleteFunc(slices.Clone(pending), func(move *Move) bool { return begun[move] })
		started := slices.DeleteFunc(slices.Clone(pending), func(move *Move) bool { return !begun[move] })
		for _, move := range slices.Concat(started, waiting) {
			from, to := byID[planned[move.From].ID], byID[planned[move.To].ID]
			if from == nil || to == nil {
				return false, errors.New("a shard has been removed meanwhile: run the command again")
			}
			switch err = cmp.Or(err, silent(from), silent(to)); {
			case from.Error != "" || taken[from]:
			case from.Move != nil && from.Move.Source == from.ID:
				if taken[from] = begun[move]; begun[move] && from.Move.Total > 0 {
					underWay += int64(float64(move.Memory) * min(float64(from.Move.Sent)/float64(from.Move.Total), 1))
				}
			case *move.Slots.Without(from.SlotSet()) == move.Slots:
				memory, keys = memory+move.Memory, keys+move.Keys
				pending = slices.DeleteFunc(pending, func(other *Move) bool { return other == move })
			case begun[move]:
				return false, final{fmt.Errorf("the move from shard %.8s to %.8s was abandoned: %s", from.ID, to.ID, from.Failure)}
			case idle(from) && idle(to) && !taken[to]:
				refusal := c.begin(ctx, move, to.ID)
				begun[move], taken[from], taken[to], err = refusal == nil, true, true, cmp.Or(err, refusal)
			}
		}
		progress(memory+underWay, keys)
		if len(pending) > 0 {
			return false, err
		}
		// The last source drops its copy before the command says that memory is even.
		return !slices.ContainsFunc(shards, func(shard report.Shard) bool { return shard.Strays > 0 && shard.Move == nil }), nil
	})
}

func (c *Cluster) begin(ctx context.Context, move *Move, to string) error {
	args := []any{"MIGRATESLOTS", "SLOTSRANGE"}
	for first, last := range move.Slots.Ranges() {
		args = append(args, first, last)
	}
	_, err := c.do(ctx, append(args, "NODE", to)...)
	return err
}
