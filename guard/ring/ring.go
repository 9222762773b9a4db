// Package ring is a consistent-hash ring with virtual nodes, for go-redis:
//
//	redis.NewRing(&redis.RingOptions{Addrs: addrs, NewConsistentHash: ring.New})
//
// go-redis checks the nodes' health and calls New again with those that are
// alive. A key's node depends on the set of names alone, so clients agree.
package ring

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"
)

// A node's share has a relative deviation of 1/sqrt(virtualNodes), or 2.2%.
const virtualNodes = 2048

// A circle gives a key to the first point at or after the key's hash.
type circle struct {
	hashes []uint64 // ascending
	nodes  []string // nodes[i] owns hashes[i]
}

// New returns the ring of the named nodes.
func New(nodes []string) redis.ConsistentHash {
	type point struct {
		hash uint64
		node string
	}
	points := make([]point, 0, len(nodes)*virtualNodes)
	for _, node := range nodes {
		for i := range virtualNodes {
			points = append(points, point{xxhash.Sum64String(strconv.Itoa(i) + ":" + node), node})
		}
	}
	slices.SortFunc(points, func(a, b point) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.node, b.node))
	})
	c := &circle{hashes: make([]uint64, len(points)), nodes: make([]string, len(points))}
	for i, p := range points {
		c.hashes[i], c.nodes[i] = p.hash, p.node
	}
	return c
}

// Get returns the node of a key, or "" if there are no nodes.
func (c *circle) Get(key string) string {
	if len(c.nodes) == 0 {
		return ""
	}
	i, _ := slices.BinarySearch(c.hashes, xxhash.Sum64String(key))
	return c.nodes[i%len(c.nodes)]
}
