package harness

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// Reply is the exact bytes of one RESP2 or RESP3 reply, such as ":1\r\n".
type Reply string

// Err returns the text of an error reply as an error, and otherwise nil.
func (r Reply) Err() error {
	if strings.HasPrefix(string(r), "-") {
		return errors.New(r.Text())
	}
	return nil
}

// Text returns the content of a string, a number or an error, without its framing. A null gives "".
func (r Reply) Text() string {
	if r == "" {
		return ""
	}
	header, body, _ := strings.Cut(string(r), "\r\n")
	switch r[0] {
	case '$':
		return strings.TrimSuffix(body, "\r\n")
	case '=':
		return strings.TrimSuffix(body[len("txt:"):], "\r\n")
	}
	return header[1:]
}

// Int returns the value of an integer. Any other reply gives -1.
func (r Reply) Int() int64 {
	n, err := strconv.ParseInt(r.Text(), 10, 64)
	if err != nil || r[0] != ':' {
		return -1
	}
	return n
}

// True reports whether the reply is 1 or true.
func (r Reply) True() bool { return r == ":1\r\n" || r == "#t\r\n" }

// False reports whether the reply is 0 or false. An error is neither true nor false.
func (r Reply) False() bool { return r == ":0\r\n" || r == "#f\r\n" }

// Elements returns the members of an array, set or push, or a map's keys and values in turn.
func (r Reply) Elements() []Reply {
	if r == "" || !strings.ContainsRune("*~>%", rune(r[0])) {
		return nil
	}
	_, rest, _ := strings.Cut(string(r), "\r\n")
	var elements []Reply
	for rest != "" {
		end := 0
		for pending := 1; pending > 0; pending-- {
			line := rest[end : end+strings.IndexByte(rest[end:], '\n')+1]
			bytes, members, _ := follows(line) // readReply has accepted it
			end, pending = end+len(line)+bytes, pending+members
		}
		elements, rest = append(elements, Reply(rest[:end])), rest[end:]
	}
	return elements
}

// Fields returns a map, or an array of names and values in turn, by name.
func (r Reply) Fields() map[string]Reply {
	fields := map[string]Reply{}
	for rest := r.Elements(); len(rest) >= 2; rest = rest[2:] {
		fields[rest[0].Text()] = rest[1]
	}
	return fields
}

// follows returns the bytes of content, and the number of members, that a line announces.
func follows(line string) (bytes, members int, err error) {
	kind := line[0]
	if strings.IndexByte("+-:#_,(", kind) >= 0 {
		return 0, 0, nil
	}
	size, err := strconv.Atoi(strings.TrimSuffix(line[1:], "\r\n"))
	switch {
	case err != nil || strings.IndexByte("$=*~>%", kind) < 0:
		return 0, 0, fmt.Errorf("not a RESP reply: %.80q", strings.Clone(line))
	case size < 0: // RESP2's null
		return 0, 0, nil
	case kind == '$' || kind == '=':
		return size + len("\r\n"), 0, nil
	case kind == '%':
		return 0, 2 * size, nil
	}
	return 0, size, nil
}

// readReply allocates nothing per member, since the benchmark times SCAN and dumps through it.
func (c *Client) readReply() (Reply, error) {
	raw := c.scratch[:0]
	for pending := 1; pending > 0; pending-- {
		line, err := c.reader.ReadSlice('\n')
		if err != nil {
			return "", err
		}
		bytes, members, err := follows(string(line))
		if err != nil {
			return "", err
		}
		raw = slices.Grow(append(raw, line...), bytes)
		if _, err := io.ReadFull(c.reader, raw[len(raw):][:bytes]); err != nil {
			return "", err
		}
		raw, pending = raw[:len(raw)+bytes], pending+members
	}
	c.scratch = raw
	return Reply(raw), nil
}
