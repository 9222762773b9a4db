package resp

import "bytes"

const (
	// maxRepeatedWords has room for EVALSHA with one key and a few arguments.
	maxRepeatedWords = 8
	// repeatBackoff is how many requests the parser does not try for repeats, after a try that found none.
	repeatBackoff = 7
)

// parseRepeats appends up to most requests that differ from the batch's last one only in their last word, and returns
// their size. input starts with that request, which has size bytes. Most pipelines are such: one command and one key.
func parseRepeats(batch *Batch, input []byte, size int, limits *Limits, most int) int {
	model := batch.At(batch.Len() - 1)
	n := len(model)
	if n < 3 || n > maxRepeatedWords || len(model[n-1]) > maxTiny || limits.Bulk < maxTiny || size+longestTinyBulk > limits.Request {
		return 0
	}
	// head is the request without its last bulk string, whose length has a second digit from 10 bytes on.
	last := len(model[n-1])
	head, at := input[:size-shortestBulk-last-min(last/10, 1)], size
	for ; most > 0 && batch.fits(n) && at+len(head)+tinyLookahead <= len(input) && bytes.Equal(input[at:at+len(head)], head); most-- {
		t, end := tinyAt(input, at+len(head))
		if !t.matches(input, at+len(head), end) {
			break
		}
		words := batch.spare(n)
		for i, word := range model[:n-1] { //nolint:staticcheck // For so few words a loop is faster than copy.
			words[i] = word
		}
		words[n-1], at = t.word(input, at+len(head)), end
		batch.keepRepeat(n)
	}
	return at - size
}
