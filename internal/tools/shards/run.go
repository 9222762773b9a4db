package shards

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
)

// Progress is how much has moved.
type Progress struct {
	Memory int64
	Keys   int
}

func (p *Progress) add(move *Move, part float64) {
	p.Memory, p.Keys = p.Memory+int64(part*float64(move.Memory)), p.Keys+int(part*float64(move.Keys))
}

// A runner carries out a plan. Each of its steps goes by a new report.
type runner struct {
	cluster          *Cluster
	planned          []report.Shard
	waiting, started []*Move
	done             Progress
}

// Run carries out the plan for some shards, with as many moves at a time as have no shard in common.
// At the first move that is abandoned it stops.
func (c *Cluster) Run(ctx context.Context, planned []report.Shard, moves []Move, progress func(Progress)) error {
	r := &runner{cluster: c, planned: planned}
	for i := range moves {
		r.waiting = append(r.waiting, &moves[i])
	}
	return poll(ctx, func() (bool, error) {
		shards, err := c.Report(ctx, false)
		if err != nil {
			return false, err
		}
		moved, err := r.step(ctx, shards)
		if progress(moved); len(r.waiting)+len(r.started) > 0 {
			return false, err
		}
		// The last source drops its copy before the command says that memory is even.
		return !slices.ContainsFunc(shards, func(shard report.Shard) bool { return shard.Strays > 0 && shard.Move == nil }), nil
	})
}

// step notes the moves that have ended, and begins those whose shards are idle.
func (r *runner) step(ctx context.Context, shards []report.Shard) (moved Progress, err error) {
	byID := map[string]*report.Shard{}
	for i := range shards {
		byID[shards[i].ID] = &shards[i]
	}
	var underWay Progress
	occupied := map[*report.Shard]bool{}
	// Those that have begun come first, since a source's next move clears the reason why its last was abandoned.
	for _, move := range slices.Concat(r.started, r.waiting) {
		from, to := byID[r.planned[move.From].ID], byID[r.planned[move.To].ID]
		if from == nil || to == nil { // not final: a node that has just started may report an old map
			return r.done, errors.New("a shard has been removed meanwhile: run the command again")
		}
		started, isThis := slices.Contains(r.started, move), func(other *Move) bool { return other == move }
		switch err = cmp.Or(err, silent(from), silent(to)); {
		case from.Error != "" || occupied[from]:
		case from.Move != nil && from.Move.Source == from.ID:
			if occupied[from] = started; started && from.Move.Total > 0 {
				underWay.add(move, min(float64(from.Move.Sent)/float64(from.Move.Total), 1))
			}
		case !move.Slots.Overlaps(from.SlotSet()):
			r.done.add(move, 1)
			r.started, r.waiting = slices.DeleteFunc(r.started, isThis), slices.DeleteFunc(r.waiting, isThis)
		case started:
			return r.done, final{fmt.Errorf("the move from shard %.8s to %.8s was abandoned: %s", from.ID, to.ID, from.Failure)}
		case idle(from) && idle(to) && !occupied[to]:
			occupied[from], occupied[to] = true, true
			refusal := r.cluster.begin(ctx, move, to.ID)
			if err = cmp.Or(err, refusal); refusal == nil {
				r.started, r.waiting = append(r.started, move), slices.DeleteFunc(r.waiting, isThis)
			}
		}
	}
	return Progress{r.done.Memory + underWay.Memory, r.done.Keys + underWay.Keys}, err
}

func (c *Cluster) begin(ctx context.Context, move *Move, to string) error {
	args := []any{"MIGRATESLOTS", "SLOTSRANGE"}
	for first, last := range move.Slots.Ranges() {
		args = append(args, first, last)
	}
	_, err := c.do(ctx, append(args, "NODE", to)...)
	return err
}
