// Package resp reads requests and writes replies in Redis's protocol.
//
// redcon encodes the basic types of replies, and splits requests that have a long word.
// This package parses all others itself. It also has the limits, Redis's protocol errors
// and inline syntax, linear time for a request that arrives in pieces, and RESP3.
package resp

import (
	"bytes"
	"fmt"
	"math"
	"strconv"

	"github.com/tidwall/redcon"
)

// Limits bound one request.
type Limits struct {
	Words   int // the command's name and its arguments
	Bulk    int // bytes in one word
	Inline  int // bytes in an inline request
	Request int // bytes in all
}

// An Error is the whole text of an error reply, starting with its code.
type Error string

func (e Error) Error() string { return string(e) }

func protocolError(format string, details ...any) error {
	return Error("ERR Protocol error: " + fmt.Sprintf(format, details...))
}

// maxHeader is more than the longest line that announces a length.
const maxHeader = 32

// A Parser splits one connection's input into requests. The zero value is ready.
type Parser struct {
	// Afford, unless nil, is asked before a batch grows by so many bytes. If it says no, parsing stops before that request.
	Afford func(bytes int) bool
	progress
}

// progress describes the request that has begun to arrive, so that no byte of it is checked twice.
type progress struct {
	checked int // bytes at its start that are well-formed
	header  int // of those, the line that announces the words
	words   int // announced
	missing int // of those, how many lie beyond the checked bytes
	next    int // size of the first missing word, once its header has arrived
}

// Pending describes a request that has begun to arrive.
type Pending struct {
	Words         int // as announced
	Least, Likely int // its size in bytes: a lower bound, and an estimate from its words so far
}

// Pending describes the request that the last call of Parse stopped in.
func (p *Parser) Pending() Pending {
	known, unknown := p.checked+p.next, p.missing
	if p.next > 0 {
		unknown--
	}
	mean := float64(p.checked-p.header) / float64(max(p.words-p.missing, 1))
	return Pending{p.words, known + unknown*shortestBulk, known + int(min(float64(unknown)*mean, math.MaxInt/4))}
}

// Parse appends to batch up to most of the whole requests at the start of
// input, which it may overwrite, and returns the number of bytes used. The next
// call must be given the rest again, with what has arrived since. After an error
// the stream cannot be read further, but the requests before it are in batch.
func (p *Parser) Parse(batch *Batch, input []byte, limits *Limits, most int) (used int, err error) {
	for retryAfter := 0; used < len(input) && batch.Len() < most; {
		var size int
		if rest := input[used:]; rest[0] == '*' {
			before := batch.Len()
			if size, err = p.parseArray(batch, rest, limits); batch.Len() > max(before, retryAfter) && size < len(rest) {
				repeated := parseRepeats(batch, rest, size, limits, most-batch.Len())
				if size += repeated; repeated == 0 {
					retryAfter = batch.Len() + repeatBackoff
				}
			}
		} else {
			size, err = p.parseInline(batch, rest, limits)
		}
		if size == 0 {
			break
		}
		used += size
	}
	return used, err
}

// parseArray parses the request that input starts with. Its size is 0 until it is whole.
func (p *Parser) parseArray(batch *Batch, input []byte, limits *Limits) (size int, err error) {
	allowed, longest := input[:min(len(input), limits.Request)], min(limits.Bulk, maxShort)
	if p.checked == 0 {
		words, header, ok := readLength(input)
		switch {
		case !ok:
			return 0, protocolError("invalid multibulk length")
		case words <= 0:
			return header, nil
		case words > int64(limits.Words):
			return 0, protocolError("invalid multibulk length (the limit is %d)", limits.Words)
		}
		p.progress = progress{checked: header, header: header, words: int(words), missing: int(words)}
		// Most requests come whole. Room is made only for words that can have arrived.
		if header+p.words*shortestBulk <= len(allowed) {
			if !batch.fits(p.words) && !batch.grow(p.words, p.Afford) {
				return 0, nil
			}
			size, scanned := scanShort(allowed[header:], p.words, longest, batch.spare(p.words))
			if scanned == p.words {
				batch.keep(scanned)
				p.progress = progress{}
				return header + size, nil
			}
			p.checked, p.missing = header+size, p.words-scanned
		}
	}

	// The words of a request that is still arriving are checked but not kept, since the caller may move the input.
	for p.missing > 0 {
		size, scanned := scanShort(allowed[min(p.checked, len(allowed)):], p.missing, longest, nil)
		if scanned == 0 {
			if size, err = checkBulk(input[p.checked:], limits.Request-p.checked, limits); size == 0 || p.checked+size > len(input) {
				p.next = size
				return 0, err
			}
			scanned = 1
		}
		p.checked, p.missing, p.next = p.checked+size, p.missing-scanned, 0
	}
	if !batch.fits(p.words) && !batch.grow(p.words, p.Afford) {
		return 0, nil
	}
	size, words := p.checked, batch.spare(p.words)
	if _, scanned := scanShort(input[p.header:size], p.words, maxShort, words); scanned < p.words {
		// redcon panics on some lengths, but these have been checked.
		if _, _, _, _, err := redcon.ReadNextCommand(input[:size], words); err != nil {
			return 0, protocolError("%v", err)
		}
	}
	batch.keep(p.words)
	p.progress = progress{}
	return size, nil
}

// checkBulk returns the size of the bulk string that input starts with, which may not be whole yet, or 0 until that is known.
func checkBulk(input []byte, room int, limits *Limits) (int, error) {
	if len(input) == 0 {
		return 0, nil
	}
	if input[0] != '$' {
		return 0, protocolError("expected '$', got '%s'", input[:1])
	}
	length, header, ok := readLength(input)
	size := header + int(length) + len("\r\n")
	switch {
	case !ok || length < 0:
		return 0, protocolError("invalid bulk length")
	case header == 0:
		return 0, nil
	case length > int64(limits.Bulk):
		return 0, protocolError("invalid bulk length (the limit is %d)", limits.Bulk)
	case size > room:
		return 0, protocolError("too big request (the limit is %d bytes)", limits.Request)
	case size <= len(input) && string(input[size-2:size]) != "\r\n":
		return 0, protocolError("expected CRLF after a bulk string")
	}
	return size, nil
}

// readLength reads a line such as "$5\r\n". Its size is 0 while the line is incomplete.
func readLength(input []byte) (length int64, size int, ok bool) {
	if len(input) >= 4 && input[1]-'0' <= 9 && string(input[2:4]) == "\r\n" {
		return int64(input[1] - '0'), 4, true
	}
	end := bytes.IndexByte(input[:min(len(input), maxHeader)], '\n')
	if end < 0 {
		return 0, 0, len(input) < maxHeader
	}
	if input[end-1] != '\r' {
		return 0, 0, false
	}
	length, ok = ParseInt(input[1 : end-1])
	return length, end + 1, ok
}

// ParseInt reads an integer as strictly as Redis does: no plus sign, no leading zero.
func ParseInt(text []byte) (int64, bool) {
	if len(text) == 1 && text[0]-'0' < 10 {
		return int64(text[0] - '0'), true
	}
	magnitude := bytes.TrimPrefix(text, []byte("-"))
	if len(magnitude) == 0 || len(text) > maxHeader || magnitude[0] < '1' && string(text) != "0" {
		return 0, false
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	return n, err == nil
}
