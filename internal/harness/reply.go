package harness

import (
	"bufio"
	"errors"
	"fmt"
	"io"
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
	_, body, _ := strings.Cut(string(r), "\r\n")
	reader := bufio.NewReader(strings.NewReader(body))
	var elements []Reply
	for {
		element, err := readReply(reader)
		if err != nil {
			return elements
		}
		elements = append(elements, element)
	}
}

// Fields returns a map, or an array of names and values in turn, by name.
func (r Reply) Fields() map[string]Reply {
	fields := map[string]Reply{}
	for rest := r.Elements(); len(rest) >= 2; rest = rest[2:] {
		fields[rest[0].Text()] = rest[1]
	}
	return fields
}

func readReply(reader *bufio.Reader) (Reply, error) {
	var raw strings.Builder
	for pending := 1; pending > 0; pending-- {
		line, err := reader.ReadBytes('\n')
		if err != nil {
			return "", err
		}
		raw.Write(line)
		kind := line[0]
		if strings.IndexByte("+-:#_,(", kind) >= 0 {
			continue
		}
		size, err := strconv.Atoi(strings.TrimSuffix(string(line[1:]), "\r\n"))
		switch {
		case err != nil || strings.IndexByte("$=*~>%", kind) < 0:
			return "", fmt.Errorf("not a RESP reply: %.80q", line)
		case size < 0: // RESP2's null
		case kind == '$' || kind == '=':
			raw.Grow(size + 2)
			if _, err := io.CopyN(&raw, reader, int64(size)+2); err != nil {
				return "", err
			}
		case kind == '%':
			pending += 2 * size
		default:
			pending += size
		}
	}
	return Reply(raw.String()), nil
}
