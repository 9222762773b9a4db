// Package metrics serves a server's figures to Prometheus, and its health to
// load balancers. It reads the counts that INFO reads, when it is asked, so
// commands cost the same with it and without.
package metrics

import (
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/storage"
)

// A Source has a server's figures.
type Source struct {
	Stats    func() session.Stats
	Census   func() keyspace.Census
	Storage  func() storage.Status
	ReloadOK func() bool
	Group    route.Group   // nil on a single node
	Cluster  *cluster.Node // likewise
}

// SourceOf returns an engine's Source. None of its functions waits long for a script or a transaction.
func SourceOf(e *session.Engine, reloadOK func() bool) Source {
	keys := recent(e.Options.Keyspace.Stats)
	return Source{
		Stats:  func() session.Stats { return e.StatsWith(keys()) },
		Census: recent(e.Options.Keyspace.Census), Storage: e.StorageStatus, ReloadOK: reloadOK, Group: e.Options.Group, Cluster: e.Options.Cluster,
	}
}

// refusal returns why the server takes no writes, or nil.
func (s Source) refusal() error {
	if err := s.Storage().WriteError; err != nil || s.Group == nil {
		return err
	}
	if !s.Group.Status().Serving {
		return route.ErrUnavailable
	}
	return s.Cluster.Refusal()
}

// NewServer returns an HTTP server with /metrics and /healthz.
func NewServer(source Source, version string, logger *slog.Logger) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector{source, version},
	)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := source.refusal(); err != nil {
			http.Error(w, "writes are refused: "+err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	return &http.Server{
		Handler: mux, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn), MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
	}
}

type collector struct {
	Source
	version string
}

// Describe leaves the collector unchecked: which metrics there are changes with the commands and the members.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape(out)
	s.all(c.Stats(), c.version)
	s.census(c.Census())
	s.flag("reload_last_ok", "0 if the last reload of certificates, passwords and users failed.", c.ReloadOK())
	if c.Group != nil {
		status := c.Group.Status()
		s.group(status)
		s.cluster(status.Group, c.Cluster.Health())
	}
}

// A scrape takes the metrics of one request. No label's value comes from a client.
type scrape chan<- prometheus.Metric

// A label is a name with its value.
type label = prometheus.Labels

func describe(name, help string, labels label) *prometheus.Desc {
	return prometheus.NewDesc("bloomd_"+name, help, nil, labels)
}

func (s scrape) counter(name, help string, value uint64, labels label) {
	s <- prometheus.MustNewConstMetric(describe(name+"_total", help, labels), prometheus.CounterValue, float64(value))
}

func (s scrape) gauge(name, help string, value float64, labels label) {
	s <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.GaugeValue, value)
}

func (s scrape) flag(name, help string, set bool) { s.gauge(name, help, number(set), nil) }

