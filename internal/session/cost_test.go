package session_test

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/storage"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// stored makes the plan count records.
type stored struct{ session.Storage }

func (stored) Status() storage.Status { return storage.Status{} }

func newPlannedSession(t *testing.T) *session.Session {
	keys := keyspace.New(keyspace.Options{Stored: true})
	keys.Start(new(testLog))
	t.Cleanup(keys.Close)
	s := connect(session.NewEngine(session.Options{Table: commands.Table, Keyspace: keys, Storage: stored{}, MaxClients: 1000, MaxTransaction: 1 << 30, MaxReply: 1 << 30}))
	for range 500 {
		connect(s.Engine)
	}
	for _, key := range harness.Items(strings.Repeat("k", 50), 20_000) {
		do(s, "BF.ADD "+key+" a")
	}
	do(s, "BF.RESERVE large 0.01 2000000", "BF.RESERVE deep 0.01 1 EXPANSION 1", "BF.MADD deep "+strings.Join(harness.Items("", 2000), " "))
	return s
}

// checkPlan runs the lines, and compares the last with its plan.
func checkPlan(t *testing.T, s *session.Session, lines ...string) (reply string) {
	t.Helper()
	do(s, lines[:len(lines)-1]...)
	batch := batchOf(lines[len(lines)-1] + "\n")
	plan := s.Plan(batch, math.MaxInt64)
	s.Begin(plan)
	out := make([]byte, 0, plan.Reply)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	out, _ = s.Execute(out, batch)
	runtime.ReadMemStats(&after)

	// Garbage counts here too, so this finds a cost that is left out, and no small error.
	allocated := int64(after.TotalAlloc - before.TotalAlloc)
	if int64(len(out)) > plan.Reply+budget.Allowance/4 || allocated > 3*plan.Bytes()+budget.Ordinary && !harness.Race() {
		t.Errorf("%.40q: a reply of %d bytes and %d allocated, against %+v", lines, len(out), allocated, plan)
	}
	return string(out)
}

func TestAPlanCoversTheReplyOfEveryCommand(t *testing.T) {
	s := newPlannedSession(t)
	for _, c := range commands.Table.All {
		if c.Name == "shutdown" || c.Name == "save" || c.Name == "bgsave" || strings.HasPrefix(c.Name, "flush") || c.Is(session.Immediate) {
			continue
		}
		missing := max(c.Arity, -c.Arity) - len(strings.Fields(c.Title()))
		checkPlan(t, s, c.Title()+strings.Repeat(" large", max(missing, 0)))
		do(s, "BF.RESERVE large 0.01 2000000")
	}
}

func TestAPlanCoversLargeRequestsAndReplies(t *testing.T) {
	s := newPlannedSession(t)
	items, text := strings.Join(harness.Items("", 200_000), " "), strings.Repeat("x", 1<<20)
	for _, line := range []string{
		"BF.MADD large " + items, "BF.MEXISTS large " + items, "BF.INSERT large ITEMS " + strings.ReplaceAll(items, " ", " i"),
		"ECHO " + text, "PING " + text, "DEL " + items, "EXISTS " + items, "COMMAND GETKEYS DEL " + items, "BF.ADD " + text + " a", "DEL " + text,
		"DUMP large", "BF.DEBUG deep", "KEYS *", "KEYS *1", "SCAN 0 COUNT 15000", "CLIENT LIST", "INFO ALL", "CONFIG GET *",
		"COMMAND DOCS", "COMMAND DOCS" + strings.Repeat(" client", 1000), "COMMAND INFO" + strings.Repeat(" cluster", 1000),
	} {
		checkPlan(t, s, line)
	}
	iterator := harness.Reply(checkPlan(t, s, "BF.SCANDUMP large 0")).Elements()[0].Text()
	checkPlan(t, s, "BF.SCANDUMP large "+iterator)
	checkPlan(t, s, "MULTI", "DUMP large", "DUMP large", "KEYS *", "BF.MADD large "+strings.ReplaceAll(items, " ", " t"), "EXEC")
}

