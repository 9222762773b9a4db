// Package report is the JSON of CLUSTER REPORT, which is a list of shards.
package report

import "github.com/bloomd-io/bloomd/internal/cluster/slot"

// These are the errors, after ERR, that the tools act on.
const (
	ShardDown   = "the slot's shard is not running"
	Busy        = "the shard is busy with a move"
	NoSuchShard = "the cluster has no such shard or node"
)

// ShortID is how many of an id's characters are shown, and the fewest that name a shard.
const ShortID = 8

// A Shard is what a shard says of itself.
type Shard struct {
	ID    string   `json:"id"`
	Nodes []Node   `json:"nodes"`
	Slots [][2]int `json:"slots"`
	// Error says why the shard did not answer. Its nodes and slots are then those last known, and the rest is missing.
	Error string `json:"error,omitempty"`

	Keys      int    `json:"keys"`
	Strays    int    `json:"strays"` // keys that are on their way here, or have left and are being dropped
	Memory    int64  `json:"memory"`
	MaxMemory int64  `json:"maxmemory"`
	Move      *Move  `json:"move,omitempty"`
	Defaults  string `json:"defaults"`           // of new filters, in words
	Outdated  bool   `json:"outdated,omitempty"` // it is an old copy, and waits for a reclaim
	Failure   string `json:"failure,omitempty"`  // why the last move from it was abandoned
	Refusal   string `json:"refusal,omitempty"`  // why its leader serves nothing
	Loads     []Load `json:"loads,omitempty"`    // of the slots that have keys, if they were asked for
}

// A Node is a member of a shard.
type Node struct {
	ID        string `json:"id"`
	Address   string `json:"address"`
	Peer      string `json:"peer"` // its --raft-addr
	Leader    bool   `json:"leader"`
	Reachable bool   `json:"reachable"`
}

// A Move is a move as one side knows it.
type Move struct {
	Source  string   `json:"source"`
	Target  string   `json:"target"`
	Slots   [][2]int `json:"slots"`
	Phase   string   `json:"phase"`
	Attempt uint64   `json:"attempt"`
	Sent    int64    `json:"sent"`    // bytes, at the source
	Total   int64    `json:"total"`   // about how many that will be
	Backlog int64    `json:"backlog"` // bytes that wait in the source's memory
	// Complete says that this side has all filters of the slots, and does not serve them.
	Complete bool `json:"complete"`
}

// A Load is what a slot's keys take.
type Load struct {
	Slot   int   `json:"slot"`
	Keys   int   `json:"keys"`
	Memory int64 `json:"memory"`
}

// SlotSet returns the shard's slots.
func (r *Shard) SlotSet() *slot.Set { return setOf(r.Slots) }

// SlotSet returns the slots that move.
func (m *Move) SlotSet() *slot.Set { return setOf(m.Slots) }

func setOf(ranges [][2]int) *slot.Set {
	slots := new(slot.Set)
	for _, bounds := range ranges {
		slots.Add(max(bounds[0], 0), min(bounds[1], slot.Count-1))
	}
	return slots
}

// Bounds returns the first and the last slot of each range.
func Bounds(slots *slot.Set) [][2]int {
	bounds := [][2]int{}
	for first, last := range slots.Ranges() {
		bounds = append(bounds, [2]int{first, last})
	}
	return bounds
}
