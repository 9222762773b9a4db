package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

// ErrHTTP ends a connection that speaks HTTP: any web page can make a browser
// send a request to this port, with commands in its body.
const ErrHTTP = Error("ERR Protocol error: this port speaks RESP, not HTTP")

const (
	blanks     = " \t\r\v\f"
	separators = " \t\r"
)

// parseInline parses a request typed as one line, and returns 0 until the line is whole.
func (p *Parser) parseInline(batch *Batch, input []byte, limits *Limits) (size int, err error) {
	window := input[:min(len(input), limits.Inline)]
	p.checked = min(p.checked, len(window)) // the limits may have shrunk since the last piece
	end := bytes.IndexByte(window[p.checked:], '\n')
	if end < 0 {
		if p.checked = len(window); p.checked == limits.Inline {
			return 0, protocolError("too big inline request")
		}
		return 0, nil
	}
	line := input[:p.checked+end]
	most := 1 // words
	for _, char := range line {
		if char <= ' ' {
			most++
		}
	}
	if !batch.fits(most) && !batch.grow(most, p.Afford) {
		return 0, nil
	}
	p.progress = progress{}

	if bytes.IndexByte(line, 0) >= 0 {
		return 0, protocolError("zero byte in an inline request")
	}
	request := batch.spare(most)[:0]
	for rest := bytes.TrimLeft(line, blanks); len(rest) > 0; rest = bytes.TrimLeft(rest, blanks) {
		var word []byte
		if word, rest, err = cutWord(rest); err != nil {
			return 0, err
		}
		if len(word) > limits.Bulk || len(request) == limits.Words {
			return 0, protocolError("too big inline request")
		}
		request = append(request, word)
	}
	if isHTTP(request) {
		return 0, ErrHTTP
	}
	batch.keep(len(request))
	return len(line) + 1, nil
}

// cutWord splits off the first word by Redis's rules. Unquoting only shortens it, so that is done in place.
func cutWord(line []byte) (word, rest []byte, err error) {
	i := bytes.IndexAny(line, separators+`"'`)
	if i < 0 {
		return line, nil, nil
	}
	word, quote, rest := line[:i], line[i], line[i+1:]
	if quote != '"' && quote != '\'' {
		return word, rest, nil
	}
	for len(rest) > 0 && rest[0] != quote {
		char, size := unescape(rest, quote)
		word, rest = append(word, char), rest[size:]
	}
	if len(rest) == 0 || len(rest) > 1 && strings.IndexByte(blanks, rest[1]) < 0 {
		return nil, nil, protocolError("unbalanced quotes in request")
	}
	return word, rest[1:], nil
}

// unescape returns the first character of quoted text, and how many bytes spell it.
func unescape(text []byte, quote byte) (char byte, size int) {
	if text[0] != '\\' || len(text) == 1 || quote == '\'' && text[1] != quote {
		return text[0], 1
	}
	if text[1] == 'x' && len(text) >= 4 {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], text[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}

func isHTTP(line [][]byte) bool {
	if len(line) == 0 {
		return false
	}
	// No method has a dot, so BF.ADD key HTTP/1.1 stays a command.
	isRequestLine := len(line) == 3 && bytes.HasPrefix(line[2], []byte("HTTP/")) && !bytes.ContainsRune(line[0], '.')
	return isRequestLine || bytes.EqualFold(line[0], []byte("post")) || bytes.EqualFold(line[0], []byte("host:"))
}
