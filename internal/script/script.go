// Package script runs Lua 5.1 scripts as Redis does, within limits of time and memory.
//
// gopher-lua parses, compiles and runs them. It has no limits of its own, and differs from
// Lua 5.1 in ways that would change a script's items, so three things stand around it:
//
//   - The syntax tree is rewritten before it is compiled (rewrite.go). Stores, concatenation and most
//     arithmetic become calls of functions of ours, and what the compiler gets wrong is put another way.
//   - The libraries are ours (lib_*.go). They format numbers and order keys as Lua does, count what they allocate, and can be stopped.
//   - A hook before each instruction ends a script that is out of time or memory (limits.go).
//
// Globals and libraries are read-only constants, so a script leaves nothing behind for the next.
package script

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/bloomd-io/bloomd/internal/resp"
)

// MaxSource is the size of the longest script.
const MaxSource = 1 << 20

// A Digest names a script: the SHA-1 of its source, in lower-case hexadecimal.
type Digest [2 * sha1.Size]byte

// DigestOf returns the name of a script.
func DigestOf(source []byte) (d Digest) {
	sum := sha1.Sum(source)
	hex.Encode(d[:], sum[:])
	return d
}

// ParseDigest reads a name in either case. What is not hexadecimal names no script.
func ParseDigest(text []byte) (d Digest, ok bool) {
	if len(text) != len(d) {
		return d, false
	}
	for i := 0; i < len(d); i += 8 {
		word := binary.LittleEndian.Uint64(text[i:])
		binary.LittleEndian.PutUint64(d[i:], word|word>>1&0x2020202020202020) // to lower case: a letter has the bit 0x40, and gets 0x20
	}
	return d, true
}

// A Script is compiled, and never changes.
type Script struct {
	Digest   Digest
	NoWrites bool // its first line has that flag

	main *lua.LFunction // takes KEYS and ARGV
	size int64
}

// Compile compiles a script. Its error is a [resp.Error].
func Compile(source []byte) (*Script, error) {
	s := &Script{Digest: DigestOf(source)}
	body, err := s.readShebang(string(source[:min(len(source), MaxSource+1)]))
	if err != nil {
		return nil, err
	}
	if len(source) > MaxSource {
		return nil, resp.Error("ERR " + errTooLong.Error())
	}
	if s.main, s.size, err = compile(body, mainChunk, false); err != nil {
		return nil, resp.Error("ERR Error compiling script (new function): " + err.Error())
	}
	return s, nil
}

// readShebang takes the flags from a line such as "#!lua flags=no-writes", and empties that line.
func (s *Script) readShebang(source string) (body string, err error) {
	if !strings.HasPrefix(source, "#!") {
		return source, nil
	}
	end := strings.IndexByte(source, '\n')
	if end < 0 {
		return "", resp.Error("ERR Invalid script shebang")
	}
	words := strings.Fields(source[:end])
	if words[0] != "#!lua" {
		return "", shebangError("Unexpected engine in script shebang", words[0])
	}
	for _, word := range words[1:] {
		flags, ok := strings.CutPrefix(word, "flags=")
		if !ok {
			return "", shebangError("Unknown lua shebang option", word)
		}
		for flag := range strings.SplitSeq(flags, ",") {
			switch flag {
			case "no-writes":
				s.NoWrites = true
			case "", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys":
			default:
				return "", shebangError("Unexpected flag in script shebang", flag)
			}
		}
	}
	return source[end:], nil
}

func shebangError(problem, word string) error {
	return resp.Error(fmt.Sprintf("ERR %s: %.128s", problem, word))
}
