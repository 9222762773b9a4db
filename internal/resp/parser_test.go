package resp

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/redcon"
	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

var small = Limits{Words: 8, Bulk: 120, Inline: 64, Request: 300}

// parse feeds input to a parser in pieces of a size, as a connection does.
func parse(input string, piece int, limits Limits) (requests [][]string, err error) {
	var parser Parser
	var pending []byte
	for arrived := range slices.Chunk([]byte(input), piece) {
		var batch Batch
		var used int
		pending = append(pending, arrived...)
		used, err = parser.Parse(&batch, pending, &limits, math.MaxInt)
		for i := range batch.Len() {
			var request []string
			for _, word := range batch.At(i) {
				request = append(request, string(word))
			}
			if i > 0 && batch.Repeats(i-1, 1) == 1 {
				before := requests[len(requests)-1]
				if len(request) < 3 || !slices.Equal(before[:len(before)-1], request[:len(request)-1]) {
					panic(fmt.Sprintf("%q does not repeat %q", request, before))
				}
			}
			requests = append(requests, request)
		}
		if pending = pending[used:]; err != nil {
			break
		}
	}
	return requests, err
}

func encode(words ...string) string { return string(harness.AppendCommand(nil, words...)) }

var accepted = map[string][][]string{
	"*2\r\n$4\r\nECHO\r\n$0\r\n\r\n":        {{"ECHO", ""}},
	"*1\r\n$4\r\n\r\n\r\n\r\nPING\n":        {{"\r\n\r\n"}, {"PING"}},
	"*0\r\n*-1\r\n\r\n\n  \r\nPING\r\n":     {{"PING"}},
	"a\tb  c \r\n":                          {{"a", "b", "c"}},
	`a "\x41\x4" 'it\'s\n' x"y z"` + "\n":   {{"a", "Ax4", `it's\n`, "xy z"}},
	`"" "\n\r\t\b\a\"\\"` + "\n":            {{"", "\n\r\t\b\a\"\\"}},
	"$4 PING\r\n":                           {{"$4", "PING"}},
	"BF.ADD protocols HTTP/1.1\r\n":         {{"BF.ADD", "protocols", "HTTP/1.1"}},
	encode("a", strings.Repeat("b", 120)):   {{"a", strings.Repeat("b", 120)}},
	"*2\r\n$4\r\nECHO\r\n$100\r\nnot whole": nil,
}

var refused = map[string]string{
	"*1\r\n$9223372036854775807\r\n":   "invalid bulk length",
	"*1\r\n$9223372036854775806\r\nab": "invalid bulk length",
	"*1\r\n$18446744073709551617\r\na": "invalid bulk length",
	"*1\r\n$-2\r\n":                    "invalid bulk length",
	"*1\r\n$-1\r\n":                    "invalid bulk length",
	"*1\r\n$+1\r\na\r\n":               "invalid bulk length",
	"*1\r\n$01\r\na\r\n":               "invalid bulk length",
	"*1\r\n$-0\r\n\r\n":                "invalid bulk length",
	"*1\r\n$\r\n\r\n":                  "invalid bulk length",
	"*1\r\n$1\na\r\n":                  "invalid bulk length",
	"*1\r\n$121\r\n":                   "invalid bulk length (the limit is 120)",
	"*1\r\n:1\r\n":                     "expected '$', got ':'",
	"*1\r\n$1\r\nabc":                  "expected CRLF",
	"*2000000000\r\n":                  "invalid multibulk length (the limit is 8)",
	"*01\r\n$1\r\na\r\n":               "invalid multibulk length",
	"*x\r\n":                           "invalid multibulk length",
	"*\n":                              "invalid multibulk length",
	"*" + strings.Repeat("1", 40):      "invalid multibulk length",

	encode(strings.Split("123456789", "")...):                       "invalid multibulk length",
	encode(strings.Repeat("a", 121)):                                "invalid bulk length",
	encode(slices.Repeat([]string{strings.Repeat("a", 100)}, 3)...): "too big request",

	strings.Repeat("a", 64):       "too big inline request",
	"1 2 3 4 5 6 7 8 9\n":         "too big inline request",
	"a \"b\n":                     "unbalanced quotes",
	"a 'b'c\n":                    "unbalanced quotes",
	"a \"b\\\"\n":                 "unbalanced quotes",
	"a b\x00c\n":                  "zero byte",
	"POST / HTTP/1.1\r\n":         "not HTTP",
	"GET /x HTTP/1.0\r\n":         "not HTTP",
	"host: localhost\r\nPING\r\n": "not HTTP",
}

