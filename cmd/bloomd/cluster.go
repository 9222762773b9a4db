package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/tools/shards"
)

type clusterCommand struct {
	Status      clusterStatusCommand `cmd:"" help:"Show the shards, with their nodes, slots, memory and moves."`
	AddShard    addShardCommand      `cmd:"" help:"Join an empty group to a group or a cluster that is serving."`
	Rebalance   rebalanceCommand     `cmd:"" help:"Even out the shards' memory in proportion to maxmemory, moving as little as it can."`
	RemoveShard removeShardCommand   `cmd:"" help:"Move all of a shard's slots to the others, and take it out."`
	Reclaim     reclaimCommand       `cmd:"" help:"Give up lost shards, and serve again the slots that have no owner, and shards that are old copies."`
}

// clusterFlags reach a cluster.
type clusterFlags struct {
	URL       string `arg:"" name:"url" help:"Any node of the cluster, as redis://host:port or rediss://host:port."`
	Password  string `env:"BLOOMD_PASSWORD" placeholder:"PASSWORD" help:"For a URL that has none. Prefer the variable."`
	clientTLS `embed:""`
}

// run connects to the cluster, and to the group at each further URL.
func (f *clusterFlags) run(work func(context.Context, *display, ...*shards.Cluster) error, further ...string) error {
	urls := append([]string{f.URL}, further...)
	if err := f.checkUsed(urls...); err != nil {
		return err
	}
	return runTool(-1, func(ctx context.Context, d *display) error {
		var all []*shards.Cluster
		for _, url := range urls {
			c, err := shards.Connect(ctx, url, f.credentials(f.Password))
			if err != nil {
				return err
			}
			defer c.Close()
			all = append(all, c)
		}
		return work(ctx, d, all...)
	})
}

type clusterStatusCommand struct {
	clusterFlags `embed:""`
}

func (c *clusterStatusCommand) Run() error {
	return c.run(func(ctx context.Context, d *display, cluster ...*shards.Cluster) error {
		all, err := cluster[0].Report(ctx, false)
		if err != nil {
			return err
		}
		d.clear()
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "SHARD\tSLOTS\tKEYS\tMEMORY\tMAXMEMORY\tNODES")
		for _, shard := range all {
			keys, memory, limit := humanize.Comma(int64(shard.Keys)), humanize.Bytes(uint64(shard.Memory)), humanize.Bytes(uint64(shard.MaxMemory))
			if shard.Error != "" {
				keys, memory, limit, err = "?", "?", "?", errors.New(`not all shards answer. If one runs at addresses that the others do not know, "bloomd cluster add-shard" tells them. If one is lost for good, see docs/cluster-recovery.md`)
			} else if shard.MaxMemory == 0 {
				limit = "none"
			}
			fmt.Fprintf(table, "%.8s\t%d\t%s\t%s\t%s\t%s\n", printable(shard.ID), shard.SlotSet().Len(), keys, memory, limit, printable(describeNodes(shard)))
		}
		err = cmp.Or(table.Flush(), err)
		for _, shard := range all {
			if news := describeNews(shard); news != "" {
				fmt.Println(printable(fmt.Sprintf("%.8s %s", shard.ID, news)))
			}
			if shard.Refusal != "" {
				err = cmp.Or(err, errors.New("not all shards serve"))
			}
		}
		printDefaults(all)
		if unowned := shards.Assess(all).Unowned(); err == nil && !unowned.Empty() {
			// The shards answer at different moments, so one report can miss a slot that moves.
			if all, err = cluster[0].Report(ctx, false); err == nil && shards.Assess(all).Unowned().Overlaps(unowned) {
				fmt.Println("no owner: " + unowned.String())
				return shards.ErrUnowned
			}
		}
		return err
	})
}

// printDefaults prints each shard's parameters for new filters, if they differ.
func printDefaults(all []report.Shard) {
	answering := slices.DeleteFunc(slices.Clone(all), func(shard report.Shard) bool { return shard.Error != "" })
	if slices.ContainsFunc(answering, func(shard report.Shard) bool { return shard.Defaults != answering[0].Defaults }) {
		fmt.Println("the shards give new filters different parameters:")
		for _, shard := range answering {
			fmt.Println(printable(fmt.Sprintf("%.8s %s", shard.ID, shard.Defaults)))
		}
	}
}

