package session_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/storage"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/inprocess"
)

// A testLog takes every record, and fails Wait on demand.
type testLog struct {
	keyspace.Unlimited
	records keyspace.Position
	waits   int
	failure error
}

func (l *testLog) Writable(keyspace.Purpose) error { return nil }
func (l *testLog) Append([]byte) keyspace.Position { l.records++; return l.records }
func (l *testLog) Tail() keyspace.Position         { return l.records }
func (l *testLog) Wait(keyspace.Position) error    { l.waits++; return l.failure }

var connect, batchOf, do = inprocess.Connect, inprocess.Batch, inprocess.Do

func newTestEngine(t inprocess.Cleaner, log keyspace.Log) *session.Engine {
	return inprocess.NewEngine(t, commands.Table, log)
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want+" " {
		t.Errorf("\n got %.300s\nwant %.300s", got, want)
	}
}

func wantWithin(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from %.2000q", part, got)
		}
	}
}

func TestABatchAnswersAsItsRequestsWouldOneByOne(t *testing.T) {
	line := rapid.Custom(func(t *rapid.T) string {
		key := rapid.SampledFrom([]string{"f", "f", "f", "g"}).Draw(t, "key")
		items := strings.Join(rapid.SliceOfN(rapid.StringMatching("[a-h]"), 1, 3).Draw(t, "items"), " ")
		return rapid.SampledFrom([]string{
			"BF.ADD " + key + " " + items, "BF.ADD " + key + " " + items[:1], "BF.MADD " + key + " " + items,
			"BF.EXISTS " + key + " " + items[:1], "bf.mexists " + key + " " + items, "BF.MEXISTS " + key,
			"BF.CLEAR " + key, "MULTI", "EXEC", "RESET",
		}).Draw(t, "line")
	})
	rapid.Check(t, func(t *rapid.T) {
		// Sorted groups make long runs of one command.
		lines := []string{"BF.RESERVE f 0.001 4 NONSCALING"}
		for _, group := range rapid.SliceOf(rapid.SliceOfN(line, 1, 20)).Draw(t, "lines") {
			lines = append(lines, slices.Sorted(slices.Values(group))...)
		}
		single, batched := connect(newTestEngine(t, nil)), connect(newTestEngine(t, nil))
		var replies strings.Builder
		for _, line := range lines {
			replies.WriteString(do(single, line))
		}
		if got := do(batched, lines...); got != replies.String() {
			t.Fatalf("\n  as a batch %s\none by one %s", got, &replies)
		}
		a, b := single.Engine.Stats(), batched.Engine.Stats()
		if a.Counters != b.Counters || a.Commands["bf.madd"].Calls != b.Commands["bf.madd"].Calls {
			t.Fatalf("counted %+v one by one, and %+v as a batch", a, b)
		}
	})
}

func TestARunMakesOneRecordAndABatchWaitsOnce(t *testing.T) {
	log := new(testLog)
	s := connect(newTestEngine(t, log))
	do(s, "BF.ADD f first", "BF.ADD g first")
	*log = testLog{}
	want(t, do(s, "BF.ADD f a", "BF.ADD f b", "BF.ADD f c", "BF.ADD g a", "BF.EXISTS f a"), ":1 :1 :1 :1 :1")
	do(s, "BF.EXISTS f a", "PING")
	if log.records != 2 || log.waits != 1 {
		t.Errorf("%d records and %d waits", log.records, log.waits)
	}
}

func TestRunsAreCutToSize(t *testing.T) {
	s, lines := connect(newTestEngine(t, nil)), []string{"BF.RESERVE f 1e-12 10000"}
	for i := range 2*session.MaxRunItems + 1 {
		lines = append(lines, "BF.ADD f "+strconv.Itoa(i))
	}
	want(t, do(s, lines...), "+OK"+strings.Repeat(" :1", 2*session.MaxRunItems+1))
}

func TestWritesThatTheLogLosesAreAnsweredWithErrors(t *testing.T) {
	log := &testLog{failure: fmt.Errorf("%w: no space", storage.ErrUnwritable)}
	s, lost := connect(newTestEngine(t, log)), "-MISCONF "+log.failure.Error()
	got := do(s, "PING", "BF.ADD f a", "BF.ADD f a", "BF.MADD f b c", "BF.EXISTS f z",
		"MULTI", "BF.ADD f d", "PING", "EXEC", "MULTI", "BF.EXISTS f z", "EXEC", "DEL g", "ECHO x")
	want(t, got, strings.Join([]string{"+PONG", lost, lost, lost, ":0 +OK +QUEUED +QUEUED", lost, "+OK +QUEUED *1 :0", lost, "$1 x"}, " "))

	log.failure = nil
	want(t, do(s, "BF.ADD f e"), ":1")
}

