package resp

import "slices"

// A Batch is a run of requests, each a command's name and its arguments. It
// refers to the bytes that it was parsed from. The zero value is empty.
type Batch struct {
	words    [][]byte // of all requests, so that parsing allocates nothing
	requests []span
}

type span struct{ from, to int }

// Len returns the number of requests.
func (b *Batch) Len() int { return len(b.requests) }

// At returns request i, which has at least one word.
func (b *Batch) At(i int) [][]byte {
	request := b.requests[i]
	return b.words[request.from:request.to]
}

// Slice returns the requests from i up to j, for reading.
func (b *Batch) Slice(i, j int) Batch { return Batch{b.words, b.requests[i:j:j]} }

// Append adds a request without copying its bytes.
func (b *Batch) Append(request [][]byte) {
	from := len(b.words)
	b.words = append(b.words, request...)
	b.end(from)
}

// Reset empties the batch and keeps its storage.
func (b *Batch) Reset() { b.words, b.requests = b.words[:0], b.requests[:0] }

// spare returns room for n words after the last request.
func (b *Batch) spare(n int) [][]byte {
	b.words = slices.Grow(b.words, n)
	return b.words[len(b.words):][:n]
}

// keep adds the request whose n words were put into spare.
func (b *Batch) keep(n int) {
	from := len(b.words)
	b.words = b.words[:from+n]
	b.end(from)
}

// end closes the request that began at from. Redis skips an empty one.
func (b *Batch) end(from int) {
	if len(b.words) > from {
		b.requests = append(b.requests, span{from, len(b.words)})
	}
}
