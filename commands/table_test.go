package commands

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/inprocess"
)

func TestTheReferenceListsExactlyTheTable(t *testing.T) {
	page, err := os.ReadFile("../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	_, reference, _ := strings.Cut(string(page), "\n## Reference\n")
	documented := regexp.MustCompile("(?m)^\\| `.*$").FindAllString(reference, -1)
	for _, c := range Table.All {
		if strings.HasSuffix(c.Name, "|help") || c.Run == nil && c.RunMany == nil {
			continue
		}
		row := fmt.Sprintf("| `%s` | %s |", strings.ReplaceAll(c.Usage(), "|", `\|`), c.Summary)
		if i := slices.Index(documented, row); i < 0 {
			t.Errorf("docs/commands.md lacks\n%s", row)
		} else {
			documented = slices.Delete(documented, i, i+1)
		}
	}
	for _, row := range documented {
		t.Errorf("docs/commands.md has a row that the table lacks:\n%s", row)
	}
}

func fewestWords(arguments []argument) (n int) {
	for _, a := range arguments {
		switch {
		case a.optional:
		case a.kind == "block":
			n += fewestWords(a.parts)
		case a.token != "" && a.kind != "pure-token":
			n += 2
		default:
			n++
		}
	}
	return n
}

func TestEveryRowAgreesWithItsSyntax(t *testing.T) {
	if len(Table.All) > session.MaxCommands {
		t.Fatalf("%d commands do not fit the counters", len(Table.All))
	}
	for _, c := range Table.All {
		if c.Subcommands != nil || c.Name == "client|kill" { // whose options cannot all be left out
			continue
		}
		arguments := parseSyntax(c.Syntax)
		words := len(strings.Fields(c.Title()))
		if fewest := words + fewestWords(arguments); fewest != max(c.Arity, -c.Arity) {
			t.Errorf("%s has arity %d, but its syntax needs %d words", c.Name, c.Arity, fewest)
		}
		if startsWithKey := len(arguments) > 0 && arguments[0].kind == "key"; startsWithKey != (c.Keys.First == words) {
			t.Errorf("%s has keys at %v", c.Name, c.Keys)
		}
	}
}

func TestSyntaxBecomesArguments(t *testing.T) {
	got := parseSyntax("key [COUNT count] [A|B] ITEMS item [item ...] name value [name value ...]")
	want := []argument{
		{name: "key", kind: "key"},
		{name: "count", kind: "integer", token: "COUNT", optional: true},
		{name: "choice", kind: "oneof", optional: true, parts: []argument{fixedWord("A"), fixedWord("B")}},
		{name: "item", kind: "string", token: "ITEMS", multiple: true},
		{name: "name", kind: "block", multiple: true, parts: []argument{value("name"), value("value")}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

// recording is a connection that reads what a session wrote.
type recording struct {
	net.Conn
	replies io.Reader
}

func (r recording) Read(p []byte) (int, error)    { return r.replies.Read(p) }
func (recording) SetDeadline(time.Time) error     { return nil }
func (recording) SetReadDeadline(time.Time) error { return nil }

// checkReplies fails unless every request in input gets exactly one well-formed reply.
func checkReplies(t interface {
	inprocess.Cleaner
	Fatalf(string, ...any)
}, input string) {
	s, batch := inprocess.Connect(inprocess.NewEngine(t, Table, nil)), inprocess.Batch(input)
	defer s.Close()
	for next := 0; next < batch.Len() && !s.Quitting(); {
		out, done := s.Execute(nil, batch.Slice(next, batch.Len()))
		replies, read := harness.NewClient(recording{replies: bytes.NewReader(out)}), 0
		next += done
		if s.Quitting() && resp.Is(batch.At(next - 1)[0], "shutdown") {
			done--
		}
		for range done {
			reply, err := replies.Receive()
			if err != nil {
				t.Fatalf("%q is not %d replies: %v", out, done, err)
			}
			read += len(reply)
		}
		if read != len(out) {
			t.Fatalf("%q is more than %d replies", out, done)
		}
	}
}

func TestEveryRequestGetsExactlyOneReply(t *testing.T) {
	odd := strings.Fields(`f g f g 0 1 -1 2 3 100 0.01 1e-9 9223372036854775807 "" * "a\r\nb" default bf-error-rate maxmemory bf.add`)
	request := rapid.Custom(func(t *rapid.T) string {
		c := Table.All[rapid.Uint().Draw(t, "command")*2654435761%uint(len(Table.All))] // rapid favours the first
		words := append(regexp.MustCompile(`[A-Z-]{2,}`).FindAllString(c.Syntax, -1), odd...)
		fewest := max(c.Arity, -c.Arity) - len(strings.Fields(c.Title()))
		return c.Title() + " " + strings.Join(rapid.SliceOfN(rapid.SampledFrom(words), fewest, fewest+4).Draw(t, "words"), " ") + "\n"
	})
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.SampledFrom([]string{"", "HELLO 3\n", "MULTI\n"}).Draw(t, "start")
		checkReplies(t, "BF.ADD f a\n"+start+strings.Join(rapid.SliceOfN(request, 50, 100).Draw(t, "requests"), "")+"EXEC\nCOMMAND\nCOMMAND DOCS\n")
	})
}

func FuzzRequests(f *testing.F) {
	scripts, _ := filepath.Glob("testdata/*/*.txt")
	for _, path := range scripts {
		script, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		for part := range strings.SplitSeq(string(script), "\n\n") {
			f.Add(regexp.MustCompile(`(?m)^\w: |^#.*| ?=> .*`).ReplaceAllString(part, "") + "\n")
		}
	}
	f.Add(string(harness.AppendCommand(nil, "BF.LOADCHUNK", "f", "1", strings.Repeat("\x01", 73))))
	f.Fuzz(func(t *testing.T, input string) { checkReplies(t, input) })
}