func TestLookupsAndAddsAllocateNothing(t *testing.T) {
	if harness.Race() {
		t.Skip("the race detector empties pools")
	}
	s := connect(newTestEngine(t, new(testLog)))
	batch := batchOf("BF.ADD f a\nBF.ADD f b\nBF.MADD f a b\nBF.EXISTS f a\nbf.exists g b\nBF.MEXISTS f a b\nPING\n")
	out := make([]byte, 0, 1024)
	if allocations := testing.AllocsPerRun(100, func() { s.Execute(out, batch) }); allocations != 0 {
		t.Errorf("%v allocations in a batch", allocations)
	}
}

func TestLargeRepliesEndABatchEarly(t *testing.T) {
	batch := batchOf(strings.Repeat("ECHO "+strings.Repeat("a", session.EnoughReplies/2)+"\n", 10))
	if _, done := connect(newTestEngine(t, nil)).Execute(nil, batch); done != 2 {
		t.Errorf("%d replies were gathered", done)
	}
}

func TestATransactionPastItsLimitDoesNothing(t *testing.T) {
	s, large := connect(newTestEngine(t, nil)), "BF.ADD f "+strings.Repeat("a", 600_000)
	want(t, do(s, "MULTI", large, large, large, "EXEC", "DBSIZE"),
		"+OK +QUEUED -ERR too big transaction (the limit is 1048576 bytes) +QUEUED -"+string(session.ErrAborted)+" :0")
}

func TestATransactionsReplyIsBoundedAndItsWritesStillRun(t *testing.T) {
	s := connect(newTestEngine(t, nil))
	do(s, slices.Concat([]string{"MULTI"}, slices.Repeat([]string{"COMMAND DOCS"}, 300), []string{"BF.ADD f a"})...)
	if got := do(s, "EXEC"); len(got) > 2<<20 || !strings.HasSuffix(got, string(session.ErrReplyTooLarge)+" :1 ") {
		t.Errorf("%d bytes, ending in %q", len(got), got[len(got)-100:])
	}
}

func TestQueuedRequestsOutliveTheReadBuffer(t *testing.T) {
	s, batch := connect(newTestEngine(t, nil)), batchOf("MULTI\nECHO queued\n")
	s.Execute(nil, batch)
	copy(batch.At(1)[1], "damage")
	want(t, do(s, "EXEC"), "*1 $6 queued")
}

func TestExpiryBreaksAWatchAndInvalidatesACache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newTestEngine(t, nil)
		watching, caching := connect(e), connect(e)
		do(watching, "BF.ADD f a", "EXPIRE f 10", "WATCH f")
		do(caching, "HELLO 3", "CLIENT TRACKING ON", "BF.EXISTS f a")
		time.Sleep(11 * time.Second)
		synctest.Wait()
		want(t, do(watching, "MULTI", "EXEC"), "+OK *-1")
		want(t, do(caching), ">2 $10 invalidate *1 $1 f")
	})
}

func TestAnInvalidationFollowsTheReadThatItInvalidates(t *testing.T) {
	s := connect(newTestEngine(t, nil))
	do(s, "HELLO 3", "CLIENT TRACKING ON OPTOUT")
	// The second lookup is tracked, although it could have run with the first.
	want(t, do(s, "CLIENT CACHING NO", "BF.EXISTS f a", "BF.EXISTS f b", "BF.ADD f b"), "+OK #f #f #t >2 $10 invalidate *1 $1 f")
}

func TestTooManyWaitingInvalidationsBecomeOneForEverything(t *testing.T) {
	e := newTestEngine(t, nil)
	listener, writer := connect(e), connect(e)
	do(listener, "HELLO 3", "CLIENT TRACKING ON BCAST")
	for i := range 3 {
		do(writer, fmt.Sprintf("BF.ADD %d%s a", i, strings.Repeat("k", session.MaxDueBytes/2)))
	}
	want(t, do(listener), ">2 $10 invalidate _")
}

func TestInfoCountsWhatHappened(t *testing.T) {
	e := newTestEngine(t, nil)
	do(connect(e), "BF.MADD f a b a", "BF.MEXISTS f a b y z z", "NOPE", "EXPIRE f 100")
	wantWithin(t, do(connect(e), "SELECT 2", "BF.ADD g a", "BF.ADD g a", "INFO ALL"),
		" connected_clients:2 ", " total_connections_received:2 ", " total_commands_processed:6 ", " total_error_replies:1 ",
		" bf_lookup_hits:2 ", " bf_lookup_misses:3 ", " bf_adds_new:3 ", " bf_adds_seen:2 ", " cmdstat_bf.add:calls=2,",
		" db0:keys=1,expires=1,", " db2:keys=1,expires=0,", " maxmemory:4194304 ", " loading:0 ", " role:master ", " aof_enabled:0 ",
		fmt.Sprintf(" used_memory:%d ", e.Options.Keyspace.Stats().Memory))
}

