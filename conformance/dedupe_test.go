package conformance

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// dedupeInput returns lines with repeats near and far, and the first of each.
func dedupeInput(count int) (all, distinct []string) {
	random, seen := rand.New(rand.NewPCG(1, 2)), map[int]bool{}
	for range count {
		n := random.IntN(count)
		if all = append(all, fmt.Sprint("item", n)); !seen[n] {
			seen[n], distinct = true, append(distinct, all[len(all)-1])
		}
	}
	return all, distinct
}

func TestDedupePrintsEachLineOnceAcrossRuns(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	all, distinct := dedupeInput(200_000)
	tool(t, "dedupe", "--url", url, "f").given(asLines(all)).prints(asLines(distinct), 0, "error rate 1e-09")
	c.Holds("f", distinct)
	tool(t, "dedupe", "--url", url, "f").given(asLines(all)).prints("", 0)
	tool(t, "dedupe", "--url", url, "f").given("ada \nada\n\nbob\r\n bob").prints("ada \nbob\n", 0)
	tool(t, "dedupe", "--url", url, "--exact", "f").given("bob\n\tbob\n").prints("\tbob\n", 0)
	tool(t, "dedupe", "--url", url, "--column=name", "f").given("id,name\n1,ada\n2,cy\n3,cy\n").prints("id,name\n2,cy\n", 0)
}

func TestDedupeDropsNoLineAfterASmallFirstFile(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t, "--bf-layout=redisbloom")
	_, distinct := dedupeInput(500_000)
	first, rest := asLines(distinct[:100]), asLines(distinct[100:])
	tool(t, "dedupe", "--url", url, "f", toolFile(t, "first", []byte(first))).prints(first, 0)
	tool(t, "dedupe", "--url", url, "f").given(rest).prints(rest, 0)
}

func TestOneOfSeveralDedupesPrintsEachLine(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	all, distinct := dedupeInput(150_000)
	var runs [3]*toolRun
	var outputs [3]bytes.Buffer
	for i := range runs {
		runs[i] = tool(t, "dedupe", "--url", url, "f").given(asLines(all))
		runs[i].Stdout = &outputs[i]
		runs[i].start()
	}
	var got []string
	for i, run := range runs {
		run.succeeds()
		got = append(got, strings.Fields(outputs[i].String())...)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(distinct))) {
		t.Errorf("they printed %d lines, want %d", len(got), len(distinct))
	}
}

// A dedupeFault is what becomes of one add: whether it reaches the server, and what comes back.
type dedupeFault struct {
	applied bool
	reply   harness.Reply
}

// dedupeProxy lets some adds pass, and gives those after them a fault each.
func dedupeProxy(t *testing.T, url string, pass int, faults ...dedupeFault) (proxy string, adds *atomic.Int64) {
	adds = new(atomic.Int64)
	var mu sync.Mutex // each of the tool's connections is relayed by a goroutine of its own
	c, err := harness.Dial(strings.TrimPrefix(url, "redis://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return toolProxy(t, url, func(args []string) harness.Reply {
		if args[0] != "BF.INSERT" {
			return ""
		}
		i := int(adds.Add(1)) - 1 - pass
		if i < 0 || i >= len(faults) {
			return ""
		}
		if faults[i].applied {
			mu.Lock()
			defer mu.Unlock()
			if _, err := c.Call(args...); err != nil {
				t.Error(err)
			}
		}
		return faults[i].reply
	}), adds
}

func TestDedupeLosesNoLineToAFailedAdd(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	const input, fresh = "old\na\nb \na\nb\n", "a\nb \n"
	lost, dropped := dedupeFault{true, toolHangUp}, dedupeFault{false, toolHangUp}
	for name, test := range map[string]struct {
		faults       []dedupeFault
		first, again string
		status       int
		adds         int64
		says         string
	}{
		"reply lost":         {[]dedupeFault{lost}, fresh, "", 0, 2, "lines 1 to 5 was not acknowledged"},
		"request lost":       {[]dedupeFault{dropped}, fresh, "", 0, 2, "it was repeated"},
		"leader lost":        {[]dedupeFault{{true, "-UNCERTAIN lost\r\n"}}, fresh, "", 0, 2, "UNCERTAIN"},
		"both replies lost":  {[]dedupeFault{lost, lost}, fresh, "", 1, 2, "may print them again"},
		"both requests lost": {[]dedupeFault{dropped, dropped}, fresh, fresh, 1, 2, "may print them again"},
		"reply cut short":    {[]dedupeFault{{true, "*1\r\n:0\r\n"}}, fresh, "", 0, 2, "too short"},
		"sync failed":        {[]dedupeFault{{true, "-MISCONF disk\r\n"}}, fresh, "", 1, 1, "MISCONF"},
		"disk full":          {[]dedupeFault{{false, "-MISCONF disk\r\n"}}, "", fresh, 1, 1, "stopped at line 1"},
		"no majority":        {[]dedupeFault{{false, "-CLUSTERDOWN no\r\n"}}, "", fresh, 1, 1, "CLUSTERDOWN"},
		"loading":            {[]dedupeFault{{false, "-LOADING wait\r\n"}}, "", fresh, 1, 1, "LOADING"},
	} {
		t.Run(name, func(t *testing.T) {
			c.Must("BF.INSERT", name, "ERROR", "1e-12", "ITEMS", "old")
			proxy, adds := dedupeProxy(t, url, 0, test.faults...)
			// The library's own retry would hear that nothing is new.
			tool(t, "dedupe", "--url", proxy+"?max_retries=5", name, toolFile(t, "list", []byte(input))).prints(test.first, test.status, test.says)
			if got := adds.Load(); got != test.adds {
				t.Errorf("%d adds were sent, want %d", got, test.adds)
			}
			tool(t, "dedupe", "--url", url, name).given(input).prints(test.again, 0)
		})
	}
}

