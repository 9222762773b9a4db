package conformance

import (
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A model is the server with exact sets for filters, and gives the RESP2 reply to
// each command. At modelErrorRate the real one has no false positives either.
type model struct {
	databases [3]map[string]*modelFilter
	selected  int
	queue     [][]string // not nil inside MULTI
}

const (
	modelErrorRate = "1e-20"
	okReply        = harness.Reply("+OK\r\n")
	notFoundReply  = harness.Reply("-ERR not found\r\n")
)

type modelFilter struct {
	items               map[string]bool
	capacity, expansion int
	expiry              int // in Unix milliseconds; -1 for none
}

func newModel() *model {
	m := &model{}
	for i := range m.databases {
		m.databases[i] = map[string]*modelFilter{}
	}
	return m
}

func newModelFilter(capacity, expansion string) *modelFilter {
	return &modelFilter{map[string]bool{}, modelNumber(capacity), modelNumber(expansion), -1}
}

func modelNumber(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		panic(err)
	}
	return n
}

func flagReply(flag bool) harness.Reply {
	if flag {
		return integerReply(1)
	}
	return integerReply(0)
}

func arrayReply(elements ...harness.Reply) harness.Reply {
	var reply strings.Builder
	fmt.Fprintf(&reply, "*%d\r\n", len(elements))
	for _, element := range elements {
		reply.WriteString(string(element))
	}
	return harness.Reply(reply.String())
}

func (f *modelFilter) holds(item string) bool { return f != nil && f.items[item] }

// add answers for each item up to the first that does not fit.
func (f *modelFilter) add(items []string) (answers []harness.Reply) {
	for _, item := range items {
		if !f.items[item] && f.expansion == 0 && len(f.items) == f.capacity {
			return append(answers, "-ERR non scaling filter is full\r\n")
		}
		answers = append(answers, flagReply(!f.items[item]))
		f.items[item] = true
	}
	return answers
}

func (f *modelFilter) layers() (count, capacity int) {
	for next := f.capacity; count == 0 || capacity < len(f.items); next *= f.expansion {
		count, capacity = count+1, capacity+next
	}
	return count, capacity
}

func (f *modelFilter) copied() *modelFilter {
	return &modelFilter{maps.Clone(f.items), f.capacity, f.expansion, -1}
}

func (m *model) run(args []string) harness.Reply {
	switch queue := m.queue; {
	case args[0] == "MULTI":
		m.queue = [][]string{}
		return okReply
	case args[0] == "DISCARD":
		m.queue = nil
		return okReply
	case args[0] == "EXEC":
		m.queue = nil
		var replies []harness.Reply
		for _, queued := range queue {
			replies = append(replies, m.run(queued))
		}
		return arrayReply(replies...)
	case queue != nil:
		m.queue = append(queue, args)
		return "+QUEUED\r\n"
	case strings.HasPrefix(args[0], "BF."):
		return m.runOnFilter(args[0], args[1], args[2:])
	}
	return m.runOnKeys(args[0], args[1:])
}

func (m *model) runOnFilter(command, key string, args []string) harness.Reply {
	keys := m.databases[m.selected]
	f := keys[key]
	orCreate := func(capacity, expansion string) *modelFilter {
		if f == nil {
			keys[key] = newModelFilter(capacity, expansion)
		}
		return keys[key]
	}
	switch command {
	case "BF.RESERVE": // rate capacity EXPANSION n
		if f != nil {
			return "-ERR item exists\r\n"
		}
		orCreate(args[1], args[3])
		return okReply
	case "BF.ADD":
		return orCreate("100", "2").add(args)[0]
	case "BF.MADD":
		return arrayReply(orCreate("100", "2").add(args)...)
	case "BF.INSERT": // CAPACITY n ITEMS item..., or NOCREATE ITEMS item...
		if args[0] == "CAPACITY" {
			return arrayReply(orCreate(args[1], "2").add(args[3:])...)
		} else if f != nil {
			return arrayReply(f.add(args[2:])...)
		}
	case "BF.EXISTS":
		return flagReply(f.holds(args[0]))
	case "BF.MEXISTS":
		var answers []harness.Reply
		for _, item := range args {
			answers = append(answers, flagReply(f.holds(item)))
		}
		return arrayReply(answers...)
	case "BF.CARD":
		if f == nil {
			return integerReply(0)
		}
		return integerReply(len(f.items))
	case "BF.INFO":
		if f != nil {
			count, capacity := f.layers()
			return arrayReply(integerReply(map[string]int{"FILTERS": count, "CAPACITY": capacity, "ITEMS": len(f.items)}[args[0]]))
		}
	case "BF.CLEAR":
		if f != nil {
			clear(f.items)
			return okReply
		}
	}
	return notFoundReply
}

func (m *model) runOnKeys(command string, args []string) harness.Reply {
	keys := m.databases[m.selected]
	switch command {
	case "SELECT":
		m.selected = modelNumber(args[0])
		return okReply
	case "DBSIZE":
		return integerReply(len(keys))
	case "FLUSHDB":
		clear(keys)
		return okReply
	}
	key, f := args[0], keys[args[0]]
	switch command {
	case "DEL":
		delete(keys, key)
	case "RENAME", "RENAMENX":
		if f == nil {
			return "-ERR no such key\r\n"
		} else if command == "RENAMENX" && keys[args[1]] != nil {
			return flagReply(false)
		}
		delete(keys, key)
		if keys[args[1]] = f; command == "RENAME" {
			return okReply
		}
	case "PEXPIREAT": // in 1970, or in the far future
		if args[1] == "1" {
			delete(keys, key)
		} else if f != nil {
			f.expiry = modelNumber(args[1])
		}
	case "PERSIST":
		if f == nil || f.expiry < 0 {
			return flagReply(false)
		}
		f.expiry = -1
	case "PEXPIRETIME":
		if f == nil {
			return integerReply(-2)
		}
		return integerReply(f.expiry)
	}
	return flagReply(f != nil)
}
