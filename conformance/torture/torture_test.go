package torture

import (
	"cmp"
	"context"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/mirror"
)

const ownerCount = 3

type settings struct {
	seed     uint64
	duration time.Duration // of the faults
	sent     *sentCommands
}

func readSettings(t *testing.T) settings {
	duration := "100s"
	if testing.Short() {
		duration = "10s"
	}
	s := settings{sent: new(sentCommands)}
	var err error
	if s.duration, err = time.ParseDuration(cmp.Or(os.Getenv("BLOOMD_TEST_DURATION"), duration)); err != nil {
		t.Fatalf("BLOOMD_TEST_DURATION: %v", err)
	}
	if s.seed, err = strconv.ParseUint(cmp.Or(os.Getenv("BLOOMD_TEST_SEED"), "1"), 10, 64); err != nil {
		t.Fatalf("BLOOMD_TEST_SEED: %v", err)
	}
	return s
}

func TestTorture(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("this test needs Linux's tmpfs and /proc")
	}
	logging.Disable() // go-redis logs each connection that fails
	s := readSettings(t)
	setups := map[string]func(*run){"node": (*run).startNode, "group": (*run).startGroup, "cluster": (*run).startCluster}
	var running sync.WaitGroup
	var finished atomic.Int32
	for name, start := range setups {
		running.Go(func() { // t.Parallel would run only as many as there are cores
			t.Run(name, func(t *testing.T) {
				torture(t, name, s, start)
				finished.Add(1)
			})
		})
	}
	running.Wait()
	if missing := s.sent.missing(); missing != nil && int(finished.Load()) == len(setups) && !testing.Short() {
		t.Errorf("these commands are in the table, and the test never sent them: %q", missing)
	}
}

// A run is the test of one setup. The servers' processes belong to the test's goroutine, which is its actor.
type run struct {
	settings
	actor
	deployment
	t       *testing.T
	name    string
	dir     string
	admin   *client
	ledgers []*ledger
	owners  []*owner

	// The addresses of two servers that no fault reaches.
	forBackups, forDumps string

	backupMu   sync.Mutex // guards the server for backups, the backup's file and lastBackup
	lastBackup time.Time

	mirrorsStalled atomic.Bool
	lockoutEnd     atomic.Int64 // when the owners last got their rights back, or never
	fullDisksEnd   atomic.Int64 // when the servers last recovered from a full disk, or never
	moving         sync.Mutex   // held to keep the mover from beginning a move
	stopping       atomic.Bool

	histories  []*history
	tally      tally
	lastPeriod map[string]int // the tally at its end
	failOnce   sync.Once
	failure    context.Context // ends with the first
	abort      func()
}

func (r *run) active() bool { return !r.stopping.Load() && !r.failed() }

func torture(t *testing.T, name string, s settings, start func(*run)) {
	r := &run{settings: s, t: t, name: name, dir: t.TempDir(), ledgers: newLedgers()}
	r.failure, r.abort = context.WithCancel(context.Background())
	r.actor = r.newActor("faults")
	r.admin = r.newActor("admin").newClient()
	defer r.report()
	r.writeUsers()
	r.forBackups, r.forDumps = harness.Start(t, "--in-memory").Addr(), harness.Start(t, "--in-memory").Addr()
	start(r)
	r.openLedgers()

	var actors []func()
	for id := range ownerCount {
		r.owners = append(r.owners, r.newOwner(id))
		actors = append(actors, r.owners[id].work)
		t.Cleanup(r.owners[id].closeMirror)
	}
	for id := range writerCount {
		actors = append(actors, r.newWriter(id).work)
	}
	actors = append(actors, r.newOperator().work)
	if r.cluster != nil {
		actors = append(actors, r.newMover().work)
	}
	r.disturbWhile(actors)
	r.checkAtRest()
}

// disturbWhile runs the actors through the rounds of faults, and stops them.
func (r *run) disturbWhile(actors []func()) {
	var working sync.WaitGroup
	defer func() {
		if r.mirrorsStalled.Store(false); r.t.Failed() {
			r.abort()
		}
		r.stopping.Store(true)
		working.Wait()
	}()
	for _, work := range actors {
		working.Go(work)
	}
	faults, changes := newShuffle(r.random, r.faults()), newShuffle(r.random, r.changes())
	complete := func() bool { return testing.Short() || faults.returnedAll() && changes.returnedAll() }
	for end, periodEnd := time.Now().Add(r.duration), time.Now().Add(period); time.Now().Before(end) || !complete(); {
		r.playRound(changes.next(), faults.next(), faults.next())
		if time.Now().After(periodEnd) {
			r.endPeriod()
			r.logProgress()
			periodEnd = time.Now().Add(period)
		}
	}
	if !testing.Short() {
		r.repeatUntilRefused(fillMemory, "OOM")
		r.repeatUntilRefused(fillDisks, "MISCONF")
	}
	r.endPeriod()
}

func (r *run) openLedgers() {
	for _, l := range r.ledgers {
		if l.capacity > 0 {
			r.eventually("making a ledger", func() error {
				_, err := r.admin.call(l.insert(l.key, l.old)...)
				return err
			})
		}
	}
	client := r.newMirrorClient("default", 0)
	r.t.Cleanup(func() { client.Close() })
	for _, l := range r.ledgers {
		l.batches = r.newHistory("ledger-" + l.key)
		var err error
		if l.mirror, err = (mirror.Options{}).Start(client, l.key); err != nil {
			r.t.Fatal(err)
		}
		r.t.Cleanup(func() { l.mirror.Close() })
	}
}

// eventually is for the test's goroutine. It ends the test if attempt keeps failing, or anything else has failed.
func (r *run) eventually(what string, attempt func() error) {
	r.t.Helper()
	var last error
	for began := time.Now(); !r.failed(); time.Sleep(50 * time.Millisecond) {
		err := attempt()
		r.checkRunning()
		if took := time.Since(began); err == nil && !r.failed() {
			if took > 5*time.Second && last != nil {
				r.t.Logf("%s took %.1f s from %s, and waited for this: %v", what, took.Seconds(), began.Format(clockFormat), last)
			}
			return
		} else if last = err; took > harness.Patience {
			r.admin.failf("%s did not succeed within %v: %v", what, harness.Patience, err)
		}
	}
	r.t.FailNow()
}
