package bulk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// DedupeErrorRate is the default for a filter that Dedupe creates. Each false positive drops a line, and nobody can check it.
const DedupeErrorRate = 1e-9

// Dedupe adds each line of input to a filter, which it creates if need be, and prints those that were new.
//
// The add decides what is new, so that of several processes with one line just one prints it. But an add that
// takes effect without an answer would hide its lines from every later run. So each group is looked up
// first, and that lookup stands in for an answer that does not come: a line may then be printed twice, but is not lost.
func Dedupe(ctx context.Context, filter Filter, input Input, params Params, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &deduper{sender: sender{Filter: filter}, printer: newPrinter(out, &input), note: input.note}
	// Even a short input gets a large filter: later runs add to it, and in RedisBloom's layout a small first layer misses so low an error rate by far.
	a := &adder{Params: params, filter: filter, input: input, defaultRate: DedupeErrorRate, minCapacity: streamCapacity}
	if err := a.start(ctx, func(int64) {}); err != nil {
		return err
	}
	steps := make(chan step)
	go lookUpAhead(ctx, a, steps)
	for next := range steps {
		if err := cmp.Or(ctx.Err(), next.err); errors.Is(err, errEnd) {
			input.note("%s", a.feed.summary.Skipped)
			return nil
		} else if err != nil {
			return err
		}
		// An interrupt waits for this, since what is added must be printed.
		if err := d.addAndPrint(context.WithoutCancel(ctx), next.group, next.before); err != nil {
			return err
		}
		d.previous = next.group
	}
	return ctx.Err()
}

// A step is a group with its lookup, or the error that ends the groups.
type step struct {
	group  group
	before []bool
	err    error
}

// lookUpAhead looks up each group while the one before it is being added.
func lookUpAhead(ctx context.Context, a *adder, steps chan<- step) {
	defer close(steps)
	s := &sender{Filter: a.filter}
	for next := (step{}); next.err == nil; {
		if next.group, next.err = a.next(ctx); next.err == nil {
			if next.before, next.err = s.lookUp(ctx, next.group); next.err != nil {
				next.err = stopped(next.group.firstLine(), "done", next.err)
			}
		}
		select {
		case steps <- next:
		case <-ctx.Done():
			return
		}
	}
}

type deduper struct {
	sender
	printer  *printer
	previous group // the last group, whose add may have run after the next group's lookup
	note     func(format string, values ...any)
}

// addAndPrint adds a group and prints its new lines. before holds the answers to its earlier lookup.
func (d *deduper) addAndPrint(ctx context.Context, g group, before []bool) error {
	added, err := d.add(ctx, g, true)
	isNew := func(r record) bool { return r.isNew(added) }
	switch {
	case err == nil || isRefusal(err):
	case remote.IsReply(err) && !redis.HasErrorPrefix(err, "UNCERTAIN"):
		// The command is over, but may have changed the filter, as one does whose sync fails.
		if after, failure := d.lookUp(ctx, g); failure == nil {
			wasAbsent := d.firstAbsent(before)
			isNew = func(r record) bool { return wasAbsent(r) && r.present(after) }
			break
		}
		fallthrough
	default:
		return d.settle(ctx, g, before, err)
	}
	if err := d.print(g, isNew); err != nil {
		return err
	}
	if isMissing(err) {
		err = errGone
	}
	if err != nil {
		return stopped(g.lineOf(len(added)), "done", err)
	}
	return nil
}

// settle handles an add whose outcome is unknown. It prints the lines that were absent before it, and then repeats the add.
func (d *deduper) settle(ctx context.Context, g group, before []bool, cause error) error {
	if err := d.print(g, d.firstAbsent(before)); err != nil {
		return err
	}
	doubt := fmt.Sprintf("the add of lines %d to %d was not acknowledged (%v), so those that were absent just before it were printed", g.firstLine(), g.lastLine(), cause)
	if _, err := d.add(ctx, g, false); err != nil {
		d.note("%s: load the output into the filter, or another run may print them again", doubt)
		return stopped(g.firstLine(), "done", err)
	}
	d.note("%s, and it was repeated: another dedupe on this filter may have printed them too", doubt)
	return nil
}

func (d *deduper) print(g group, test func(record) bool) error {
	err := d.printer.print(g, test)
	if err != nil {
		d.note("lines %d to %d went to the filter, so another run will not print those that are missing from the output", g.firstLine(), g.lastLine())
	}
	return err
}

// isRefusal reports whether an add's error means that nothing was added past its answers.
func isRefusal(err error) bool {
	_, inArray := errors.AsType[refusal](err)
	return inArray || isMissing(err) || remote.IsAboutKey(err) || remote.DidNotReach(err) ||
		redis.HasErrorPrefix(err, "OOM") || redis.HasErrorPrefix(err, "READONLY")
}

// firstAbsent returns a test for the records that an add would have called new: those that were not
// found, and are not repeats. It must be called with every record, in order.
func (d *deduper) firstAbsent(found []bool) func(record) bool {
	seen := map[string]bool{}
	for _, b := range d.previous {
		for _, item := range b.Items {
			seen[item] = true
		}
	}
	return func(r record) bool {
		first := !r.present(found)
		for _, item := range r.items() {
			first = first && !seen[item]
			seen[item] = true
		}
		return first
	}
}
