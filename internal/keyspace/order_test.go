package keyspace

import (
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"
)

// The keyspaces stand for the nodes of a group, or for one node before and after a restart.
func TestACursorMeansTheSameInEveryKeyspace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		staying := items("staying %d", 0, 1+random.IntN(200))
		var nodes [3]*Session
		for i := range nodes {
			nodes[i], _ = start(t, Options{})
			for _, n := range random.Perm(len(staying)) {
				add(t, nodes[i], string(staying[n]), nil)
			}
		}
		seen := map[string]int{}
		for cursor := uint64(0); ; {
			s := nodes[random.IntN(len(nodes))]
			if cursor = s.Scan(cursor, 1+random.IntN(20), func(key string) { seen[key]++ }); cursor == 0 {
				break
			}
			// Enough to make the tables grow and shrink.
			passing := items("passing %d", 0, random.IntN(300))
			for _, key := range passing[:len(passing)*random.IntN(2)] {
				add(t, s, string(key), nil)
			}
			_, err := s.Delete(passing[random.IntN(len(passing)+1):])
			must(t, err)
		}
		for _, key := range staying {
			if seen[string(key)] != 1 {
				t.Fatalf("%s was visited %d times", key, seen[string(key)])
			}
		}
	})
}
