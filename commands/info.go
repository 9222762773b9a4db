package commands

import (
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"
	"github.com/prometheus/procfs"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// A report is the text of INFO, being written.
type report struct {
	text   strings.Builder
	engine *session.Engine
	stats  session.Stats
}

var sections = []struct {
	title     string
	write     func(*report)
	byDefault bool
}{
	{"Server", (*report).server, true},
	{"Clients", (*report).clients, true},
	{"Memory", (*report).memory, true},
	{"Persistence", (*report).persistence, true},
	{"Stats", (*report).counters, true},
	{"Replication", (*report).replication, true},
	{"CPU", (*report).cpu, true},
	{"Modules", (*report).modules, true},
	{"Commandstats", (*report).commands, false},
	{"Errorstats", (*report).errors, true},
	{"Cluster", (*report).cluster, true},
	{"Keyspace", (*report).keyspace, true},
}

// INFO [section [section ...]]
func info(s *session.Session, args [][]byte) error {
	asked := func(name string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return resp.Is(arg, name) })
	}
	all, usual := asked("all") || asked("everything"), len(args) == 1 || asked("default")

	r := report{engine: s.Engine, stats: s.Stats()}
	for _, section := range sections {
		if all || usual && section.byDefault || asked(strings.ToLower(section.title)) {
			if r.text.Len() > 0 {
				r.text.WriteString("\r\n")
			}
			r.text.WriteString("# " + section.title + "\r\n")
			section.write(&r)
		}
	}
	s.Reply.Text(r.text.String())
	return nil
}

func (r *report) field(name string, value any) {
	fmt.Fprintf(&r.text, "%s:%s\r\n", name, strings.Join(strings.Fields(fmt.Sprint(value)), " "))
}

func (r *report) flag(name string, set bool) {
	if set {
		r.field(name, 1)
	} else {
		r.field(name, 0)
	}
}

func (r *report) size(name string, bytes int64) {
	r.field(name, bytes)
	r.field(name+"_human", units.CustomSize("%.2f%s", float64(bytes), 1024, []string{"B", "K", "M", "G", "T", "P", "E"}))
}

// outcome writes whether something works, and why not.
func (r *report) outcome(name string, err error) {
	if err == nil {
		r.field(name+"_status", "ok")
	} else {
		r.field(name+"_status", "err")
		r.field(name+"_error", err)
	}
}

func (r *report) server() {
	mode, _ := modeAndRole(r.engine)
	r.field("redis_version", redisVersion)
	r.field("server_name", "bloomd")
	r.field("bloomd_version", r.engine.Options.Version)
	r.field("redis_mode", mode)
	r.field("os", runtime.GOOS+" "+runtime.GOARCH)
	r.field("arch_bits", strconv.IntSize)
	r.field("go_version", runtime.Version())
	r.field("process_id", os.Getpid())
	r.field("run_id", r.engine.RunID)
	r.field("tcp_port", r.engine.Options.Port)
	r.field("server_time_usec", time.Now().UnixMicro())
	r.field("uptime_in_seconds", int64(r.engine.Uptime()/time.Second))
	r.field("uptime_in_days", int64(r.engine.Uptime()/(24*time.Hour)))
	r.field("goroutines", runtime.NumGoroutine())
}

func (r *report) clients() {
	sessions := r.engine.Sessions()
	r.field("connected_clients", len(sessions))
	tracking := slices.DeleteFunc(sessions, func(s *session.Session) bool { return !s.State().Tracking })
	r.field("maxclients", r.engine.Options.MaxClients)
	r.field("blocked_clients", r.stats.Blocked)
	r.field("monitor_clients", r.stats.Monitors)
	r.field("tracking_clients", len(tracking))
	r.field("clients_waiting_for_memory", r.stats.Buffers.Waiting)
	mirrors := r.stats.Keyspace.Mirrors
	r.field("mirrors", mirrors.Mirrors)
	r.field("mirror_leases", mirrors.Leases)
	r.field("mirrored_keys", mirrors.Keys)
	r.field("mirror_memory", mirrors.Memory)
	r.field("mirror_waits", mirrors.Waits)
	r.field("mirror_wait_usec", mirrors.WaitTime.Microseconds())
	r.field("mirror_timeouts", mirrors.Timeouts)
}

// process returns what the system knows of the process, where it has /proc.
func process() (procfs.ProcStat, bool) {
	self, err := procfs.Self()
	if err != nil {
		return procfs.ProcStat{}, false
	}
	stat, err := self.Stat()
	return stat, err == nil
}

var systemMemory = sync.OnceValue(budget.ProcessLimit)

