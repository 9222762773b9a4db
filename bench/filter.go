package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A filter is what a row's servers hold. The zero value is nothing at all.
type filter struct {
	errorRate float64 // 0: the server's defaults, and no BF.RESERVE
	capacity  uint32
	expansion int
	items     uint32 // added to it
	kind      load.Kind
	keys      int // 0 for one filter
	// Adding hundreds of millions of items takes minutes. A noisy filter gets
	// random bits at a full filter's density instead, and its items on top.
	noisy    bool
	windowed bool // on bloomd only: the peer has no windows
	imported bool // bloomd loads the peer's dump
}

func full(items uint32, errorRate float64) filter {
	return filter{errorRate: errorRate, capacity: items, items: items}
}

func fullOf(kind load.Kind, items uint32) filter {
	return full(items, 0.01).with(func(f *filter) { f.kind = kind })
}

func (f filter) with(change func(*filter)) filter {
	change(&f)
	return f
}

func (f filter) data() load.Data {
	room := max(f.capacity, f.items) - f.items
	return load.Data{Keys: f.keys, Kind: f.kind, Held: f.items, Room: room * uint32(max(f.keys, 1))}
}

// hitOrMiss returns a random item, which the filter holds if place is even.
func (f filter) hitOrMiss(place int) string {
	return f.kind.Item(rand.Uint32N(f.items) + uint32(place%2)*load.FirstAbsent)
}

var errDenied = errors.New("the filter denied an item that it was given")

// prepare makes the server hold a filter and nothing else, unless it does already.
func (s *server) prepare(f filter, fsync string) error {
	if fsync != s.fsync {
		if err := s.call("CONFIG", "SET", "appendfsync", fsync); err != nil {
			return err
		}
		s.fsync = fsync
	}
	if s.filter != nil && *s.filter == f {
		return nil
	}
	if err := cmp.Or(f.kind.Prepare(), s.call("FLUSHALL")); err != nil {
		return err
	}
	if err := s.fill(f); err != nil {
		return err
	}
	s.filter = &f
	return s.settle()
}

func (s *server) fill(f filter) error {
	plain := f.with(func(f *filter) { f.windowed, f.imported = false, false })
	switch {
	case f == filter{}:
		return nil
	case f.keys > 0:
		return s.fillMany(f)
	case s.isPeer() && (f.noisy || f.items == 0):
		return s.build(plain)
	case s.isPeer() || f.imported:
		return s.loadPeersFilter(plain)
	}
	return s.build(f)
}

func (s *server) build(f filter) error {
	reserve := []string{"BF.RESERVE", load.Key, fmt.Sprint(f.errorRate), decimal(f.capacity)}
	if f.expansion > 0 {
		reserve = append(reserve, "EXPANSION", decimal(f.expansion))
	}
	if f.windowed {
		reserve = append(reserve, "WINDOW", "86400")
	}
	if f.errorRate > 0 {
		if err := s.call(reserve...); err != nil {
			return err
		}
	}
	if f.noisy {
		if err := s.replaceWithNoise(); err != nil {
			return err
		}
	}
	return s.add(f.kind, 0, f.items)
}

// add adds the count items whose ids begin at first.
func (s *server) add(kind load.Kind, first, count uint32) error {
	generator, err := load.New(s.dial, load.Data{Kind: kind, Held: first, Room: count},
		load.Workload{Op: load.Adds, Batch: 1000, Pipeline: 1, Connections: 4})
	if err != nil {
		return err
	}
	_, err = generator.Run(context.Background())
	return errors.Join(err, generator.Close())
}

func (s *server) fillMany(f filter) error {
	var items []string
	for id := range f.items {
		items = append(items, f.kind.Item(id))
	}
	return s.each(f.keys, func(i int) []string { return append([]string{"BF.MADD", load.NumberedKey(i)}, items...) })
}

// replaceWithNoise loads the empty filter again, with half of its bits set.
func (s *server) replaceWithNoise() error {
	reply, err := s.control.Call("BF.SCANDUMP", load.Key, "0")
	if err != nil {
		return err
	}
	header := harness.Chunk{Iterator: reply.Elements()[0].Int(), Data: reply.Elements()[1].Text()}
	plan, err := dump.ParseHeader([]byte(header.Data))
	if err != nil {
		return err
	}
	if err := errors.Join(s.call("DEL", load.Key), s.control.Load(load.Key, header)); err != nil {
		return err
	}
	random, noise := rand.NewChaCha8([32]byte{}), make([]byte, dump.PieceSize)
	for position := uint64(0); position < plan.End(); {
		piece := plan.Counts()
		if position < plan.Size() {
			piece = dump.Piece{Position: position, Data: noise[:min(dump.PieceSize, plan.Size()-position)]}
			_, _ = random.Read(piece.Data) // never fails
		}
		position = piece.End()
		chunk := harness.Chunk{Iterator: header.Iterator + int64(position), Data: string(plan.Append(nil, piece))}
		if err := s.control.Load(load.Key, chunk); err != nil {
			return err
		}
	}
	return nil
}

// takeIDs returns the first of count ids that the server has not been given.
func (s *server) takeIDs(count uint32) uint32 {
	s.extraIDs += count
	return s.filter.items + s.extraIDs - count
}

// checkHeld looks up some of the filter's items under a key.
func (s *server) checkHeld(key string) error {
	args := []string{"BF.MEXISTS", key}
	for id := range min(s.filter.items, 100) {
		args = append(args, s.filter.kind.Item(id))
	}
	reply, err := s.control.Call(args...)
	if err == nil && strings.Count(string(reply), ":1\r\n") != len(args)-2 {
		err = fmt.Errorf("%q: %w", key, errDenied)
	}
	return err
}

func (s *server) dumpChunks() (chunks []harness.Chunk, err error) {
	err = s.control.Dump(load.Key, func(chunk harness.Chunk) error {
		chunks = append(chunks, chunk)
		return nil
	})
	return chunks, err
}

func (s *server) loadChunks(key string, chunks []harness.Chunk) error {
	for _, chunk := range chunks {
		if err := s.control.Load(key, chunk); err != nil {
			return err
		}
	}
	return nil
}
