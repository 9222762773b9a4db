package main

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// loadPeersFilter loads the dump of a filter that a peer built. The peer takes
// most of a run's time to fill one, so the dump is kept in the user's cache.
func (s *server) loadPeersFilter(f filter) error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	path := filepath.Join(cache, "bloomd-bench", fmt.Sprintf("%g-%d-%d-%d-kind%d.gob", f.errorRate, f.capacity, f.expansion, f.items, f.kind))
	chunks, err := readChunks(path)
	if err != nil {
		if len(s.lab.servers) < 2 {
			return errors.New("an imported filter needs --peer")
		}
		if chunks, err = s.lab.servers[1].buildChunks(f, path); err != nil {
			return err
		}
	}
	if err := s.call("DEL", load.Key); err != nil {
		return err
	}
	return s.loadChunks(load.Key, chunks)
}

func readChunks(path string) (chunks []harness.Chunk, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	err = gob.NewDecoder(file).Decode(&chunks)
	return chunks, err
}

// buildChunks builds a filter and writes its dump to a file.
func (s *server) buildChunks(f filter, path string) ([]harness.Chunk, error) {
	s.filter = nil
	if err := cmp.Or(s.call("FLUSHALL"), s.build(f), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return nil, err
	}
	chunks, err := s.dumpChunks()
	if err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return chunks, errors.Join(gob.NewEncoder(file).Encode(chunks), file.Close())
}
