// Package promguard exports a guard's statistics to Prometheus.
package promguard

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bloomd-io/bloomd/guard"
)

// NewCollector returns a collector of the metrics guard_*, each with the label
// guard="name". Pass a guard's Stats method.
func NewCollector(name string, stats func() guard.Stats) prometheus.Collector {
	labels := prometheus.Labels{"guard": name}
	return prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, outcome ...string) {
			metric, err := prometheus.NewConstMetric(desc, kind, value, outcome...)
			if err != nil {
				metric = prometheus.NewInvalidMetric(desc, err)
			}
			metrics <- metric
		}
		counter := func(name, help string, value uint64) {
			send(prometheus.NewDesc("guard_"+name+"_total", help, nil, labels), prometheus.CounterValue, float64(value))
		}
		gauge := func(name, help string, value float64) {
			send(prometheus.NewDesc("guard_"+name, help, nil, labels), prometheus.GaugeValue, value)
		}

		s := stats()
		lookups := prometheus.NewDesc("guard_lookups_total", "Lookups, by how they ended.", []string{"outcome"}, labels)
		for outcome, n := range map[string]uint64{
			"local_hit": s.LocalHits, "shared_hit": s.SharedHits, "stale_hit": s.StaleHits, "loaded": s.Loaded,
			"invalid": s.Invalid, "filtered": s.Filtered, "absent": s.Absent, "blocked": s.Blocked, "failed": s.Failed,
		} {
			send(lookups, prometheus.CounterValue, float64(n), outcome)
		}
		counter("loads", "Queries of the database.", s.Loads)
		counter("load_errors", "Queries of the database that failed.", s.LoadErrors)
		counter("loads_shed", "Loads refused by the limit or the circuit breaker.", s.Shed)
		counter("refreshes", "Keys loaded in the background.", s.Refreshes)
		counter("unfiltered", "Lookups let through for want of a filter to trust.", s.Unfiltered)
		counter("checks", "Denials of the filter that were put to the database.", s.Checks)
		counter("filter_misses", "Rows that exist although the filter denied them.", s.FilterMisses)
		counter("unshared", "Values that stayed out of Redis, because the codec could not keep them.", s.Unshared)
		counter("cache_errors", "Keys that could not be read from Redis or stored there.", s.CacheErrors)
		counter("invalidation_errors", "Keys whose invalidation failed at first.", s.InvalidationErrors)
		counter("rebuilds", "Rebuilds of the filter.", s.Rebuilds)
		counter("rebuild_errors", "Rebuilds of the filter that failed.", s.RebuildErrors)
		gauge("hit_ratio", "Share of the last ten seconds' lookups that were hits.", s.HitRate)
		gauge("absent_ratio", "Share of the last ten seconds' lookups that were not found.", s.AbsentRate)
		gauge("pending_invalidations", "Keys whose invalidation is being retried.", float64(s.PendingInvalidations))
		gauge("local_entries", "Entries in the local cache.", float64(s.LocalEntries))
		gauge("local_bytes", "Estimated size of the local cache.", float64(s.LocalBytes))
		gauge("hot_keys", "Keys that are hot.", float64(s.HotKeys))
		gauge("blocked_callers", "Callers that are blocked.", float64(s.BlockedCallers))
		gauge("filter_ready", "1 if the filter is trusted and reachable.", oneIf(s.FilterReady))
		gauge("cache_tripped", "1 if a circuit breaker on Redis is open.", oneIf(s.CacheTripped))
		gauge("database_tripped", "1 if the circuit breaker on the database is open.", oneIf(s.DatabaseTripped))
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
