package harness

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// exchange is a line of replies.jsonl: the start of a case, or a command and its replies.
type exchange struct {
	Case  string
	Send  []string
	Resp2 string
	Resp3 string // empty if the same as Resp2
}

// Replay sends the commands of conformance/testdata/replies.jsonl to addr, in
// both protocols, and compares the replies with RedisBloom's byte for byte.
// It empties the server before each case. The commands in except, such as
// "CLUSTER", are left out.
func Replay(t *testing.T, addr string, except ...string) {
	var names []string
	cases := map[string][]exchange{}
	for _, line := range ReadLines[exchange](t, "conformance/testdata/replies.jsonl") {
		if line.Case != "" {
			names = append(names, line.Case)
		} else if !slices.Contains(except, line.Send[0]) {
			name := names[len(names)-1]
			cases[name] = append(cases[name], line)
		}
	}
	for _, protocol := range []string{"2", "3"} {
		for _, name := range names {
			t.Run("RESP"+protocol+"/"+name, func(t *testing.T) { replayCase(t, addr, protocol, cases[name]) })
		}
	}
}

func replayCase(t *testing.T, addr, protocol string, exchanges []exchange) {
	Connect(t, addr).Must("FLUSHALL")
	session := Connect(t, addr)
	if protocol == "3" {
		session.Must("HELLO", "3")
	}
	for _, exchange := range exchanges {
		want := exchange.Resp2
		if protocol == "3" && exchange.Resp3 != "" {
			want = exchange.Resp3
		}
		got, err := session.Do(exchange.Send...)
		if err != nil {
			t.Fatalf("%q: %v", exchange.Send, err)
		}
		pattern := strings.ReplaceAll(regexp.QuoteMeta(want), "<any>", `\d+`)
		if exchange.Send[0] == "TTL" {
			// A loaded machine may let seconds pass after EXPIRE 1000.
			pattern = strings.Replace(pattern, ":1000", `:(1000|99\d)`, 1)
		}
		if !regexp.MustCompile(`\A` + pattern + `\z`).MatchString(string(got)) {
			t.Errorf("%q:\n got %q\nwant %q", exchange.Send, got, want)
		}
	}
}

// ReadLines decodes a file of JSON lines, named from the root of the checkout.
func ReadLines[Line any](t testing.TB, name string) []Line {
	t.Helper()
	root, err := Root()
	check(t, err)
	file, err := os.Open(filepath.Join(root, name))
	check(t, err)
	defer file.Close()
	var lines []Line
	for decoder := json.NewDecoder(file); decoder.More(); {
		var line Line
		check(t, decoder.Decode(&line))
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		t.Fatalf("%s is empty", name)
	}
	return lines
}
