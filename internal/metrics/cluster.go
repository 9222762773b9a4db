package metrics

import "github.com/bloomd-io/bloomd/internal/cluster"

// cluster reports the cluster as this node knows it. A group with no other shard is a cluster of one.
func (s scrape) cluster(group string, h cluster.Health) {
	labels := label{"group_id": group}
	s.gauge("cluster_shards", "Shards of the cluster.", float64(h.Shards), labels)
	s.gauge("cluster_slots_owned", "Slots of this shard.", float64(h.Owned), labels)
	s.gauge("cluster_slots_unserved", "Slots that have no owner, or whose shard does not answer this node.", float64(h.Unserved), labels)
	s.gauge("cluster_slots_moving", "Slots that are moving to or from this shard.", float64(h.Moving), labels)
	s.gauge("cluster_move_stalled_seconds", "Time since the move last advanced, on the leader.", h.Stalled.Seconds(), labels)
	s.gauge("cluster_move_backlog_bytes", "Memory of the changes that wait to be sent to the move's target.", float64(h.Backlog), labels)
}
