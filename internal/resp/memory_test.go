package resp

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/redcon"
	"pgregory.net/rapid"
)

var roomy = Limits{Words: 1 << 20, Bulk: 1 << 20, Inline: 1 << 20, Request: 1 << 24}

func encodeWords(words []string) []byte {
	request := redcon.AppendArray(nil, len(words))
	for _, word := range words {
		request = redcon.AppendBulkString(request, word)
	}
	return request
}

func TestABatchGrowsOnlyAsAffordedAndARefusalLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requests := rapid.SliceOf(rapid.SliceOfN(rapid.StringMatching("[a-c]{1,3}"), 1, 40)).Draw(t, "requests")
		var input []byte
		for _, words := range requests {
			if rapid.Bool().Draw(t, "inline") {
				input = append(input, `"`+strings.Join(words, `" "`)+"\"\n"...)
			} else {
				input = append(input, encodeWords(words)...)
			}
		}
		var batch Batch
		afforded := 0
		parser := Parser{Afford: func(bytes int) bool {
			granted := rapid.Bool().Draw(t, "granted")
			if granted {
				afforded += bytes
			}
			return granted
		}}
		for refusals := 0; len(input) > 0; refusals++ {
			if refusals == 20 {
				parser.Afford, afforded = nil, math.MaxInt
			}
			used, err := parser.Parse(&batch, input, &roomy, math.MaxInt)
			if input = input[used:]; err != nil || batch.Footprint() > afforded {
				t.Fatalf("the batch takes %d bytes of %d: %v", batch.Footprint(), afforded, err)
			}
		}
		for i, words := range requests {
			if batch.Len() != len(requests) || !slices.EqualFunc(batch.At(i), words, func(got []byte, want string) bool { return string(got) == want }) {
				t.Fatalf("request %d of %d is not %q", i, batch.Len(), words)
			}
		}
	})
}

func TestThePendingRequestsSizeIsNeverOverstatedAndWellGuessed(t *testing.T) {
	for _, words := range [][]string{slices.Repeat([]string{"sixteen bytes..."}, 2000), {"BF.LOADCHUNK", "f", "1", strings.Repeat("x", 50_000)}} {
		var parser Parser
		request := encodeWords(words)
		for end := 1000; end < len(request); end += 333 {
			if used, err := parser.Parse(new(Batch), request[:end], &roomy, 1); used != 0 || err != nil {
				t.Fatal(used, err)
			}
			if p := parser.Pending(); p.Words != len(words) || p.Least > len(request) || p.Likely < len(request)*99/100 || p.Likely > len(request) {
				t.Fatalf("after %d of %d bytes: %+v", end, len(request), p)
			}
		}
	}
}
