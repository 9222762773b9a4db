package conformance

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func loadText(items []string) io.Reader { return strings.NewReader(strings.Join(items, "\n")) }

func TestLoadTakesUntidyTextLikeACleanFile(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	items := append(harness.Items("é世 ", 300), strings.Repeat("long", 800_000), "last")
	windows := strings.Join(items, "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	for key, text := range map[string]string{
		"clean": strings.Join(items, "\n") + "\n", "windows": "\uFEFF" + windows + "\r\n", "utf16": utf16,
		"blank lines": "\n\r\n" + strings.Join(items, "\n\n"), "key\xff": windows,
	} {
		tool(t, "load", "--url", url, "--error-rate=1e-9", key, toolFile(t, "items", []byte(text))).succeeds("loaded 302 items (302 new)")
		c.Holds(key, items)
	}
}

func TestLoadSizesANewFilterFromItsInput(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	items := harness.Items("item", 70_000)
	path := toolFile(t, "items", []byte(strings.Join(items, "\n\n")))
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	tool(t, "load", "--url", url, "named", path).succeeds("loaded 70,000 items")
	tool(t, "load", "--url", url, "redirected").reading(file).succeeds()
	tool(t, "load", "--url", url, "piped").reading(loadText(items)).succeeds()
	tool(t, "load", "--url", url, "--capacity=80000", "told", path).succeeds()
	for key, capacity := range map[string]int64{"named": 70_000, "redirected": 70_000, "piped": 100_000, "told": 80_000} {
		if got := c.Must("BF.INFO", key).Fields()["Capacity"].Int(); got != capacity {
			t.Errorf("%s has capacity %d, want %d", key, got, capacity)
		}
		c.Holds(key, items)
	}

	c.Must("CONFIG", "SET", "bf-error-rate", "0.002")
	tool(t, "load", "--url", url, "empty").succeeds("loaded 0 items")
	c.Want(":0\r\n", "EXISTS", "empty")
	tool(t, "load", "--url", url, "--capacity=5", "empty").succeeds("error rate 0.002", "loaded 0 items")
	c.Want(":1\r\n", "EXISTS", "empty")
}

func TestLoadGivesTheServersErrorRateToAUserWhoMayNotAskForIt(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t, "--bf-error-rate=0.000001")
	for user, keys := range map[string]string{"both": "~*", "producer": "%W~*"} {
		c.Must("ACL", "SETUSER", user, "on", ">pw", keys, "+@bloom")
		load := func(args ...string) *toolRun {
			return tool(t, append([]string{"load", "--url", strings.Replace(url, "//", "//"+user+":pw@", 1), user}, args...)...)
		}
		load("--capacity=500").fails("needs --error-rate")
		load("--capacity=500").given("a\nb\na\n").succeeds("created the filter with capacity 500", "loaded 3 items (2 new)")
		rate, _ := strconv.ParseFloat(c.Must("BF.INFO", user, "ERROR").Text(), 64)
		if capacity := c.Must("BF.INFO", user).Fields()["Capacity"].Int(); rate != 0.000001 || capacity != 500 {
			t.Errorf("%s made a filter with error rate %g and capacity %d", user, rate, capacity)
		}
		if output := load().given("a\nc\n").succeeds("loaded 2 items (1 new)"); strings.Contains(output, "created") {
			t.Error(output)
		}
		c.Holds(user, []string{"a", "b", "c"})
	}
}

func TestLoadRefusesAFilterThatCannotDeliverTheErrorRate(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.RESERVE", "f", "0.001", "500")
	load := func(flag string) *toolRun {
		return tool(t, "load", "--url", url, flag, "f").reading(strings.NewReader("a\nb\na\n"))
	}
	load("--error-rate=0.0001").fails("exists with error rate 0.001")
	load("--error-rate=0").fails("between 0 and 1")
	load("--capacity=0").fails("capacity must be")
	c.Want(":0\r\n", "BF.CARD", "f")
	load("--error-rate=0.01").succeeds("keeps its capacity of 500 and error rate of 0.001", "loaded 3 items (2 new)")
	load("--capacity=9000").succeeds("keeps its capacity of 500", "loaded 3 items (0 new)")
}

func TestLoadNamesTheLineAtWhichAFilterIsFull(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.RESERVE", "f", "1e-12", "50000", "NONSCALING")
	items := harness.Items("item", 120_000)
	tool(t, "load", "--url", url, "f").reading(io.MultiReader(strings.NewReader("\n\n"), loadText(items))).
		fails("stopped at line 50003", "non scaling filter is full", "loaded 50,000 items")
	c.Holds("f", items[:50_000])
}

func TestLoadReportsEveryKindOfFailedReply(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	for reply, want := range map[harness.Reply]string{
		"-MISCONF no space\r\n":         "line 1, with all lines before it loaded: MISCONF",
		"*3\r\n:1\r\n-OOM no\r\n:1\r\n": "line 2, with all lines before it loaded: OOM",
		"*2\r\n:1\r\n:1\r\n":            "line 3, with all lines before it loaded: the server's reply is too short",
		toolHangUp:                      "stopped at line 1",
		"*3\r\n:1\r\n$-1\r\n:1\r\n":     "stopped at line 2",
	} {
		proxy := toolProxy(t, url, func(args []string) harness.Reply {
			if args[0] == "BF.INSERT" {
				return reply
			}
			return ""
		})
		tool(t, "load", "--url", proxy, "f").reading(strings.NewReader("a\nb\nc\n")).fails(want)
	}
}

