package torture

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// A fault may prevent any of these, so no actor fails for the lack of one. But each must happen in every period of a run.
const (
	invalidations     = "invalidations received"
	ownerMirrorChecks = "checks of an owner's mirror"
	ownerDumps        = "dumps loaded by owners"
	ledgerDumps       = "dumps of ledgers loaded"
	ledgerMerges      = "merges into a ledger"
	watchedRuns       = "watched transactions that ran"
	spareRestores     = "backups restored on a spare server"
	liveRestores      = "ledgers restored on the tortured servers"
	slotMoves         = "moves completed"
)

func writesOf(user string) string     { return "writes of " + user }
func mirrorChecksOf(l *ledger) string { return "checks of the mirror of " + l.key }

const period = 2 * time.Minute

// endPeriod waits, with no faults, for whatever the period still lacks.
func (r *run) endPeriod() {
	wanted := []string{string(doubted), invalidations, ownerMirrorChecks, ownerDumps, ledgerDumps, ledgerMerges, watchedRuns, spareRestores, liveRestores}
	for _, o := range r.owners {
		wanted = append(wanted, writesOf(o.user))
	}
	for _, l := range r.ledgers {
		wanted = append(wanted, mirrorChecksOf(l))
	}
	if r.cluster != nil {
		wanted = append(wanted, slotMoves)
	}
	r.eventually("the actors' checks", func() error { return r.tally.grownSince(r.lastPeriod, wanted...) })
	r.lastPeriod = r.tally.snapshot()
}

// repeatUntilRefused is for a fault that others may have hidden. If no client has got its error, it has tested little.
func (r *run) repeatUntilRefused(fault disturbance, refusal string) {
	for tries := 0; r.tally.snapshot()[refusalsWith(refusal)] == 0; tries++ {
		if tries == 20 {
			r.failf("%s has never made a server answer %s", fault.name(), refusal)
		}
		r.playRound(fault)
	}
}

// awaitLedgerWrites waits until each ledger has taken another batch.
func (r *run) awaitLedgerWrites() {
	before := map[*ledger]int64{}
	for _, l := range r.ledgers {
		before[l] = l.size()
	}
	r.eventually("the writers' recovery", func() error {
		for l, size := range before {
			if l.size() == size {
				return fmt.Errorf("no add to %s is acknowledged", l.key)
			}
		}
		return nil
	})
}

// briefWindow lives through all rounds, in a slot that moves. The model lets a window keep its items, since a fault may lengthen it.
const briefWindow = "{window}brief"

func (r *run) addToWindow() {
	r.eventually("adding to a window", func() error {
		if a := r.admin.do("BF.INSERT", briefWindow, "WINDOW", "0.2", "ITEMS", "item"); len(a.elements()) != 1 || a.refused() {
			return fmt.Errorf("it was answered with %v", a)
		}
		return nil
	})
}

func (r *run) awaitForgetting() {
	r.eventually("forgetting", func() error {
		if a := r.admin.do("BF.EXISTS", briefWindow, "item"); !a.reply().False() {
			return fmt.Errorf("a window answers %v", a)
		}
		return nil
	})
}

// A tally counts what happened in a run.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[what]++
}

func (t *tally) snapshot() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}

// grownSince returns an error for each thing that has not happened since a snapshot.
func (t *tally) grownSince(earlier map[string]int, all ...string) (err error) {
	counts := t.snapshot()
	for _, what := range all {
		if counts[what] == earlier[what] {
			err = errors.Join(err, fmt.Errorf("there were no %s", what))
		}
	}
	return err
}

func (t *tally) String() string {
	var parts []string
	counts := t.snapshot()
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[what], " ", what))
	}
	return strings.Join(parts, ", ")
}