func TestRequestsMeanWhatTheyMeanToRedis(t *testing.T) {
	for input, want := range accepted {
		for _, piece := range []int{1, 3, len(input)} {
			if got, err := parse(input, piece, small); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q in pieces of %d: got %q, %v; want %q", input, piece, got, err, want)
			}
		}
	}
}

func TestBadRequestsAreRefusedAfterThoseBeforeThem(t *testing.T) {
	for input, want := range refused {
		input = encode("PING") + input
		for _, piece := range []int{1, 3, len(input)} {
			got, err := parse(input, piece, small)
			if _, isReply := errors.AsType[Error](err); !isReply || !strings.Contains(err.Error(), want) || len(got) != 1 {
				t.Errorf("%q in pieces of %d: got %q, %v; want PING and %q", input, piece, got, err, want)
			}
		}
	}
}

func TestAnyRequestsSurviveAnySplitting(t *testing.T) {
	word := rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 1100), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(rapid.SliceOfN(word, 1, 12), 1, 8).Draw(t, "requests")
		var input strings.Builder
		for _, request := range want {
			input.WriteString(encode(request...))
		}
		got, err := parse(input.String(), rapid.IntRange(1, input.Len()).Draw(t, "piece"), Limits{12, 1100, 1, 1 << 20})
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

// Whole input takes the ways for tiny words and repeated requests, and input that comes byte by byte does not.
func TestADamagedPipelineMeansTheSameHoweverItArrives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var input []byte
		for range rapid.IntRange(2, 20).Draw(t, "requests") {
			key := rapid.SampledFrom([]string{"f", "f", "f", "g", ""}).Draw(t, "key")
			input = append(input, encode("BF.ADD", key, rapid.StringOfN(rapid.RuneFrom([]rune("$*1\r\n")), 0, 110, -1).Draw(t, "item"))...)
		}
		for range rapid.IntRange(0, 2).Draw(t, "damaged bytes") {
			input[rapid.IntRange(0, len(input)-1).Draw(t, "place")] = rapid.SampledFrom([]byte("$*019:\r\n\x00")).Draw(t, "byte")
		}
		checkSplitting(t, string(input))
	})
}

func checkSplitting(t rapid.TB, input string) {
	slow, slowErr := parse(input, 1, small)
	fast, fastErr := parse(input, len(input)+1, small)
	if !reflect.DeepEqual(slow, fast) || !errors.Is(slowErr, fastErr) {
		t.Fatalf("byte by byte %q, %v; at once %q, %v", slow, slowErr, fast, fastErr)
	}
}

func TestRequestsThatDifferInTheirLastWordAreRepeats(t *testing.T) {
	input := encode("BF.ADD", "f", "a") + encode("BF.ADD", "f", "a longer item") + encode("BF.ADD", "f", "") + encode("BF.ADD", "g", "a") + encode("PING")
	var batch Batch
	if _, err := new(Parser).Parse(&batch, []byte(input), &small, math.MaxInt); err != nil {
		t.Fatal(err)
	}
	if got := []int{batch.Repeats(0, 9), batch.Repeats(0, 1), batch.Repeats(2, 9), batch.Repeats(4, 9)}; !slices.Equal(got, []int{2, 1, 0, 0}) {
		t.Errorf("got %v", got)
	}
}

func TestWordsOfEveryLengthParse(t *testing.T) {
	for _, size := range []int{0, 9, 10, 99, 100, 999, 1000, maxShort, maxShort + 1, 100_000} {
		want := []string{"a", strings.Repeat("1", size), "b"}
		input := encode(want...)
		for _, piece := range []int{7, len(input)} {
			if got, err := parse(input, piece, Limits{3, 1 << 20, 1, 1 << 20}); err != nil || !reflect.DeepEqual(got, [][]string{want}) {
				t.Errorf("a word of %d bytes in pieces of %d: %v", size, piece, err)
			}
		}
		if _, scanned := scanShort([]byte(input[len("*3\r\n"):]), 3, maxShort, nil); (scanned == 3) != (size <= maxShort) {
			t.Errorf("with a word of %d bytes, the fast path took %d", size, scanned)
		}
	}
}

// Damage to what has been checked goes unseen until the request is whole, which shows that it is not read again.
func TestARequestInPiecesIsNotReadAgainFromItsStart(t *testing.T) {
	var parser Parser
	var batch Batch
	whole := encode("a", "b", "c", "d")
	input := []byte(whole)
	for end := len(whole) / 2; end < len(whole); end++ {
		if used, err := parser.Parse(&batch, input[:end], &small, 1); used != 0 || err != nil {
			t.Fatalf("after %d bytes: %d, %v", end, used, err)
		}
		copy(input[1:], "damage")
	}
	if used, err := parser.Parse(&batch, []byte(whole), &small, 1); used != len(whole) || err != nil {
		t.Fatalf("got %d, %v", used, err)
	}
}