func (r *report) memory() {
	r.size("used_memory", r.stats.Keyspace.Memory)
	if stat, ok := process(); ok {
		r.size("used_memory_rss", int64(stat.ResidentMemory()))
	}
	r.size("used_memory_peak", r.stats.Keyspace.PeakMemory)
	r.size("total_system_memory", systemMemory())
	r.size("maxmemory", r.stats.Keyspace.MaxMemory)
	r.field("maxmemory_policy", "noeviction")
	scripts, scriptBytes := r.engine.Scripts.Stats()
	r.field("number_of_cached_scripts", scripts)
	r.size("used_memory_scripts", scriptBytes)
	r.field("mem_clients_normal", r.stats.Buffers.Used)
	r.size("maxmemory_clients", r.stats.Buffers.Limit)
}

func (r *report) persistence() {
	status := r.stats.Storage
	r.field("loading", 0) // nothing is answered until the data is loaded
	r.flag("rdb_bgsave_in_progress", status.Saving)
	r.field("rdb_last_save_time", status.LastSave.Unix())
	r.outcome("rdb_last_bgsave", status.SaveError)
	r.field("rdb_saves", status.Saves)
	r.flag("aof_enabled", r.stats.Stored)
	r.field("aof_rewrite_in_progress", 0) // the journal is never rewritten
	r.outcome("aof_last_write", status.WriteError)
	if r.stats.Stored {
		r.field("rdb_last_bgsave_time_sec", int64(status.LastSaveDuration.Round(time.Second)/time.Second))
		r.field("aof_current_size", status.JournalBytes)
		r.field("appendfsync", status.Fsync)
		r.field("journal_unsaved_bytes", status.UnsavedBytes)
		r.field("journal_written_bytes", status.WrittenBytes)
		r.field("journal_syncs", status.Syncs)
		r.field("snapshot_bytes", status.SnapshotBytes)
		r.field("snapshot_failures", status.SaveFailures)
	}
}

func (r *report) counters() {
	var calls uint64
	for _, command := range r.stats.Commands {
		calls += command.Calls
	}
	r.field("total_connections_received", r.stats.Accepted)
	r.field("total_commands_processed", calls)
	r.field("instantaneous_ops_per_sec", int64(math.Round(r.stats.Rates.Commands)))
	r.field("instantaneous_input_kbps", fmt.Sprintf("%.2f", r.stats.Rates.InputBytes/1024))
	r.field("instantaneous_output_kbps", fmt.Sprintf("%.2f", r.stats.Rates.OutputBytes/1024))
	r.field("total_net_input_bytes", r.stats.InputBytes)
	r.field("total_net_output_bytes", r.stats.OutputBytes)
	r.field("total_error_replies", r.stats.Errors)
	r.field("rejected_connections", r.stats.Rejected)
	r.field("expired_keys", r.stats.Keyspace.Expired)
	r.field("evicted_keys", 0) // no filter ever is
	r.field("keyspace_hits", r.stats.KeyHits)
	r.field("keyspace_misses", r.stats.KeyMisses)
	r.field("pubsub_channels", 0) // there is no SUBSCRIBE
	r.field("pubsub_patterns", 0)
	r.field("evicted_clients", r.stats.Buffers.Evictions)
	r.field("client_memory_waits", r.stats.Buffers.Waits)
	r.field("client_memory_refusals", r.stats.Buffers.Refusals)
	r.field("bf_lookup_hits", r.stats.Hits)
	r.field("bf_lookup_misses", r.stats.Lookups-r.stats.Hits)
	r.field("bf_adds_new", r.stats.Added)
	r.field("bf_adds_seen", r.stats.Adds-r.stats.Added)
}

func (r *report) cpu() {
	const ticksPerSecond = 100
	if stat, ok := process(); ok {
		r.field("used_cpu_sys", fmt.Sprintf("%.6f", float64(stat.STime)/ticksPerSecond))
		r.field("used_cpu_user", fmt.Sprintf("%.6f", float64(stat.UTime)/ticksPerSecond))
	}
}

func (r *report) modules() {
	r.field("module", fmt.Sprintf("name=bf,ver=%d,api=1,filters=0,usedby=[],using=[],options=[]", moduleVersion))
}

func (r *report) commands() {
	for _, name := range slices.Sorted(maps.Keys(r.stats.Commands)) {
		stats := r.stats.Commands[name]
		r.field("cmdstat_"+name, fmt.Sprintf("calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d",
			stats.Calls, stats.Share.Microseconds(), stats.Share.Seconds()*1e6/float64(max(stats.Calls, 1)), stats.Rejected, stats.Failed))
	}
}

func (r *report) errors() {
	for i, count := range r.stats.ErrorsByCode {
		if count > 0 {
			r.field("errorstat_"+session.ErrorCodes[i], "count="+strconv.FormatUint(count, 10))
		}
	}
}

func (r *report) keyspace() {
	for db, keys := range r.stats.Keyspace.Keys {
		if keys > 0 {
			// Tools insist on avg_ttl, in which Redis too writes 0 when it has no estimate.
			r.field("db"+strconv.Itoa(db), fmt.Sprintf("keys=%d,expires=%d,avg_ttl=0", keys, r.stats.Keyspace.Expiring[db]))
		}
	}
}
