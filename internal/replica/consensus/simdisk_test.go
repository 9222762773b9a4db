package consensus

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// A simDisk is what a node keeps through a crash: a journal and a snapshot.
type simDisk struct {
	records  []simRecord
	synced   int // how many of the records
	end      uint64
	snapshot simSnapshot
	label    Label
	replay   uint64 // where replay starts
	full     bool
	damaged  bool
	scans    int
}

type simRecord struct {
	start uint64
	data  []byte
}

func (d *simDisk) Append(record []byte) uint64 {
	d.records = append(d.records, simRecord{d.end, bytes.Clone(record)})
	d.end += uint64(len(record))
	return d.end
}

func (d *simDisk) Scan(from uint64, visit func([]byte) bool) error {
	i := slices.IndexFunc(d.records, func(r simRecord) bool { return r.start == from })
	if d.scans++; i < 0 || d.damaged {
		return fmt.Errorf("no record starts at %d", from)
	}
	for ; i < d.synced && visit(d.records[i].data); i++ {
	}
	return nil
}

func (d *simDisk) sync() { d.synced = len(d.records) }

// crash keeps some of the records that were not synced.
func (d *simDisk) crash(kept int) {
	if d.synced += kept; d.synced < len(d.records) {
		d.end, d.records = d.records[d.synced].start, d.records[:d.synced]
	}
	d.release(d.replay)
}

func (d *simDisk) release(position uint64) {
	for len(d.records) > 0 && d.records[0].start < position {
		d.records, d.synced = d.records[1:], max(d.synced-1, 0)
	}
}

func (d *simDisk) load(keys *keyspace.Keyspace) (Label, error) {
	s := d.snapshot
	if s.header == nil {
		return d.label, nil
	}
	restorer, err := keys.Restore(s.header)
	if err != nil {
		return d.label, err
	}
	for _, id := range slices.Sorted(maps.Keys(s.filters)) {
		err = errors.Join(err, restorer.Filter(id, s.filters[id]))
	}
	restorer.EndFilters()
	for at, data := range s.chunks {
		err = errors.Join(err, restorer.NewChunkLoader().Chunk(at[0], at[1], at[2], data))
	}
	return d.label, err
}

// A simSnapshot is a keyspace.Sink that lets other things happen after each call. A stored one is never changed.
type simSnapshot struct {
	header    []byte
	filters   map[uint64][]byte
	chunks    map[[3]uint64][]byte
	meanwhile func()
}

func (s simSnapshot) next(header []byte, meanwhile func()) simSnapshot {
	next := simSnapshot{header, map[uint64][]byte{}, map[[3]uint64][]byte{}, meanwhile}
	maps.Copy(next.filters, s.filters)
	maps.Copy(next.chunks, s.chunks)
	return next
}

func (s simSnapshot) Filter(id uint64, description []byte, _ uint64) error {
	s.filters[id] = bytes.Clone(description)
	s.meanwhile()
	return nil
}

func (s simSnapshot) Chunk(id, layer, index uint64, data []byte) error {
	s.chunks[[3]uint64{id, layer, index}] = bytes.Clone(data)
	s.meanwhile()
	return nil
}

func (s simSnapshot) Delete(id uint64) error {
	delete(s.filters, id)
	maps.DeleteFunc(s.chunks, func(at [3]uint64, _ []byte) bool { return at[0] == id })
	s.meanwhile()
	return nil
}
