package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/cockroachdb/pebble/v2"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

// A repack gives space back on a disk that has none for a compaction. It replaces
// one file at a time by what is live in its ranges of keys, and only where that is
// smaller. So each commit frees space, and none needs more than one table's.

// tableOverhead is what even the smallest table takes of a file system.
const tableOverhead = 4 << 10

// Reclaim frees the chunks of the filters and layers that are gone by the time of snap,
// which it finishes without storing. It works where a Save has no room.
//
// The snapshot then lacks their bits. That is harmless once their deletion is
// durable in the log, which sync sees to: replay deletes them again.
func (s *Store) Reclaim(ctx context.Context, snap *keyspace.Snapshot, sync func() error) error {
	j := s.begin(ctx, disk.NewPacer(nil))
	defer j.end()
	j.tidy()
	found := &deletionFinder{job: j}
	err := snap.Walk(found)
	if snap.Finish(false); err != nil {
		return err
	}
	spans := append(found.spans, j.orphans...)
	if len(spans) == 0 || len(j.current.Load().Tables) == 0 {
		return nil
	}
	if err := sync(); err != nil {
		return err
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start.compare(b.start) })
	var dead deletions
	for _, chunks := range spans {
		dead.drop(chunks)
	}
	return j.repack(dead, func(f *tableFile) bool { return slices.ContainsFunc(f.ranges, dead.overlap) })
}

// A deletionFinder is the [keyspace.Sink] that keeps only the deletions.
type deletionFinder struct {
	job
	deletions
}

func (f *deletionFinder) Filter(id uint64, _ []byte, firstLayer uint64) error {
	f.dropLayers(id, firstLayer)
	return f.step()
}

func (f *deletionFinder) Delete(id uint64) error {
	f.dropFilter(id)
	return nil
}

func (f *deletionFinder) Chunk(_, _, _ uint64, _ []byte) error { return f.step() }

// repackGarbage frees what committed snapshots have deleted or replaced.
func (j job) repackGarbage() error {
	anywhere := j.current.Load().Garbage > 0
	err := j.repack(deletions{}, func(f *tableFile) bool { return anywhere || f.virtual })
	if err != nil || !anywhere {
		return err
	}
	next := *j.current.Load()
	next.Garbage = 0
	return j.commit(&next)
}

// A tableFile is a file, and the ranges of keys for which the database uses it.
type tableFile struct {
	number  uint64
	ranges  []pebble.KeyRange
	virtual bool  // some of it has been replaced
	live    int64 // about the size of the tables that would replace it
}

func (j job) repack(dead deletions, consider func(*tableFile) bool) error {
	files, err := j.wastefulFiles(dead, consider)
	for err == nil && len(files) > 0 {
		// Those with nothing live come first, and go in one commit.
		n := max(1, sort.Search(len(files), func(i int) bool { return files[i].live > 0 }))
		if _, exists := j.current.Load().Tables[files[0].number]; exists {
			err = j.change(j.pebbleOptions(), func(db *database, _ *manifest) error { return j.rewrite(db, files[:n], dead) })
		}
		files = files[n:]
	}
	return err
}

// wastefulFiles returns the files that are worth replacing, the cheapest first.
func (j job) wastefulFiles(dead deletions, consider func(*tableFile) bool) (wasteful []*tableFile, err error) {
	m := j.current.Load()
	err = j.read(m, func(db *database) error {
		files, err := db.files()
		if err != nil {
			return err
		}
		for _, f := range files {
			if !consider(f) {
				continue
			}
			size := m.Tables[f.number]
			if err := db.measure(f, dead, size-size/garbageShare); err == nil {
				wasteful = append(wasteful, f)
			} else if !errors.Is(err, errMostlyLive) {
				return err
			}
		}
		return nil
	})
	slices.SortFunc(wasteful, func(a, b *tableFile) int {
		return cmp.Or(cmp.Compare(a.live, b.live), cmp.Compare(a.number, b.number))
	})
	return wasteful, err
}

var errMostlyLive = errors.New("the file is not worth replacing")

// measure sets a file's live bytes, and gives up when they reach a limit.
func (db *database) measure(f *tableFile, dead deletions, limit int64) error {
	for _, keys := range f.ranges {
		overhead := tableOverhead
		err := db.scanLive(keys, dead, func(key, value []byte) error {
			if f.live, overhead = f.live+int64(len(key)+len(value)+overhead), 0; f.live >= limit {
				return errMostlyLive
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (db *database) files() ([]*tableFile, error) {
	levels, err := db.SSTables()
	files := map[uint64]*tableFile{}
	for _, table := range slices.Concat(levels...) {
		number := uint64(table.BackingSSTNum)
		if files[number] == nil {
			files[number] = &tableFile{number: number, virtual: table.Virtual}
		}
		keys := pebble.KeyRange{Start: bytes.Clone(table.Smallest.UserKey), End: bytes.Clone(table.Largest.UserKey)}
		if !table.Largest.IsExclusiveSentinel() {
			keys.End = append(keys.End, 0)
		}
		files[number].ranges = append(files[number].ranges, keys)
	}
	return slices.Collect(maps.Values(files)), err
}

// rewrite replaces all that any table holds in the files' ranges by what is live there.
func (j job) rewrite(db *database, files []*tableFile, dead deletions) error {
	for _, f := range files {
		for i, keys := range f.ranges {
			live := staging{job: j, series: fmt.Sprintf("live-%d-%d", f.number, i)}
			err := errors.Join(db.scanLive(keys, dead, live.set), live.finish())
			if err != nil {
				return err
			}
			if err := errors.Join(db.Excise(db.ctx, keys), live.ingest(db)); err != nil {
				return err
			}
		}
	}
	return nil
}

// scanLive visits a range of keys, and skips the dead chunks without reading them.
func (db *database) scanLive(keys pebble.KeyRange, dead deletions, visit func(key, value []byte) error) error {
	from := keys.Start
	for _, chunks := range dead.spans[dead.firstAfter(from):] {
		start := chunks.start.key()
		if bytes.Compare(start, keys.End) >= 0 {
			break
		}
		if bytes.Compare(from, start) < 0 {
			if err := db.scan(from, start, 0, visit); err != nil {
				return err
			}
		}
		from = chunks.end.key()
	}
	if bytes.Compare(from, keys.End) >= 0 {
		return nil
	}
	return db.scan(from, keys.End, 0, visit)
}

// firstAfter returns the index of the first span that ends after a key.
func (d *deletions) firstAfter(key []byte) int {
	return sort.Search(len(d.spans), func(i int) bool { return bytes.Compare(d.spans[i].end.key(), key) > 0 })
}

func (d *deletions) overlap(keys pebble.KeyRange) bool {
	i := d.firstAfter(keys.Start)
	return i < len(d.spans) && bytes.Compare(d.spans[i].start.key(), keys.End) < 0
}
