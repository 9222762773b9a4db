package guard

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDistinctKeysHaveDistinctNames(t *testing.T) {
	type key struct {
		A, B string
		C    [2]int8
		D    bool
	}
	keyString, err := defaultKeyString[key]()
	if err != nil {
		t.Fatal(err)
	}
	g := &Guard[key, int]{options: Options[key, int]{KeyString: keyString}}
	text := rapid.SampledFrom([]string{"", ",", `","`, `"`, `\`, "\xff", "\ufffd", strings.Repeat("x", 300), strings.Repeat("x", 301)})
	small := rapid.SampledFrom([]int8{1, 11})
	keys := rapid.Custom(func(t *rapid.T) key {
		return key{text.Draw(t, "a"), text.Draw(t, "b"), [2]int8{small.Draw(t, "c"), small.Draw(t, "c")}, rapid.Bool().Draw(t, "d")}
	})
	rapid.Check(t, func(t *rapid.T) {
		named := map[string]key{}
		for _, k := range rapid.SliceOfN(keys, 50, 50).Draw(t, "keys") {
			name := g.name(k)
			if other, taken := named[name]; taken && other != k || len(name) > maxNameLength+1 {
				t.Fatalf("%+v is named %q, and so is %+v", k, name, other)
			}
			named[name] = k
		}
	})
}

// Names are in shared filters: one that changed would be denied.
func TestNamesNeverChange(t *testing.T) {
	type id int64
	type pair struct {
		tenant string
		id     uint8
	}
	for got, want := range map[string]string{
		nameOf(t, id(-42)):                  "-42",
		nameOf(t, "a b\xff"):                "a b\xff",
		nameOf(t, pair{"é", 7}):             `"\u00e9",7,`,
		nameOf(t, [2]bool{true}):            "true,false,",
		nameOf(t, strings.Repeat("a", 1e6)): strings.Repeat("a", 193) + "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0",
	} {
		if got != want {
			t.Errorf("got the name %q, want %q", got, want)
		}
	}
}

func nameOf[K comparable](t *testing.T, key K) string {
	keyString, err := defaultKeyString[K]()
	if err != nil {
		t.Fatal(err)
	}
	return (&Guard[K, int]{options: Options[K, int]{KeyString: keyString}}).name(key)
}

func TestAmbiguousKeyTypesNeedKeyString(t *testing.T) {
	_, float := defaultKeyString[float64]()
	_, pointer := defaultKeyString[*int]()
	_, dynamic := defaultKeyString[any]()
	_, instant := defaultKeyString[time.Time]()
	if float == nil || pointer == nil || dynamic == nil || instant == nil {
		t.Errorf("got the errors %v; %v; %v; %v", float, pointer, dynamic, instant)
	}
}

func TestBookkeepingIsBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("fills every table to its limit")
	}
	g, err := New(func(_ context.Context, key int) (int, error) { return key, nil }, Options[int, int]{
		Valid: func(key int) bool { return key >= 0 }, LocalSize: 100, Limit: Limit{Rate: Off},
		Callers: Callers{MaxAbsent: 1, BlockFor: time.Hour}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	for i := range 120_000 {
		ctx := WithCaller(t.Context(), strconv.Itoa(i))
		for range 1 + i%2 { // every other caller goes over
			_, _ = g.Get(ctx, -1)
		}
	}
	for key := range 2000 {
		_, _ = g.Get(t.Context(), key)
	}
	g.callers.absences.CleanUp()
	g.local.values.CleanUp()
	watched, blocked, indexed := g.callers.absences.EstimatedSize(), g.Stats().BlockedCallers, g.local.byName.Size()
	if watched > maxWatched || blocked != maxAutomatic || indexed != 100 {
		t.Errorf("%d callers are watched and %d blocked, and %d entries are indexed", watched, blocked, indexed)
	}
	if err := g.Block("by hand", time.Hour); err != nil {
		t.Error(err)
	}

	for id := range loadID(2 * maxFailing) {
		g.database.failures.add(id, context.Canceled)
	}
	if _, failing := g.database.failures.loads[maxFailing]; failing {
		t.Error("every failing key is remembered")
	}

	names := make([]string, maxBacklog+1)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	if b := new(backlog); b.add(names) || b.size.Load() != maxBacklog {
		t.Errorf("the backlog took %d keys", b.size.Load())
	}
}

func TestBacklogKeepsAKeyThatFailsAgainDuringItsRetry(t *testing.T) {
	var b backlog
	b.add([]string{"once", "twice"})
	retrying := b.some()
	b.add([]string{"twice"})
	b.remove(retrying)
	if b.holds("once") || !b.holds("twice") {
		t.Errorf("the backlog holds %v", b.keys)
	}
}