func describeNodes(shard report.Shard) string {
	var words []string
	for _, node := range shard.Nodes {
		switch word := cmp.Or(node.Address, "the node of "+node.Peer); {
		case node.Leader && shard.Error == "": // a shard with no leader has another node stand in
			words = append(words, word+" (leader)")
		case !node.Reachable:
			words = append(words, word+" (down)")
		default:
			words = append(words, word)
		}
	}
	return strings.Join(words, ", ")
}

func countSlots(slots *slot.Set) string { return count(int64(slots.Len()), "slot") }

func describeNews(shard report.Shard) string {
	switch move := shard.Move; {
	case shard.Error != "":
		return "does not answer: " + shard.Error
	case shard.Refusal != "":
		return "serves nothing: " + shard.Refusal
	case move != nil && move.Source == shard.ID:
		return fmt.Sprintf("is moving %s to %.8s: %s, attempt %d, %s of about %s sent, %s waiting", countSlots(move.SlotSet()), move.Target,
			move.Phase, move.Attempt, humanize.Bytes(uint64(move.Sent)), humanize.Bytes(uint64(move.Total)), humanize.Bytes(uint64(move.Backlog)))
	case move != nil:
		return fmt.Sprintf("is taking %s from %.8s: %s", countSlots(move.SlotSet()), move.Source, move.Phase)
	case shard.Strays > 0:
		return "is dropping " + count(int64(shard.Strays), "key") + " of slots that it does not own"
	case shard.Failure != "":
		return "abandoned its last move: " + shard.Failure
	}
	return ""
}

type addShardCommand struct {
	clusterFlags `embed:""`
	NewURL       string `arg:"" name:"new-url" help:"Any node of the empty group."`
}

func (c *addShardCommand) Run() error {
	return c.run(func(ctx context.Context, d *display, groups ...*shards.Cluster) error {
		id, err := groups[0].Add(ctx, groups[1])
		if err != nil {
			return err
		}
		changed, err := groups[0].ShareDefaults(ctx, id, groups[1])
		if err != nil {
			return fmt.Errorf("shard %.8s is in the cluster, but may lack its parameters for new filters: %w", id, err)
		}
		if d.clear(); len(changed) > 0 {
			fmt.Println(printable("it now has the cluster's " + strings.Join(changed, ", ")))
		}
		fmt.Printf("shard %.8s is in the cluster. \"bloomd cluster rebalance\" gives it its slots\n", printable(id))
		return nil
	}, c.NewURL)
}

// planFlags are those of the commands that move slots.
type planFlags struct {
	clusterFlags `embed:""`
	DryRun       bool `help:"Print the moves, and make none."`
}

func (f *planFlags) survey(ctx context.Context, d *display, cluster *shards.Cluster) ([]report.Shard, error) {
	if f.DryRun {
		return cluster.Survey(ctx, nil)
	}
	return cluster.Survey(ctx, func(what string) { d.note("waiting for " + what) })
}

// carryOut plans and makes the moves that empty a shard, or with -1 those that even all out.
func (f *planFlags) carryOut(ctx context.Context, d *display, cluster *shards.Cluster, all []report.Shard, leaving int) error {
	moves := shards.Plan(all, leaving)
	var total shards.Move
	describe := func(move *shards.Move) string {
		return fmt.Sprintf("%s with %s, %s", countSlots(&move.Slots), count(int64(move.Keys), "key"), humanize.Bytes(uint64(move.Memory)))
	}
	for _, move := range moves {
		total.Slots = *total.Slots.With(&move.Slots)
		if total.Keys, total.Memory = total.Keys+move.Keys, total.Memory+move.Memory; f.DryRun {
			d.clear()
			fmt.Println(printable(fmt.Sprintf("%.8s to %.8s: %s", all[move.From].ID, all[move.To].ID, describe(&move))))
		}
	}
	if f.DryRun {
		d.clear()
		fmt.Println("would move " + describe(&total))
		return nil
	}
	if d.verb = "moved"; d.bar != nil && total.Memory > 0 {
		d.bar.ChangeMax64(total.Memory)
	}
	err := cluster.Run(ctx, all, moves, func(moved shards.Progress) {
		d.progress(moved.Memory, fmt.Sprintf("%s of %s", humanize.Comma(int64(moved.Keys)), count(int64(total.Keys), "key")))
	})
	if err == nil {
		d.conclude("moved " + describe(&total) + ",")
	} else {
		d.note(`the servers finish or abandon any move that is under way: "bloomd cluster status" shows it`)
	}
	return err
}