// RESET takes a connection back to the limits that hold before AUTH.
func TestLimitsMayShrinkInTheMiddleOfARequest(t *testing.T) {
	for _, input := range []string{strings.Repeat("a", 100), "*3\r\n$400\r\n" + strings.Repeat("a", 400) + "\r\n$1\r\n"} {
		var parser Parser
		if _, err := parser.Parse(new(Batch), []byte(input), &Limits{1000, 1000, 1000, 1000}, 1); err != nil {
			t.Fatal(err)
		}
		if _, err := parser.Parse(new(Batch), []byte(input), &small, 1); err == nil {
			t.Errorf("%.20q was let past the new limits", input)
		}
	}
}

func TestInlineWordsAreThoseOfARealRedis(t *testing.T) {
	redis := harness.StartRedis(t)
	text := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "4", "1", "x", "n", " ", " ", "\t", "\r", "\v", "\f", `"`, `'`, `\`, "\xff", "\xa0"}), 0, 12)
	rapid.Check(t, func(t *rapid.T) {
		line := "RPUSH list first " + strings.Join(text.Draw(t, "text"), "") + "\r\n"
		client, err := redis.Dial()
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		if _, err := fmt.Fprint(client, "DEL list\r\n"+line+"LRANGE list 1 -1\r\n"); err != nil {
			t.Fatal(err)
		}
		var last harness.Reply
		for i := 0; i < 3 && last.Err() == nil; i++ {
			if last, err = client.Receive(); err != nil {
				t.Fatal(err)
			}
		}
		var want []string
		for _, word := range last.Elements() {
			want = append(want, word.Text())
		}
		got, err := parse(line, len(line), Limits{100, 100, 100, 100})
		if (err == nil) != (last.Err() == nil) || err == nil && !slices.Equal(got[0][3:], want) {
			t.Fatalf("%q: got %q, %v; Redis has %q", line, got, err, last)
		}
	})
}

// Splitting must not matter, and scanShort must take only what checkBulk and redcon read the same way.
func FuzzBothPathsAgree(f *testing.F) {
	for input := range accepted {
		f.Add(input)
	}
	for input := range refused {
		f.Add(input)
	}
	f.Add(strings.Repeat(encode("BF.ADD", "f", "an item of some length"), 3))
	f.Fuzz(func(t *testing.T, input string) {
		checkSplitting(t, input)

		_, bulk, _ := bytes.Cut([]byte(input), []byte("\n"))
		word := make([][]byte, 1)
		if size, scanned := scanShort(bulk, 1, small.Bulk, word); scanned == 1 {
			checked, err := checkBulk(bulk, small.Request, &small)
			if _, reference := redcon.ReadNextRESP(bulk); checked != size || !bytes.Equal(reference.Data, word[0]) {
				t.Fatalf("scanned %q in %d bytes; checked %d, %v; redcon has %q", word[0], size, checked, err, reference.Data)
			}
		}
	})
}

func BenchmarkParse(b *testing.B) {
	limits := Limits{1 << 22, 1 << 27, 1 << 16, 1 << 29}
	for _, shape := range []struct{ requests, items, piece int }{{64, 1, 1 << 30}, {1, 1000, 1 << 30}, {1, 100_000, 1460}, {1, 1_000_000, 1460}} {
		// The inputs are too many for the processor to learn their items' lengths.
		inputs := make([][]byte, max(1<<16/(shape.requests*shape.items), 1))
		for i := range len(inputs) * shape.requests {
			words := []string{"BF.MEXISTS", "key"}
			for range shape.items {
				words = append(words, strings.Repeat("-", 7+rand.IntN(20)))
			}
			inputs[i/shape.requests] = append(inputs[i/shape.requests], encode(words...)...)
		}
		b.Run(fmt.Sprintf("%dx%d", shape.requests, shape.items), func(b *testing.B) {
			var parser Parser
			var batch Batch
			for i := 0; b.Loop(); i++ {
				input := inputs[i%len(inputs)]
				batch.Reset()
				for end := shape.piece; batch.Len() == 0; end += shape.piece {
					if _, err := parser.Parse(&batch, input[:min(end, len(input))], &limits, math.MaxInt); err != nil {
						b.Fatal(err)
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*shape.requests*shape.items), "ns/item")
		})
	}
}
