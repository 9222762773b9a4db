package main

import (
	"cmp"
	"time"

	"github.com/bloomd-io/bloomd/bench/internal/load"
)

// restart gives the time from the start of the process to its first right answer.
// bloomd starts from its last snapshot, and the peer from its RDB file.
func restart(s *server) (sample, error) {
	node := s.nodes[0]
	if s.isPeer() && !s.startsFromRDB {
		if err := s.call("SAVE"); err != nil {
			return sample{}, err
		}
		node.Flags, s.startsFromRDB = append(node.Flags, "--appendonly", "no"), true
	}
	if err := node.Stop(); err != nil {
		return sample{}, err
	}
	key := load.Key
	if s.filter.keys > 0 {
		key = load.NumberedKey(s.filter.keys - 1)
	}
	start := time.Now()
	if err := cmp.Or(node.Launch(), s.connect()); err != nil {
		return sample{}, err
	}
	err := s.checkHeld(key)
	return sample{value: time.Since(start).Seconds()}, err
}
