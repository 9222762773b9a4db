package main

import (
	"errors"

	"github.com/bloomd-io/bloomd/bench/internal/load"
)

// sparseRows are about a large filter that holds next to nothing.
func sparseRows() []row {
	job := func(take trial) serverJob {
		return serverJob{setup: setup{name: "sparse", noRewrite: true}, filter: filter{errorRate: 0.01, capacity: 500e6}, trial: take, changesFilter: true}
	}
	return []row{
		// Memory comes first, while no earlier filter is being freed.
		{name: "sparse/first-100-adds-memory", unit: bytesUsed, target: 1, once: true, job: job(firstAddsMemory)},
		{name: "sparse/first-100-adds", unit: seconds, target: 1, job: job(firstAdds)},
	}
}

// firstAdds gives the time of 100 adds, each of which waits for its reply.
func firstAdds(s *server) (sample, error) {
	return s.timed(func() error {
		for id := range uint32(100) {
			if err := s.call("BF.ADD", load.Key, s.filter.kind.Item(id)); err != nil {
				return err
			}
		}
		return nil
	})
}

// firstAddsMemory gives what they add to the resident memory.
func firstAddsMemory(s *server) (sample, error) {
	before, beforeErr := residentMemory(s)
	_, addErr := firstAdds(s)
	after, afterErr := residentMemory(s)
	return sample{value: after.value - before.value}, errors.Join(beforeErr, addErr, afterErr)
}
