package session_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"weak"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/storage"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// The filters are so small that false positives, growth and a full filter come in the middle of runs.
func TestAddsAndLookupsInAnyOrderAnswerAsTheyWouldOneByOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requests := [][]string{strings.Fields(rapid.SampledFrom([]string{
			"PING", "BF.RESERVE f 0.25 2", "BF.RESERVE f 0.25 40 NONSCALING", "BF.RESERVE f 0.25 3 EXPANSION 1", "BF.RESERVE f 0.1 5 WINDOW 1000",
		}).Draw(t, "filter"))}
		for range rapid.IntRange(1, 100).Draw(t, "runs") {
			name := rapid.SampledFrom([]string{"BF.ADD", "BF.ADD", "BF.ADD", "BF.EXISTS", "BF.EXISTS", "bf.exists", "BF.MADD"}).Draw(t, "name")
			key := rapid.SampledFrom([]string{"f", "f", "f", "f", "f", "g"}).Draw(t, "key")
			for range rapid.IntRange(1, 12).Draw(t, "length") {
				requests = append(requests, []string{name, key, strconv.Itoa(rapid.IntRange(0, 300).Draw(t, "item"))})
			}
		}
		requests = append(requests, []string{"BF.DEBUG", "f"})

		single, batched, queued := connect(newTestEngine(t, nil)), connect(newTestEngine(t, new(testLog))), connect(newTestEngine(t, nil))
		var replies strings.Builder
		var pipeline []byte
		for _, request := range requests {
			replies.WriteString(do(single, strings.Join(request, " ")))
			pipeline = harness.AppendCommand(pipeline, request...)
		}
		if got := do(batched, string(pipeline)); got != replies.String() {
			t.Fatalf("\n  as a batch %s\none by one %s", got, &replies)
		}
		if got := do(queued, "MULTI", string(pipeline), "EXEC"); !strings.HasSuffix(got, "*"+strconv.Itoa(len(requests))+" "+replies.String()) {
			t.Fatalf("\n  with MULTI %s\none by one %s", got, &replies)
		}
		a, b := single.Engine.Stats(), batched.Engine.Stats()
		for _, name := range []string{"bf.add", "bf.exists"} {
			if a.Counters != b.Counters || a.Commands[name].Calls != b.Commands[name].Calls || a.Commands[name].Failed != b.Commands[name].Failed {
				t.Fatalf("counted %+v one by one, and %+v as a batch", a, b)
			}
		}
	})
}

func TestAFilterThatAPipelineLookedAheadToMayChangeBeforeItsTurn(t *testing.T) {
	s := connect(newTestEngine(t, nil))
	do(s, "BF.ADD f a", "BF.ADD g a")
	want(t, do(s, "BF.EXISTS f a", "BF.EXISTS g a", "EVAL \"return redis.call('DEL', KEYS[1])\" 1 f x", "BF.EXISTS g a", "BF.EXISTS f a"), ":1 :1 :1 :1 :0")
}

func TestAddsWithLookupsBetweenThemMakeOneRecord(t *testing.T) {
	log := new(testLog)
	s := connect(newTestEngine(t, log))
	do(s, "BF.ADD f first")
	log.records = 0
	want(t, do(s, "BF.EXISTS f a", "BF.ADD f a", "BF.EXISTS f a", "BF.EXISTS f b", "BF.ADD f b"), ":0 :1 :1 :0 :1")
	if log.records != 1 {
		t.Errorf("%d records", log.records)
	}
}

func TestALookupAfterAnAddIsTracked(t *testing.T) {
	e := newTestEngine(t, nil)
	listener := connect(e)
	do(listener, "HELLO 3", "CLIENT TRACKING ON", "BF.ADD f a", "BF.EXISTS f b")
	do(connect(e), "BF.ADD f b")
	want(t, do(listener), ">2 $10 invalidate *1 $1 f")
}

func TestALookupAfterAnAddNeedsItsOwnPermission(t *testing.T) {
	for _, rules := range []string{"+@all %W~f", "+bf.add ~f"} {
		s := connect(newTestEngine(t, nil))
		do(s, "ACL SETUSER app on nopass "+rules, "AUTH app any")
		wantWithin(t, do(s, "BF.ADD f a", "BF.EXISTS f a", "BF.ADD f a"), ":1 -NOPERM ", " :0 ")
	}
}

// The pooled scratch space stays in use here, as it does on a busy server.
func TestPrefetchingDoesNotKeepAPipelinesInputAlive(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // the pool has a place for each core
	s := connect(newTestEngine(t, nil))
	input := func() weak.Pointer[byte] {
		batch := batchOf("BF.EXISTS f item\nBF.EXISTS g item\nEVAL return 0\nPING\n")
		s.Execute(nil, batch)
		return weak.Make(&batch.At(0)[0][0])
	}()
	for range 3 {
		do(s, "BF.EXISTS f item")
		runtime.GC()
	}
	if input.Value() != nil {
		t.Error("the input is still reachable")
	}
}

func TestNoAnswerOfAMixedRunOutlivesAFailedSync(t *testing.T) {
	log := new(testLog)
	s := connect(newTestEngine(t, log))
	do(s, "BF.ADD f old")
	log.failure = storage.ErrUnwritable
	got := do(s, "BF.EXISTS f old", "BF.ADD f new", "BF.EXISTS f new", "BF.ADD f new", "PING")
	want(t, got, ":1 "+strings.Repeat("-MISCONF "+storage.ErrUnwritable.Error()+" ", 3)+"+PONG")
}
