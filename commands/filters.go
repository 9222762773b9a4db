package commands

import (
	"fmt"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// BF.CARD key
func (s *Session) card(args [][]byte) error {
	count, err := s.keys.Count(args[1])
	if err == nil {
		s.reply.Int(int64(count))
	}
	return err
}

// infoFields are RedisBloom's, and must stay the only ones: clients parse them by name.
var infoFields = []struct {
	option, label string
	value         func(stack.Description) int64
}{
	{"capacity", "Capacity", func(d stack.Description) int64 { return int64(d.TotalCapacity()) }},
	{"size", "Size", stack.Description.Size},
	{"filters", "Number of filters", func(d stack.Description) int64 { return int64(len(d.Layers)) }},
	{"items", "Number of items inserted", func(d stack.Description) int64 { return int64(d.Count()) }},
	{"expansion", "Expansion rate", func(d stack.Description) int64 { return int64(d.Expansion) }},
}

// BF.INFO key [CAPACITY|SIZE|FILTERS|ITEMS|EXPANSION|ERROR]
func (s *Session) filterInfo(args [][]byte) error {
	if len(args) > 3 {
		return wrongArity("bf.info")
	}
	description, err := s.keys.Describe(args[1])
	if err != nil {
		return err
	}
	fields, labelled := infoFields, true
	switch {
	case len(args) == 2:
	case is(args[2], "error"):
		s.reply.Float(description.ErrorRate) // bare, as Valkey answers
		return nil
	default:
		for len(fields) > 0 && !is(args[2], fields[0].option) {
			fields = fields[1:]
		}
		if len(fields) == 0 {
			return resp.Error("Invalid information value")
		}
		fields, labelled = fields[:1], s.reply.RESP3
	}

	if labelled {
		s.reply.Map(len(fields))
	} else {
		s.reply.Array(len(fields))
	}
	for _, field := range fields {
		if labelled {
			s.reply.Status(field.label)
		}
		if field.option == "expansion" && description.Expansion == 0 {
			s.reply.Null()
		} else {
			s.reply.Int(field.value(description))
		}
	}
	return nil
}

// BF.STATS key
func (s *Session) filterStats(args [][]byte) error {
	description, stats, err := s.keys.Measure(args[1])
	if err != nil {
		return err
	}
	s.reply.Map(6)
	s.reply.Status("Error rate")
	s.reply.Float(description.ErrorRate)
	s.reply.Status("Estimated error rate")
	s.reply.Float(stats.ErrorRate)
	s.reply.Status("Fill")
	s.reply.Float(stats.Fill)
	s.reply.Status("Layers")
	s.reply.Int(int64(len(description.Layers)))
	s.reply.Status("Layout")
	s.reply.String(description.Layout.String())
	s.reply.Status("Window")
	if description.Window == 0 {
		s.reply.Null()
	} else {
		s.reply.Float(description.Window.Seconds())
	}
	return nil
}

// BF.DEBUG key
func (s *Session) filterDebug(args [][]byte) error {
	description, err := s.keys.Describe(args[1])
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("size:%d", description.Count())}
	for _, l := range description.Layers {
		lines = append(lines, fmt.Sprintf("bytes:%d bits:%d hashes:%d hashwidth:64 capacity:%d size:%d ratio:%.6g",
			l.Bytes, l.Bytes*8, l.Probes, l.Capacity, l.Count, l.ErrorRate))
	}
	s.reply.Strings(lines)
	return nil
}

// BF.MERGE destination source [source ...]
func (s *Session) merge(args [][]byte) error {
	return s.okUnless(s.keys.Merge(args[1], args[2:], false))
}

// BF.FORCEMERGE destination source [source ...]
func (s *Session) forceMerge(args [][]byte) error {
	return s.okUnless(s.keys.Merge(args[1], args[2:], true))
}

// BF.CLEAR key
func (s *Session) clearFilter(args [][]byte) error { return s.okUnless(s.keys.Clear(args[1])) }

// BF.SCANDUMP key iterator
func (s *Session) scanDump(args [][]byte) error {
	iterator, ok := resp.ParseInt(args[2])
	if !ok {
		return resp.Error("Second argument must be numeric")
	}
	next, chunk, err := s.keys.ScanDump(args[1], iterator)
	if err != nil {
		return err
	}
	s.reply.Array(2)
	s.reply.Int(next)
	s.reply.Bulk(chunk)
	return nil
}

// BF.LOADCHUNK key iterator data
func (s *Session) loadChunk(args [][]byte) error {
	iterator, ok := resp.ParseInt(args[2])
	if !ok {
		return resp.Error("ERR Second argument must be numeric")
	}
	return s.okUnless(s.keys.LoadChunk(args[1], iterator, args[3]))
}