func TestAPlanEndsWhereItsCostIsTooHighOrNotYetKnown(t *testing.T) {
	s := newPlannedSession(t)
	for lines, want := range map[string]int{
		"PING\nBF.SCANDUMP deep 0\nBF.ADD f a\nBF.EXISTS f a\n": 4,
		"PING\nDUMP large\nPING\n":                              1,
		"DUMP large\nPING\n":                                    1,
		"RENAME large other\nDUMP other\n":                      1,
		"SELECT 1\nKEYS *\n":                                    1,
		"DEL f\nMULTI\nDUMP f\nEXEC\n":                          3,
		"MULTI\nDUMP large\nEXEC\n":                             2,
		"MULTI\nDUMP large\nDISCARD\nMULTI\nEXEC\n":             5,
	} {
		if got := s.Plan(batchOf(lines), 2<<20).Requests; got != want {
			t.Errorf("%q: got %d requests, want %d", lines, got, want)
		}
	}
}

func TestAReplyThatOutgrowsItsPlanIsAnErrorOrAShorterPage(t *testing.T) {
	s := newPlannedSession(t)
	s.Client.Extend = func(int64) bool { return false }
	s.Begin(session.Plan{Cost: session.Cost{Reply: 10_000, Scratch: 1 << 20}})
	want(t, do(s, "DUMP large"), fmt.Sprint("-", session.ErrNoRoom))
	want(t, do(s, "KEYS *"), fmt.Sprint("-", session.ErrNoRoom))
	wantWithin(t, do(s, "MULTI", "BF.DEBUG deep", "PING", "EXEC"), fmt.Sprint("*2 -", session.ErrReplyTooLarge, " +PONG"))
	if page := do(s, "SCAN 0 COUNT 20000"); !strings.HasPrefix(page, "*2 ") || len(page) < 3000 || len(page) > 13_000 {
		t.Errorf("got %d bytes: %.40q", len(page), page)
	}
}

func TestAPipelineIsCutToTheLimitWhateverItsSpelling(t *testing.T) {
	s := newPlannedSession(t)
	for _, line := range []string{"BF.MADD f a b c\n", "Bf.Madd f a b c\n"} {
		batch := batchOf(strings.Repeat(line, 1000))
		plan := s.Plan(batch, 100_000)
		if longer := s.Plan(batch.Slice(0, plan.Requests+1), math.MaxInt64); plan.Bytes() > 100_000 || longer.Bytes() <= 100_000 {
			t.Errorf("%q: got %+v, and %+v for one more", line, plan, longer)
		}
	}
}

func BenchmarkPlan(b *testing.B) {
	for name, lines := range map[string]string{
		"one":         "BF.EXISTS f a\n",
		"pipeline":    strings.Repeat("BF.EXISTS f a\n", 64),
		"transaction": "MULTI\n" + strings.Repeat("BF.ADD f a\nBF.EXISTS f a\n", 32) + "EXEC\n",
	} {
		b.Run(name, func(b *testing.B) {
			s, batch := connect(newTestEngine(b, nil)), batchOf(lines)
			for b.Loop() {
				s.Plan(batch, 1<<20)
			}
		})
	}
}

func TestAScriptAsksForTheMemoryThatItsRollbackTakes(t *testing.T) {
	s, asked := connect(newTestEngine(t, nil)), int64(0) // with no log there is no record
	s.Client.Extend = func(bytes int64) bool { asked += bytes; return true }
	const adds = `EVAL "for i = 1, 100000 do redis.call('BF.ADD', 'f', i) end" 0`
	do(s, "BF.RESERVE f 0.001 200000", adds)
	first := asked
	s.Begin(session.Plan{})
	asked = 0
	do(s, adds) // which sets no bit
	if first-asked < 100_000*16/2 {
		t.Errorf("it asked for %d bytes, and for %d with nothing to take back", first, asked)
	}
}
