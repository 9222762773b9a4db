package torture

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/mirror"
)

const (
	writerCount = 2
	ledgerRate  = 0.01
)

// A ledger is a filter that all writers add to. Each adds its items in order, and repeats a batch until it is acknowledged.
type ledger struct {
	key      string
	capacity int      // 0 if it is in the fixture
	old      []string // what it holds from the start
	rate     float64  // of false positives, at most
	added    [writerCount]atomic.Int64
	batches  *history
	mirror   *mirror.Mirror
}

func newLedgers() []*ledger {
	early, late := harness.Items("early", 150), harness.Items("late", 400)
	both := slices.Concat(early, late)
	return []*ledger{
		{key: "large", capacity: 1_000_000, old: []string{"first"}, rate: ledgerRate},      // a merge into it goes in steps
		{key: "full", capacity: 5000, old: harness.Items("early", 5000), rate: ledgerRate}, // of all, it comes closest to its rate
		{key: "grown", old: both, rate: ledgerRate},
		{key: "window", old: both, rate: ledgerRate},
		{key: "imported", old: late, rate: 1.1 * ledgerRate}, // in RedisBloom's layout, it is a little over its rate
	}
}

// insert returns the command that adds items to a key, which it creates with the ledger's parameters.
func (l *ledger) insert(key string, items []string) []string {
	return append([]string{"BF.INSERT", key, "ERROR", fmt.Sprint(l.rate), "CAPACITY", number(l.capacity), "ITEMS"}, items...)
}

// size returns the number of items that the writers have had acknowledged.
func (l *ledger) size() (size int64) {
	for writer := range l.added {
		size += l.added[writer].Load()
	}
	return size
}

func ledgerItem(writer int, n int64) string { return fmt.Sprint("writer", writer, ":", n) }

// sample returns items that have been acknowledged by now: each writer's latest, as many of its others, and some old ones.
func (l *ledger) sample(random *rand.Rand, size int64) (items []string) {
	for writer := range l.added {
		added := l.added[writer].Load()
		for i := range min(size, added) {
			if items = append(items, ledgerItem(writer, added-1-i)); added > size {
				items = append(items, ledgerItem(writer, random.Int64N(added)))
			}
		}
	}
	return append(items, l.old[:min(size, int64(len(l.old)))]...)
}

// A source is somewhere that items can be looked up. An error means that it gave no answer, which is allowed during a fault.
type source struct {
	name   string
	lookUp func(key string, items []string) ([]bool, error)
}

func inServer(name string, c *client) source {
	return source{name, func(key string, items []string) (found []bool, err error) {
		for batch := range slices.Chunk(items, 5000) {
			a := c.do(append([]string{"BF.MEXISTS", key}, batch...)...)
			answers := a.reply().Elements()
			if len(answers) != len(batch) {
				if !a.uncertain() && !a.refused() {
					c.failf("%s answered a lookup in %s with %v", name, key, a)
				}
				return nil, fmt.Errorf("%s answered a lookup in %s with %v", name, key, a)
			}
			for _, answer := range answers {
				found = append(found, answer.True())
			}
		}
		return found, nil
	}}
}

// holds fails the run if a source denies an item. The error is that of the source.
func (a actor) holds(in source, l *ledger, items []string) error {
	found, err := in.lookUp(l.key, items)
	var denied []string
	for i := range found {
		if !found[i] {
			denied = append(denied, items[i])
		}
	}
	if denied != nil {
		a.failf("%s denies %d of %d acknowledged items of %s: %s\nthe latest batches:\n%s", in.name, len(denied), len(items), l.key, brief(denied), l.batches.tail(20, ""))
	}
	return err
}

var absentItems = harness.Items("absent", 100_000)

// keepsRate fails the run if a source has more false positives than chance explains.
func (a actor) keepsRate(in source, l *ledger) error {
	absentItems := absentItems
	if testing.Short() {
		absentItems = absentItems[:10_000]
	}
	found, err := in.lookUp(l.key, absentItems)
	admitted, expected := len(slices.DeleteFunc(found, func(found bool) bool { return !found })), l.rate*float64(len(absentItems))
	if float64(admitted) > expected+5*math.Sqrt(expected) {
		a.failf("%s finds %d of %d absent items in %s, whose error rate is %g", in.name, admitted, len(absentItems), l.key, l.rate)
	}
	return err
}

// A writer adds to the ledgers in every way, and looks each batch up as soon as it is acknowledged.
type writer struct {
	actor
	id          int
	own, reader *client
}

func (r *run) newWriter(id int) *writer {
	a := r.newActor(fmt.Sprint("writer", id))
	return &writer{a, id, a.newClient(), a.newClient()}
}

