package script

import (
	"encoding/json"
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// wantNoPanic fails if Go's panic was caught on the way to a reply.
func wantNoPanic(t *testing.T, reply harness.Reply) {
	if text := reply.Text(); reply.Err() != nil && (strings.Contains(text, "interpreter failed") || strings.Contains(text, "compiler failed")) {
		t.Fatal(text)
	}
}

func newFuzzRunner() *testRunner {
	b := &testRunner{limits: briefLimits(4 << 20)}
	b.call = func([]string, bool) string { return "*2\r\n:1\r\n$1\r\na\r\n" }
	return b
}

func FuzzScript(f *testing.F) {
	for _, source := range corpus(f) {
		f.Add(source)
	}
	b := newFuzzRunner()
	f.Fuzz(func(t *testing.T, source string) {
		wantNoPanic(t, b.eval(source, "3", "010", "héllo"))
		b.logged = nil
	})
}

func FuzzPatternAndFormat(f *testing.F) {
	f.Add("f(a) = 12", "^(%a)%b()%s*.-()[%d-]+%f[%z]%1?$", "%2%%")
	f.Add("-1.5", "[^]a-z]", "%-+#010.3g %q")
	b := newFuzzRunner()
	f.Fuzz(func(t *testing.T, text, pattern, format string) {
		wantNoPanic(t, b.eval(`local s, p, f = unpack(ARGV)
			pcall(s.find, s, p, -3) pcall(s.gsub, s, p, f) pcall(s.format, f, s, s) pcall(tonumber, s, #p)
			for _ in s:gmatch(p) do end`, text, pattern, format))
	})
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"a": [1, -2.5e3, true, null], "b": "\u00e9\ud83d\ude00\n"}`)
	f.Add(`"\u00e9\ud83d\ude00\n"`)
	b := newTestRunner()
	f.Fuzz(func(t *testing.T, text string) {
		reply := b.eval(`return cjson.encode(cjson.decode(ARGV[1]))`, text)
		wantNoPanic(t, reply)
		var want, got any
		if !utf8.ValidString(text) || json.Unmarshal([]byte(text), &want) != nil || strings.Contains(strings.ToLower(text), `\ud`) || len(text) > maxJSONDepth {
			return // cjson refuses half a surrogate pair, and deep nesting
		}
		if reply.Err() != nil || json.Unmarshal([]byte(reply.Text()), &got) != nil {
			t.Fatalf("got %q", reply)
		}
		if !strings.ContainsAny(text, "[0123456789") && !reflect.DeepEqual(got, want) { // it turns [] into {}, and rounds
			t.Fatalf("got %q", reply)
		}
	})
}

func FuzzArgumentReadsBack(f *testing.F) {
	for _, x := range []float64{0.1, 1e23, 5e-324, math.MaxFloat64, -1 << 63} {
		f.Add(math.Float64bits(x))
	}
	f.Fuzz(func(t *testing.T, bits uint64) {
		x := math.Float64frombits(bits)
		text := string(appendArgument(nil, x))
		if back, err := strconv.ParseFloat(text, 64); isFinite(x) && (err != nil || back != x) {
			t.Fatalf("%v became %s", x, text)
		}
	})
}
