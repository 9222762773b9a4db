package commands

import (
	"fmt"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// BF.CARD key
func card(s *session.Session, args [][]byte) error {
	count, err := s.Keys.Count(args[1])
	return intUnless(s, int64(count), err)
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
func filterInfo(s *session.Session, args [][]byte) error {
	if len(args) > 3 {
		return session.WrongArity("bf.info")
	}
	description, err := s.Keys.Describe(args[1])
	if err != nil {
		return err
	}
	fields, labelled := infoFields, true
	switch {
	case len(args) == 2:
	case resp.Is(args[2], "error"):
		s.Reply.Float(description.ErrorRate) // bare, as Valkey answers
		return nil
	default:
		for len(fields) > 0 && !resp.Is(args[2], fields[0].option) {
			fields = fields[1:]
		}
		if len(fields) == 0 {
			return resp.Error("Invalid information value")
		}
		fields, labelled = fields[:1], s.Reply.RESP3
	}

	if labelled {
		s.Reply.Map(len(fields))
	} else {
		s.Reply.Array(len(fields))
	}
	for _, field := range fields {
		if labelled {
			s.Reply.Status(field.label)
		}
		if field.option == "expansion" && description.Expansion == 0 {
			s.Reply.Null()
		} else {
			s.Reply.Int(field.value(description))
		}
	}
	return nil
}

// BF.STATS key
func filterStats(s *session.Session, args [][]byte) error {
	description, stats, err := s.Keys.Measure(args[1])
	if err != nil {
		return err
	}
	s.Reply.Map(6)
	s.Reply.Status("Error rate")
	s.Reply.Float(description.ErrorRate)
	s.Reply.Status("Estimated error rate")
	s.Reply.Float(stats.ErrorRate)
	s.Reply.Status("Fill")
	s.Reply.Float(stats.Fill)
	s.Reply.Status("Layers")
	s.Reply.Int(int64(len(description.Layers)))
	s.Reply.Status("Layout")
	s.Reply.String(description.Layout.String())
	s.Reply.Status("Window")
	if description.Window == 0 {
		s.Reply.Null()
	} else {
		s.Reply.Float(description.Window.Seconds())
	}
	return nil
}

// BF.DEBUG key
func filterDebug(s *session.Session, args [][]byte) error {
	description, err := s.Keys.Describe(args[1])
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("size:%d", description.Count())}
	for _, l := range description.Layers {
		lines = append(lines, fmt.Sprintf("bytes:%d bits:%d hashes:%d hashwidth:64 capacity:%d size:%d ratio:%.6g",
			l.Bytes, l.Bytes*8, l.Probes, l.Capacity, l.Count, l.ErrorRate))
	}
	s.Reply.Strings(lines)
	return nil
}

// BF.MERGE destination source [source ...]
func merge(s *session.Session, args [][]byte) error {
	return okUnless(s, s.Keys.Merge(args[1], args[2:], false))
}

// BF.FORCEMERGE destination source [source ...]
func forceMerge(s *session.Session, args [][]byte) error {
	return okUnless(s, s.Keys.Merge(args[1], args[2:], true))
}

// BF.CLEAR key
func clearFilter(s *session.Session, args [][]byte) error { return okUnless(s, s.Keys.Clear(args[1])) }

// BF.SCANDUMP key iterator
func scanDump(s *session.Session, args [][]byte) error {
	iterator, ok := resp.ParseInt(args[2])
	if !ok {
		return resp.Error("Second argument must be numeric")
	}
	next, chunk, err := s.Keys.ScanDump(args[1], iterator)
	if err != nil {
		return err
	}
	s.Reply.Array(2)
	s.Reply.Int(next)
	s.Reply.Bulk(chunk)
	return nil
}

// BF.LOADCHUNK key iterator data
func loadChunk(s *session.Session, args [][]byte) error {
	iterator, ok := resp.ParseInt(args[2])
	if !ok {
		return resp.Error("ERR Second argument must be numeric")
	}
	return okUnless(s, s.Keys.LoadChunk(args[1], iterator, args[3]))
}