func number(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func (s scrape) all(stats session.Stats, version string) {
	s.gauge("build_info", "Always 1, with the version as a label.", 1, label{"version": version})
	for name, command := range stats.Commands {
		if command.Calls > 0 {
			s.command(name, command)
		}
	}
	const lookups, adds = "Items looked up, by whether they were found.", "Items added, by whether they were new."
	s.counter("lookups", lookups, stats.Hits, label{"result": "hit"})
	s.counter("lookups", lookups, stats.Lookups-stats.Hits, label{"result": "miss"})
	s.counter("adds", adds, stats.Added, label{"result": "new"})
	s.counter("adds", adds, stats.Adds-stats.Added, label{"result": "seen"})
	s.counter("error_replies", "Error replies.", stats.Errors, nil)
	for i, code := range session.ErrorCodes {
		s.counter("errors", "Error replies, by their first word.", stats.ErrorsByCode[i], label{"code": code})
	}
	const reads = "Keys that reads have named, by whether they existed."
	s.counter("key_reads", reads, stats.KeyHits, label{"result": "hit"})
	s.counter("key_reads", reads, stats.KeyMisses, label{"result": "miss"})
	s.counter("slowlog_entries", "Entries made in the slow log.", stats.Slow, nil)
	s.counter("scripts_timed_out", "Scripts that were ended at their time limit.", stats.ScriptsTimedOut, nil)
	s.gauge("monitor_clients", "Clients that have sent MONITOR.", float64(stats.Monitors), nil)
	s.counter("monitor_dropped_commands", "Commands that a monitoring client read too slowly to be shown.", stats.DroppedLines, nil)

	s.gauge("connected_clients", "Open connections.", float64(stats.Clients), nil)
	s.counter("connections_accepted", "Connections accepted.", stats.Accepted, nil)
	s.counter("connections_rejected", "Connections refused because of maxclients or maxmemory-clients.", stats.Rejected, nil)
	s.counter("net_input_bytes", "Bytes of requests.", stats.InputBytes, nil)
	s.counter("net_output_bytes", "Bytes of replies.", stats.OutputBytes, nil)

	s.gauge("memory_used_bytes", "Memory of all filters, as maxmemory counts it.", float64(stats.Keyspace.Memory), nil)
	s.gauge("memory_peak_bytes", "The most memory that the filters have had.", float64(stats.Keyspace.PeakMemory), nil)
	s.gauge("memory_max_bytes", "The maxmemory setting; 0 is no limit.", float64(stats.Keyspace.MaxMemory), nil)
	s.buffers(stats.Buffers)
	s.mirrors(stats.Keyspace.Mirrors)
	s.counter("expired_keys", "Keys that expired.", stats.Keyspace.Expired, nil)
	for db, keys := range stats.Keyspace.Keys {
		if keys > 0 || db == 0 {
			s.gauge("keys", "Filters in a database.", float64(keys), label{"db": strconv.Itoa(db)})
		}
	}
	if stats.Stored {
		s.storage(stats)
	}
}

func (s scrape) census(c keyspace.Census) {
	const near = "Filters at 90% of their present capacity or more, by whether they can grow."
	s.gauge("filters_near_capacity", near, float64(c.NearGrowth), label{"scaling": "true"})
	s.gauge("filters_near_capacity", near, float64(c.NearFull), label{"scaling": "false"})
	s.gauge("filters_full", "Non-scaling filters that refuse new items.", float64(c.Full), nil)
	s.gauge("filters_overgrown", "Filters with 10 times the items that they were made for, or more.", float64(c.Overgrown), nil)
	s.gauge("filters_counted_timestamp_seconds", "When the filters were counted.", float64(c.At.Unix()), nil)
}

func (s scrape) mirrors(stats keyspace.MirrorStats) {
	const mirrors = "Mirrors that this node knows, by whether they hold a lease."
	s.gauge("mirrors", mirrors, float64(stats.Leases), label{"leased": "true"})
	s.gauge("mirrors", mirrors, float64(stats.Mirrors-stats.Leases), label{"leased": "false"})
	s.gauge("mirrored_keys", "Names that have had a mirror of late.", float64(stats.Keys), nil)
	s.gauge("mirror_memory_bytes", "Memory of the changes that are kept for mirrors.", float64(stats.Memory), nil)
	s.counter("mirror_waits", "Batches of writes that waited for mirrors.", stats.Waits, nil)
	s.counter("mirror_timeouts", "Batches of writes that waited until a lease ran out.", stats.Timeouts, nil)
	waited := describe("mirror_wait_seconds_total", "Time that batches of writes waited for mirrors.", nil)
	s <- prometheus.MustNewConstMetric(waited, prometheus.CounterValue, stats.WaitTime.Seconds())
}

func (s scrape) buffers(stats budget.Stats) {
	s.gauge("client_memory_used_bytes", "Memory of all clients, as maxmemory-clients counts it.", float64(stats.Used), nil)
	s.gauge("client_memory_max_bytes", "The maxmemory-clients setting; 0 is no limit.", float64(stats.Limit), nil)
	s.gauge("client_memory_waiting", "Clients that are waiting for memory.", float64(stats.Waiting), nil)
	s.counter("client_memory_waits", "Times that a client had to wait for memory.", stats.Waits, nil)
	s.counter("client_memory_refusals", "Requests refused because they could never fit.", stats.Refusals, nil)
	s.counter("evicted_clients", "Clients cut off because they stalled while others waited for their memory.", stats.Evictions, nil)
}

func (s scrape) command(name string, stats session.CommandStats) {
	labels := label{"command": name}
	s.counter("commands", "Commands run.", stats.Calls, labels)
	buckets := map[float64]uint64{}
	for bound, calls := range stats.Histogram {
		buckets[bound.Seconds()] = calls
	}
	const help = "Time until a command's reply was ready: that of its whole batch, with the wait for the journal."
	s <- prometheus.MustNewConstHistogram(describe("command_duration_seconds", help, labels), stats.Calls, stats.Latency.Seconds(), buckets)
}

func (s scrape) storage(stats session.Stats) {
	status := stats.Storage
	s.flag("journal_writable", "0 while the disk is full or failing.", status.WriteError == nil)
	s.gauge("journal_bytes", "Size of the journal on disk.", float64(status.JournalBytes), nil)
	s.gauge("journal_unsaved_bytes", "Records since the last snapshot, which a restart would replay.", float64(status.UnsavedBytes), nil)
	s.counter("journal_written_bytes", "Records written.", status.WrittenBytes, nil)
	s.counter("journal_syncs", "Times that the journal was synced.", status.Syncs, nil)

	s.flag("snapshot_in_progress", "1 while a snapshot is being written.", status.Saving)
	s.flag("snapshot_last_ok", "0 if the last snapshot failed.", status.SaveError == nil)
	s.gauge("snapshot_bytes", "Size of the snapshot on disk.", float64(status.SnapshotBytes), nil)
	s.gauge("snapshot_last_success_timestamp_seconds", "Time of the last snapshot, or of the start.", float64(status.LastSave.Unix()), nil)
	s.gauge("snapshot_last_duration_seconds", "How long the last snapshot took.", status.LastSaveDuration.Seconds(), nil)
	s.counter("snapshots", "Snapshots written.", status.Saves, nil)
	s.counter("snapshot_failures", "Snapshots that failed.", status.SaveFailures, nil)
}