func (w *writer) work() {
	defer w.own.close()
	defer w.reader.close()
	// The longer the run, the more of its batches are single items, so that the ledgers fit in memory.
	largeShare := 5 * time.Minute.Seconds() / w.run.duration.Seconds()
	for ; w.run.active(); w.sleep(40 * time.Millisecond) {
		l := pick(w.random, w.run.ledgers)
		first, items := l.added[w.id].Load(), make([]string, 1)
		if w.random.Float64() < largeShare {
			items = make([]string, 1+w.intN(60))
		}
		for i := range items {
			items[i] = ledgerItem(w.id, first+int64(i))
		}
		if !w.add(l, items) {
			continue
		}
		l.added[w.id].Add(int64(len(items)))
		w.run.tally.add("batches added to ledgers")
		l.batches.add("%s to %s are acknowledged", items[0], items[len(items)-1])
		if w.holds(inMirror(l.mirror), l, l.sample(w.random, int64(len(items)))) == nil {
			w.run.tally.add(mirrorChecksOf(l))
		}
		_ = w.holds(inServer("the server", w.reader), l, l.sample(w.random, int64(len(items))))
		switch w.intN(80) {
		case 0, 1:
			w.replace(l)
		case 2, 3:
			w.dump(l)
		case 4, 5, 6, 7:
			w.own.close()
			w.reader.close()
		}
	}
}

// send fails the run at any error that no fault explains. A merge may be given up while the other writer replaces its destination.
func (w *writer) send(commands ...[]string) []answer {
	answers := w.own.send(commands...)
	for i, a := range answers {
		for _, part := range append(a.elements(), a) {
			if part.fails("") && !part.uncertain() && !part.refused() && !part.fails("replaced again and again") {
				w.failf("%s was answered with %v", brief(commands[i]), a)
			}
		}
	}
	return answers
}

// add reports whether all items were acknowledged.
func (w *writer) add(l *ledger, items []string) bool {
	var singles [][]string
	for _, item := range items {
		singles = append(singles, []string{"BF.ADD", l.key, item})
	}
	all := append([]string{"BF.MADD", l.key}, items...)
	var answers []answer
	switch way := w.intN(21); {
	case way < 3 && l.key == "large":
		return w.addByMerge(l, items)
	case way < 4:
		answers = w.send(singles...)
	case way < 8:
		answers = w.send(multi("EXEC", singles...)...)[len(singles)+1].elements()
	case way < 12:
		answers = w.send(eval("EVAL", []string{l.key}, singles...))[0].elements()
	case way < 16:
		answers = w.send(append([]string{"BF.INSERT", l.key, "NOCREATE", "ITEMS"}, items...))[0].elements()
	default:
		answers = w.send(all)[0].elements()
	}
	return len(answers) == len(items) && !slices.ContainsFunc(answers, func(a answer) bool { return !a.reply().True() && !a.reply().False() })
}

// addByMerge only ever adds to its source, so that a late command takes nothing away.
func (w *writer) addByMerge(l *ledger, items []string) bool {
	source := fmt.Sprintf("{%s}source%d", l.key, w.id)
	added := w.send(l.insert(source, items))[0].elements()
	merged := len(added) == len(items) && added[len(added)-1][0] != '-' && w.send([]string{"BF.MERGE", l.key, source})[0] == "+OK\r\n"
	if merged {
		w.run.tally.add(ledgerMerges)
	}
	return merged
}

// replace puts a ledger in its own place, in one step. Other writers, mirrors, dumps and backups must lose nothing by that.
func (w *writer) replace(l *ledger) {
	aside := "{" + l.key + "}aside"
	back := []string{"RENAME", aside, l.key}
	w.send(pick(w.random, [][][]string{
		multi("EXEC", []string{"RENAME", l.key, aside}, back),
		multi("EXEC", []string{"COPY", l.key, aside, "REPLACE"}, back),
		{{"EVAL", "local p = redis.call('DUMP', KEYS[1]) redis.call('DEL', KEYS[1]) return redis.call('RESTORE', KEYS[1], 0, p)", "1", l.key}},
	})...)
}

// dump loads a ledger into a spare server, while the other writer adds to it.
func (w *writer) dump(l *ledger) {
	items := l.sample(w.random, 200)
	chunks := w.reader.dump(l.key, false)
	if chunks == nil {
		return
	}
	spare := w.emptySpare(w.run.forDumps, w.id, "FLUSHDB")
	defer spare.close()
	if spare.load(l.key, chunks) && w.holds(inServer("a loaded dump", spare), l, items) == nil {
		w.run.tally.add(ledgerDumps)
	}
}