func TestInfoHasEachFieldOnce(t *testing.T) {
	seen := map[string]bool{}
	for word := range strings.FieldsSeq(do(connect(newTestEngine(t, nil)), "INFO EVERYTHING")) {
		if name, _, isField := strings.Cut(word, ":"); isField {
			if seen[name] {
				t.Errorf("%s is repeated", name)
			}
			seen[name] = true
		}
	}
	if !seen["used_memory_scripts"] {
		t.Errorf("only %v", seen)
	}
}

func TestConfigSetChangesWhatAnAddCreates(t *testing.T) {
	s := connect(newTestEngine(t, nil))
	do(s, "CONFIG SET BF-ERROR-RATE 0.001 bf-initial-size 7 bf-expansion-factor 0", "BF.ADD f a")
	if got, err := s.Keys.Describe([]byte("f")); err != nil || got.Params != (stack.Params{ErrorRate: 0.001, Capacity: 7}) {
		t.Errorf("got %+v, %v", got.Params, err)
	}
}

func TestAccessSaysWhatARequestNeeds(t *testing.T) {
	for _, c := range []struct {
		before, request string
		want            route.Access
	}{
		{"", "PING", route.Local},
		{"", "DBSIZE", route.Read},
		{"", "BF.ADD f a", route.Write},
		{"", "BF.SCANDUMP f 0", route.LeaderRead},
		{"", "CONFIG GET maxmemory", route.Local},
		{"", "CONFIG SET BF-error-rate 0.1", route.Write},
		{"MULTI", "WATCH f", route.Local},
		{"MULTI\nTTL f", "EXEC", route.Read},
		{"MULTI\nDEL f\nTTL f", "EXEC", route.Write},
		{"MULTI\nDEL f\nNOPE", "EXEC", route.Local},
		{"WATCH f\nMULTI", "EXEC", route.LeaderRead},
	} {
		s, batch := connect(newTestEngine(t, nil)), batchOf(c.request+"\n")
		do(s, c.before)
		if got := s.Access(batch); got != c.want {
			t.Errorf("%q after %q needs %d, not %d", c.request, c.before, got, c.want)
		}
	}
}

func TestErrorsKeepTheirCodeThroughWrapping(t *testing.T) {
	for err, code := range map[error]string{
		errors.New("plain"):                               "ERR plain",
		fmt.Errorf("growing: %w", keyspace.ErrMemory):     "OOM ",
		fmt.Errorf("asking: %w", resp.Error("BUSY wait")): "BUSY wait",
	} {
		if got := string(session.ErrorReply(err)); !strings.HasPrefix(got, code) {
			t.Errorf("%v became %q", err, got)
		}
	}
}

func BenchmarkExecute(b *testing.B) {
	for name, line := range map[string]string{
		"one key":   "BF.EXISTS f %d\n",
		"many keys": "BF.EXISTS f%d a\n",
		"mixed":     "BF.EXISTS f %[1]d\nBF.ADD f %[1]d\n",
	} {
		b.Run(name, func(b *testing.B) {
			s, lines := connect(newTestEngine(b, nil)), ""
			for i := range 64 {
				do(s, "BF.ADD f a", fmt.Sprintf("BF.ADD f%d a", i))
				lines += fmt.Sprintf(line, i)
			}
			batch, out := batchOf(lines), make([]byte, 0, 1024)
			for b.Loop() {
				s.Execute(out, batch)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*batch.Len()), "ns/command")
		})
	}
}

// The adds are new and the filter is far larger than the caches, as in the benchmark's row for MULTI.
func BenchmarkTransaction(b *testing.B) {
	e := newTestEngine(b, new(testLog))
	e.Options.Keyspace.SetMaxMemory(0)
	s := connect(e)
	do(s, "BF.RESERVE f 0.01 50000000")
	batch := batchOf("MULTI\n" + strings.Repeat("BF.EXISTS f 0123456789abcdef\nBF.ADD f 0123456789abcdef\n", 32) + "EXEC\n")
	out, n := make([]byte, 0, 4096), uint64(0)
	for b.Loop() {
		for i := 1; i <= 64; i++ {
			n++
			binary.LittleEndian.PutUint64(batch.At(i)[2], n)
		}
		s.Begin(s.Plan(batch, 1<<20))
		s.Execute(out, batch)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*64), "ns/command")
}