// loadStream starts a load, and returns once the first line of its open input is in the filter.
func loadStream(t *testing.T) (*toolRun, io.WriteCloser, *harness.Session) {
	t.Helper()
	url, c := toolServer(t)
	run := tool(t, "load", "--url", url, "f")
	input, err := run.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	run.start()
	fmt.Fprintln(input, "first")
	harness.Eventually(t, func() error {
		if !c.Must("BF.EXISTS", "f", "first").True() {
			return io.ErrNoProgress
		}
		return nil
	})
	return run, input, c
}

func TestLoadDoesNotRecreateAFilterThatIsDeletedHalfway(t *testing.T) {
	t.Parallel()
	run, input, c := loadStream(t)
	c.Must("DEL", "f")
	fmt.Fprintln(input, "second")
	run.fails("deleted during the load")
	c.Want(":0\r\n", "EXISTS", "f")
}

func TestLoadStopsOnASignalWhileItsInputIsOpen(t *testing.T) {
	t.Parallel()
	run, _, _ := loadStream(t)
	if err := run.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	run.fails("interrupted")
}

func TestLoadDeniesNoReadingOfAnOrdinaryFile(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	for i, test := range []struct{ name, text, flags, first string }{
		{"a.csv", "\"ada\"\r\n\"张三\"\r\n", "", "ada"},
		{"a.csv", "Users, March\n\nada;\n张三;\n", "", "Users, March"},
		{"a.txt", "ada \n张三\u3000\n", "", "ada "},
		{"a.txt", "ada\x00张三\x00", "--null", "ada"},
		{"a.txt", "ada\n\xd5\xc5\xc8\xfd\n", "--encoding=gbk", "ada"},
		{"a.txt", "id\tname\n1\tada\n2\t张三\n", "--column=name", "ada"},
		{"a.txt", "ada:3\n张三:1\n", "--separator=: --column=1", "ada"},
	} {
		key := fmt.Sprint(i)
		tool(t, append([]string{"load", "--url", url, key, toolFile(t, test.name, []byte(test.text))}, strings.Fields(test.flags)...)...).
			succeeds(fmt.Sprintf("starting with %q", test.first))
		c.Holds(key, []string{"ada", "张三"})
	}

	for flag, want := range map[string]harness.Reply{"--trim": "*2\r\n:0\r\n:1\r\n", "--exact": "*2\r\n:1\r\n:0\r\n", "--encoding=utf-8": "*2\r\n:1\r\n:1\r\n"} {
		tool(t, "load", "--url", url, "--error-rate=1e-9", flag, flag[2:]).reading(strings.NewReader("ada \n")).succeeds("loaded 1 item (1 new)")
		c.Want(want, "BF.MEXISTS", flag[2:], "ada ", "ada")
	}
	odd := []string{"a,b", "caf\xe9", "a\rb\x00", `"c"`, "\x1b[2J"}
	tool(t, "load", "--url", url, "--exact", "odd", toolFile(t, "a.csv", []byte(strings.Join(odd, "\n")))).succeeds()
	c.Holds("odd", odd)
}

func TestLoadAddsNothingFromAFileThatItWouldMisread(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.RESERVE", "old", "0.01", "100")
	long := strings.Join(harness.Items("item", 300_000), "\n") + "\n"
	packed := gzipped(t, long)
	for _, test := range []struct{ name, text, want string }{
		{"a.txt", "ada,x\n", "--column"},
		{"a.json", `["ada"]`, "JSON"},
		{"a.txt", "a\x00b\x00", "--null"},
		{"a.rdb", "REDIS0011\xfa", "bloomd copy"},
		{"a.txt", "\xfd7zXZ\x00", "xz"},
		{"a.txt", long + "\xd5\xc5\n", "line 300001"},
		{"a.csv", long + "ada,x\n", "line 300001"},
		{"a.gz", string(packed[:len(packed)-1]), "decompressing gzip"},
	} {
		path := toolFile(t, test.name, []byte(test.text))
		tool(t, "load", "--url", url, "--capacity=5", "new", path).fails(test.want)
		tool(t, "load", "--url", url, "old", path).fails(test.want)
		tool(t, "dedupe", "--url", url, "old", path).fails(test.want)
	}
	tool(t, "load", "--url", url, "new", "missing.txt").fails("missing.txt")
	tool(t, "load", "--url", url, "new", t.TempDir()).fails("reading the input")
	tool(t, "load", "--url", url, "new", "--column=").fails("cannot be empty")
	c.Want(":0\r\n", "EXISTS", "new")
	c.Want(":0\r\n", "BF.CARD", "old")
}

func gzipped[Text string | []byte](t *testing.T, text Text) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	if _, err := writer.Write([]byte(text)); err != nil || writer.Close() != nil {
		t.Fatal("could not compress")
	}
	return packed.Bytes()
}

func TestLoadCountsTheItemsOfACompressedTable(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	items := harness.Items("item", 3000)
	tool(t, "load", "--url", url, "f", toolFile(t, "a.csv.gz", gzipped(t, strings.Join(items, ";\n")))).succeeds("capacity 3000", "loaded 3,000 items")
	c.Holds("f", items)
}
