package shards

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// ErrUnowned is the error for a cluster that needs a reclaim.
var ErrUnowned = errors.New(`some slots have no owner: see "bloomd cluster reclaim"`)

// A Loss is what a reclaim would accept, if the shards that do not answer were given up.
type Loss struct {
	Empty    *slot.Set // have no owner, and no copy
	Copied   *slot.Set // have no owner, but a move has left a copy that may lack the last writes
	Outdated []string  // the ids of shards that are old copies
}

// Unowned returns the slots that have no owner, and are not on their way to one.
func (l Loss) Unowned() *slot.Set { return l.Empty.With(l.Copied) }

// None reports whether there is nothing to accept.
func (l Loss) None() bool { return l.Unowned().Empty() && len(l.Outdated) == 0 }

// Assess returns the loss that some reports show.
func Assess(shards []report.Shard) (loss Loss) {
	answers := func(id string) bool {
		return slices.ContainsFunc(shards, func(shard report.Shard) bool { return shard.ID == id && shard.Error == "" })
	}
	unowned, uncopied := slot.Every(), slot.Every()
	for _, shard := range shards {
		if shard.Error != "" {
			continue
		}
		if unowned = unowned.Without(shard.SlotSet()); shard.Outdated {
			loss.Outdated = append(loss.Outdated, shard.ID)
		}
		switch move := shard.Move; {
		case move == nil:
		case answers(move.Source) && answers(move.Target):
			unowned = unowned.Without(move.SlotSet())
		case move.Complete:
			uncopied = uncopied.Without(move.SlotSet())
		}
	}
	loss.Copied = unowned.Without(uncopied)
	loss.Empty = unowned.Without(loss.Copied)
	return loss
}

// CheckLost refuses to give up the shards whose ids begin with some prefixes, unless those are exactly the ones that do not answer.
// It returns the prefixes that name no member.
func CheckLost(shards []report.Shard, lost []string) (unknown []string, _ error) {
	unknown = slices.Clone(lost)
	for _, shard := range shards {
		names := func(prefix string) bool { return len(prefix) >= report.ShortID && strings.HasPrefix(shard.ID, prefix) }
		switch named := slices.ContainsFunc(lost, names); {
		case named && shard.Error == "":
			return nil, fmt.Errorf("shard %.8s is not lost, since it answers", shard.ID)
		case !named && shard.Error != "":
			return nil, fmt.Errorf("shard %.8s does not answer: bring it back, or name it with --lost", shard.ID)
		}
		unknown = slices.DeleteFunc(unknown, names)
	}
	return unknown, nil
}

// Reclaim gives up the shards of some ids, and gives an owner to each slot that has none. Their filters are lost.
func (c *Cluster) Reclaim(ctx context.Context, lost []string) error {
	args := []any{"RECLAIMSLOTS", "DATALOSS"}
	for _, id := range lost {
		args = append(args, id)
	}
	return poll(ctx, func() (bool, error) {
		_, err := c.do(ctx, args...)
		if err != nil && !strings.Contains(err.Error(), report.Busy) {
			err = final{err}
		}
		return err == nil, err
	})
}
