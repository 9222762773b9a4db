package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const maxLoaders = 8

// Load puts the snapshot into an empty keyspace, and returns its label.
func (s *Store) Load(ks *keyspace.Keyspace) (Label, error) {
	j := s.begin(context.Background(), nil)
	defer s.mu.Unlock() // with no tidying: a start that fails leaves the files as they were
	m := j.current.Load()
	return m.Label, j.load(m, ks)
}

func (j job) load(m *manifest, ks *keyspace.Keyspace) error {
	s := j.Store
	if m.Keyspace == nil {
		// There may be chunks all the same, from a first snapshot that was interrupted.
		s.orphans = nil
		if len(m.Tables) > 0 {
			s.orphans = []span{{end: address{id: 1<<64 - 1}}}
		}
		return nil
	}
	restorer, err := ks.Restore(m.Keyspace)
	if err != nil {
		return &disk.DamageError{Path: s.path(manifestFile), Cause: err}
	}
	return j.read(m, func(db *database) (err error) {
		err = db.scan([]byte{filterPrefix}, []byte{filterPrefix + 1}, filterKeySize, func(key, value []byte) error {
			return restorer.Filter(parseFilterKey(key), value)
		})
		if restorer.EndFilters(); err == nil {
			s.orphans, err = db.loadChunks(restorer)
		}
		return err
	})
}

// read opens the database of a manifest for the time of a call.
func (j job) read(m *manifest, use func(*database) error) error {
	options := j.pebbleOptions()
	options.ReadOnly = true
	db, err := j.open(m, options)
	if err == nil {
		err = db.close(use(db))
	}
	if damage := (*disk.DamageError)(nil); err != nil && !errors.As(err, &damage) {
		return fmt.Errorf("loading the snapshot in %s: %w", j.Dir, err)
	}
	return err
}

// scan visits a range of keys, all of which have one size unless that is 0.
func (db *database) scan(from, to []byte, keySize int, visit func(key, value []byte) error) error {
	iterator, err := db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return err
	}
	for ok := iterator.First(); ok && err == nil; ok = iterator.Next() {
		var value []byte
		if value, err = iterator.ValueAndErr(); err != nil {
			break
		}
		if key := iterator.Key(); keySize == 0 || len(key) == keySize {
			err = visit(key, value)
		} else {
			err = fmt.Errorf("unknown key %x", key)
		}
	}
	return errors.Join(err, iterator.Close())
}

// loadChunks reads the chunks on several cores, and returns those that belong to no layer.
func (db *database) loadChunks(restorer *keyspace.Restorer) ([]span, error) {
	bounds, err := db.split(min(runtime.GOMAXPROCS(0), maxLoaders))
	if err != nil {
		return nil, err
	}
	orphans := make([][]span, len(bounds)-1)
	var loaders errgroup.Group
	for part := range orphans {
		loaders.Go(func() error {
			loader, adjoining := restorer.NewChunkLoader(), false
			return db.scan(bounds[part], bounds[part+1], chunkKeySize, func(key, value []byte) error {
				at := parseChunkKey(key)
				err := loader.Chunk(at.id, at.layer, at.index, value)
				if !errors.Is(err, keyspace.ErrOrphan) {
					adjoining = false
					return err
				}
				if !adjoining {
					orphans[part] = append(orphans[part], span{start: at})
				}
				orphans[part][len(orphans[part])-1].end, adjoining = at.next(), true
				return nil
			})
		})
	}
	err = loaders.Wait()
	return slices.Concat(orphans...), err
}

// split returns the bounds of at most so many ranges of chunks, with about as many tables in each.
func (db *database) split(parts int) ([][]byte, error) {
	levels, err := db.SSTables()
	if err != nil {
		return nil, err
	}
	var starts [][]byte
	for _, table := range levels[len(levels)-1] {
		if key := table.Smallest.UserKey; key[0] == chunkPrefix {
			starts = append(starts, key)
		}
	}
	bounds := [][]byte{{chunkPrefix}}
	for part := 1; part < parts && len(starts) > 1; part++ {
		bounds = append(bounds, starts[part*len(starts)/parts])
	}
	return slices.CompactFunc(append(bounds, []byte{chunkPrefix + 1}), bytes.Equal), nil
}
