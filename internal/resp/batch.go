package resp

import "unsafe"

// A Batch is a run of requests, each a command's name and its arguments. It
// refers to the bytes that it was parsed from. The zero value is empty.
type Batch struct {
	words    [][]byte // of all requests in one slice, so that parsing allocates nothing
	requests []span
}

// A span locates a request in Batch.words.
type span struct {
	from   int
	words  uint32
	tag    uint8
	repeat bool // it is known to differ from the request before it only in its last word
}

// WordSize is what a batch takes for each word.
const WordSize = int(unsafe.Sizeof([]byte{}))

const spanSize = int(unsafe.Sizeof(span{}))

// Footprint returns the memory that the batch takes, without the bytes of its words.
func (b *Batch) Footprint() int { return cap(b.words)*WordSize + cap(b.requests)*spanSize }

// Len returns the number of requests.
func (b *Batch) Len() int { return len(b.requests) }

// At returns request i, which has at least one word.
func (b *Batch) At(i int) [][]byte {
	request := b.requests[i]
	return b.words[request.from : request.from+int(request.words)]
}

// Tag returns a byte in which the caller may note what request i is. It is 0 at first, and slices share it.
func (b *Batch) Tag(i int) *uint8 { return &b.requests[i].tag }

// Repeats returns how many of the requests that follow request i, up to most, are known to differ from it only in
// their last word. They have three words or more, so they have its command and its first argument.
func (b *Batch) Repeats(i, most int) int {
	following := b.requests[i+1:]
	following = following[:min(len(following), most)]
	for n := range following {
		if !following[n].repeat {
			return n
		}
	}
	return len(following)
}

// AppendLast appends the last word of each request from i up to j.
func (b *Batch) AppendLast(words [][]byte, i, j int) [][]byte {
	for _, request := range b.requests[i:j] {
		words = append(words, b.words[request.from+int(request.words)-1])
	}
	return words
}

// Slice returns the requests from i up to j, for reading.
func (b *Batch) Slice(i, j int) Batch { return Batch{b.words, b.requests[i:j:j]} }

// Append adds a request without copying its bytes.
func (b *Batch) Append(request [][]byte) {
	from := len(b.words)
	b.words = append(b.words, request...)
	b.end(from)
}

// Extend adds a request of n words, and returns them to be filled in.
func (b *Batch) Extend(n int) [][]byte {
	if !b.fits(n) {
		b.grow(n, nil)
	}
	words := b.spare(n)
	b.keep(n)
	return words
}

// Reset empties the batch and keeps its storage.
func (b *Batch) Reset() { b.words, b.requests = b.words[:0], b.requests[:0] }

// fits reports whether the batch takes a request of n words without growing.
func (b *Batch) fits(n int) bool {
	return cap(b.words)-len(b.words) >= n && len(b.requests) < cap(b.requests)
}

// grow makes a request of n words fit, unless afford, which may be nil, refuses the bytes for that.
func (b *Batch) grow(n int, afford func(bytes int) bool) bool {
	var words, requests int
	if len(b.words)+n > cap(b.words) {
		if words = max(len(b.words)+n, 2*len(b.words), 16); len(b.words) == 0 {
			b.words = nil
		}
	}
	if len(b.requests) == cap(b.requests) {
		requests = max(2*len(b.requests), 8)
	}
	if afford != nil && !afford(words*WordSize+requests*spanSize) {
		return false
	}
	if words > 0 {
		b.words = append(make([][]byte, 0, words), b.words...)
	}
	if requests > 0 {
		b.requests = append(make([]span, 0, requests), b.requests...)
	}
	return true
}

// spare returns the room after the last request for one of n words, which must fit.
func (b *Batch) spare(n int) [][]byte { return b.words[len(b.words):][:n] }

// keep adds the request whose n words were put into spare.
func (b *Batch) keep(n int) {
	from := len(b.words)
	b.words = b.words[:from+n]
	b.end(from)
}

// keepRepeat is keep for a request that differs from the one before it only in its last word.
func (b *Batch) keepRepeat(n int) {
	from, i := len(b.words), len(b.requests)
	b.words, b.requests = b.words[:from+n], b.requests[:i+1]
	b.requests[i] = span{from: from, words: uint32(n), repeat: true}
}

// end closes the request that began at from. Redis skips an empty one.
func (b *Batch) end(from int) {
	if len(b.words) > from {
		b.requests = append(b.requests, span{from: from, words: uint32(len(b.words) - from)})
	}
}
