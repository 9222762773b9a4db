// Package peer is the port on which the nodes of a group talk to each other.
// One listener carries several services. A connection opens like this:
//
//	dialer:   BLOOMD-PEER/<its latest version> <its own address> <tls|plain>\n
//	listener: OK <the latest version that both speak>\n, or the reason for a refusal
//	          (the TLS handshake, in which both sides prove themselves)
//	dialer:   <service> <the id it expects, or -> <its group, or ->\n
//	listener: OK\n, or the reason for a refusal
//
// No service reads a byte before all of that has passed.
package peer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	// Version is the latest version of the services' protocols, and oldestVersion the first that this release still speaks.
	// A release that keeps speaking its predecessor's version can replace it node by node.
	Version       = 2
	oldestVersion = 2

	protocol = "BLOOMD-PEER/"
	accepted = "OK"
	absent   = "-"
	maxLine  = 512
)

// ErrVersion says that two nodes have no version in common.
var ErrVersion = errors.New("the two nodes' versions of bloomd cannot work together: stop all nodes of the group, then start the new version on each")

// A Service names what a connection is for.
type Service string

// A Request is what a dialer asks for once it has proved itself.
type Request struct {
	Service Service
	Node    string // the id that the dialer expects here; empty for any
	Group   string // the dialer's group; empty if it has none
}

func (r Request) line() string {
	return strings.Join([]string{string(r.Service), cmp.Or(r.Node, absent), cmp.Or(r.Group, absent)}, " ")
}

func parseRequest(line string) (Request, error) {
	fields := strings.Fields(line)
	if len(fields) != 3 {
		return Request{}, errors.New("malformed request")
	}
	return Request{Service(fields[0]), strings.TrimPrefix(fields[1], absent), strings.TrimPrefix(fields[2], absent)}, nil
}

// readLine reads byte by byte, so that it takes nothing of what follows the line.
func readLine(r io.Reader) (string, error) {
	var line []byte
	for next := make([]byte, 1); len(line) < maxLine; line = append(line, next[0]) {
		if _, err := io.ReadFull(r, next); err != nil {
			return "", err
		}
		if next[0] == '\n' {
			return string(line), nil
		}
		if next[0] < ' ' || next[0] > '~' {
			break
		}
	}
	return "", errNotPeer
}

var errNotPeer = errors.New("the other side is not a bloomd peer port")

func writeLine(w io.Writer, line string) error {
	_, err := io.WriteString(w, line+"\n")
	return err
}

// ask sends a line, and returns what follows the OK of the answer, or the refusal as an error.
func ask(conn io.ReadWriter, line string) (detail string, err error) {
	if err := writeLine(conn, line); err != nil {
		return "", err
	}
	verdict, err := readLine(conn)
	word, detail, _ := strings.Cut(verdict, " ")
	switch {
	case err != nil || word == accepted:
		return detail, err
	case verdict == ErrVersion.Error() || strings.HasSuffix(verdict, protocol+"1"): // the second is how version 1 words it
		return "", ErrVersion
	}
	return "", fmt.Errorf("refused: %s", verdict)
}

// agree returns the version that is spoken with a node that offers one.
func agree(offer string) (int, error) {
	version, err := strconv.Atoi(offer)
	if err != nil || version < oldestVersion {
		return 0, ErrVersion
	}
	return min(version, Version), nil
}

// answer sends OK, or sends and returns a refusal.
func answer(conn io.Writer, refusal error) error {
	if refusal == nil {
		return writeLine(conn, accepted)
	}
	_ = writeLine(conn, refusal.Error()) // a courtesy: the connection ends either way
	return refusal
}