type rebalanceCommand struct {
	planFlags `embed:""`
}

func (c *rebalanceCommand) Run() error {
	return c.run(func(ctx context.Context, d *display, cluster ...*shards.Cluster) error {
		all, err := c.survey(ctx, d, cluster[0])
		if err != nil {
			return err
		}
		return c.carryOut(ctx, d, cluster[0], all, -1)
	})
}

type removeShardCommand struct {
	planFlags `embed:""`
	ShardURL  string `arg:"" name:"shard-url" help:"Any node of the shard."`
}

func (c *removeShardCommand) Run() error {
	return c.run(func(ctx context.Context, d *display, groups ...*shards.Cluster) error {
		id, err := groups[1].ShardID(ctx)
		if err != nil {
			return err
		}
		all, err := c.survey(ctx, d, groups[0])
		if err != nil {
			return err
		}
		switch leaving := slices.IndexFunc(all, func(shard report.Shard) bool { return shard.ID == id }); {
		case leaving >= 0 && len(all) == 1:
			return errors.New("the cluster has no other shard")
		case leaving >= 0:
			err = c.carryOut(ctx, d, groups[0], all, leaving)
		}
		if err != nil || c.DryRun {
			return err
		}
		if err = groups[0].Remove(ctx, id); err == nil {
			d.clear()
			fmt.Printf("shard %.8s is out of the cluster. Leave its nodes running for a minute, so that they redirect the last clients\n", printable(id))
		}
		return err
	}, c.ShardURL)
}

type reclaimCommand struct {
	clusterFlags   `embed:""`
	Lost           []string `placeholder:"SHARD" help:"A shard that is lost for good, by the id that status shows."`
	AcceptDataLoss bool     `help:"Do it. Without this it only prints what would be lost, unless that is nothing."`
}

func (c *reclaimCommand) Run() error {
	return c.run(func(ctx context.Context, d *display, cluster ...*shards.Cluster) error {
		all, err := cluster[0].Report(ctx, false)
		if err != nil {
			return err
		}
		unknown, err := shards.CheckLost(all, c.Lost)
		if err != nil {
			return err
		}
		loss := shards.Assess(all)
		if d.clear(); len(unknown) > 0 && !c.AcceptDataLoss { // with that flag the server tells one that has been given up from a wrong id
			return fmt.Errorf("the cluster has no shard %.40q: it may have been given up already", unknown[0])
		} else if printLoss(loss); !loss.None() && !c.AcceptDataLoss {
			return errors.New("nothing was changed: to go on, add --accept-data-loss")
		}
		if len(c.Lost) > 0 || c.AcceptDataLoss {
			if err := cluster[0].Reclaim(ctx, c.Lost); err != nil {
				return err
			}
		}
		if fmt.Println("every slot has an owner"); !loss.None() {
			fmt.Println(`restore what is missing with "bloomd copy --merge", and run "bloomd cluster rebalance"`)
		}
		return nil
	})
}

func printLoss(loss shards.Loss) {
	if !loss.Empty.Empty() {
		fmt.Printf("%s without filters, whose items a reclaim denies: %s\n", countSlots(loss.Empty), loss.Empty)
	}
	if !loss.Copied.Empty() {
		fmt.Printf("%s with a copy from a move, which may lack the last writes: %s\n", countSlots(loss.Copied), loss.Copied)
	}
	for _, id := range loss.Outdated {
		fmt.Printf("shard %.8s is an old copy, and after a reclaim denies the items that came later\n", printable(id))
	}
}