func TestDedupePrintsNothingThatARemovedUserDidNotAdd(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	var removed atomic.Bool // between the lookup and the add
	proxy := toolProxy(t, url, func(args []string) harness.Reply {
		if removed.CompareAndSwap(false, args[0] == "BF.INSERT"); removed.Load() {
			return "-WRONGPASS no such user\r\n"
		}
		return ""
	})
	tool(t, "dedupe", "--url", proxy, "f").given("a\n").prints("", 1, "stopped at line 1", "WRONGPASS")
	tool(t, "dedupe", "--url", url, "f").given("a\n").prints("a\n", 0)
}

func TestDedupeIsExactThroughALostReplyHalfway(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	all, distinct := dedupeInput(200_000)
	proxy, _ := dedupeProxy(t, url, 2, dedupeFault{true, toolHangUp}, dedupeFault{}, dedupeFault{true, toolHangUp})
	tool(t, "dedupe", "--url", proxy, "f").given(asLines(all)).prints(asLines(distinct), 0, "was not acknowledged")
}

func TestDedupePrintsAllThatAFullFilterTook(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.RESERVE", "f", "1e-12", "2", "NONSCALING")
	// Only the first reading of line 3 fits, and that is enough to hide it from another run.
	tool(t, "dedupe", "--url", url, "f").given("a\na\nb \nc\n").prints("a\nb \n", 1, "stopped at line 3", "filter is full")
}

func TestDedupeLosesNoLineToAFullDisk(t *testing.T) {
	t.Parallel()
	root := harness.SmallDisk(t, 8)
	server := startOnDisk(t, root)
	c, url := server.Connect(), server.URL()
	c.Must("BF.RESERVE", "f", "1e-9", "100000")
	all, distinct := dedupeInput(150_000)
	list := toolFile(t, "list", []byte(asLines(all)))
	free := harness.FillDisk(t, root)
	first := tool(t, "dedupe", "--url", url, "f", list).printed(1, "MISCONF")
	free()
	harness.Eventually(t, func() error {
		_, err := c.Call("BF.ADD", "other", "a")
		return err
	})
	if got := first + tool(t, "dedupe", "--url", url, "f", list).printed(0); got != asLines(distinct) {
		t.Errorf("the two runs printed %d lines, want %d", strings.Count(got, "\n"), len(distinct))
	}
}

func TestDedupeAnswersASlowPipeThroughARestart(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	run := tool(t, "dedupe", "--url", server.URL(), "f")
	ask, input := run.converse()
	ask("a\n", "a\n")
	server.Crash()
	ask("a\nb\n", "b\n")
	input.Close()
	run.succeeds()
}

func TestDedupePrintsWhatItAddedBeforeAnInterrupt(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	process := make(chan *os.Process, 1)
	proxy := toolProxy(t, url, func(args []string) harness.Reply {
		if args[0] == "BF.INSERT" {
			if err := (<-process).Signal(os.Interrupt); err != nil {
				t.Error(err)
			}
		}
		return ""
	})
	run := tool(t, "dedupe", "--url", proxy, "f")
	ask, _ := run.converse()
	process <- run.Process
	ask("a\n", "a\n")
	run.fails("interrupted")
}

func TestDedupeNamesTheLinesThatAClosedOutputLost(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	reader.Close()
	run := tool(t, "dedupe", "--url", url, "f").given("a\nb\n")
	run.Stdout = writer
	run.exits(1, "lines 1 to 2 went to the filter", "writing the output")
}
