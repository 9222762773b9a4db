package conformance

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// observe returns what a server shows its operators of one fixed sequence of commands.
func observe(t *testing.T, server *harness.Server) (shown []string) {
	c, monitor := server.Connect(), server.Connect()
	monitor.Must("MONITOR")
	c.Must("CLIENT", "SETNAME", "operator")
	c.Must("CONFIG", "SET", "slowlog-log-slower-than", "0")
	c.Must("SLOWLOG", "RESET")
	c.Must("CONFIG", "RESETSTAT")
	for _, request := range [][]string{
		{"ECHO", "\"\\\r\n\t\a\b\f\v\x00\x7f\xffé '"}, {"echo", ""}, {"ECHO", strings.Repeat("x", 128)}, {"ECHO", strings.Repeat("x", 129)},
		append([]string{"EXISTS"}, harness.Items("k", 31)...), append([]string{"TOUCH"}, harness.Items("k", 32)...),
		{"AUTH", "user", "password"}, {"NOSUCH"}, {"TTL"}, {"RENAME", "a", "b"}, {"SELECT", "2"}, {"TTL", "a"}, {"WAIT", "0", "0"},
		{"EVAL", "redis.call('EXISTS', KEYS[1]) redis.call('SELECT', 3) return redis.call('TTL', 'b')", "1", "a"},
		{"EVAL", "return redis.error_reply('BUSYKEY mine')", "0"}, {"EVAL", "return redis.call('RENAME', 'a', 'b')", "0"}, {"EVALSHA", strings.Repeat("0", 40), "0"},
		{"MULTI"}, {"SELECT", "1"}, {"PING"}, {"EXEC"}, {"MULTI"}, {"DEL", "a"}, {"DISCARD"}, {"CONFIG", "GET", "databases"}, {"ECHO", "end"},
	} {
		if _, err := c.Do(request...); err != nil {
			t.Fatal(err)
		}
	}
	for line := ""; !strings.HasSuffix(line, `"end"`); {
		line = regexp.MustCompile(`^\d{10}\.\d{6} |`+regexp.QuoteMeta(c.LocalAddr().String())).ReplaceAllString(nextLine(t, monitor), "")
		shown = append(shown, line)
	}
	for i, entry := range c.Must("SLOWLOG", "GET", "-1").Elements() {
		parts := entry.Elements()
		if i == 0 { // Redis names no client for a script's commands
			shown = append(shown, fmt.Sprint(parts[4].Text() == c.LocalAddr().String(), parts[5].Text()))
		}
		if parts[3].Elements()[0].Text() != "EXEC" { // which Redis leaves out
			shown = append(shown, strconv.Quote(string(parts[3])))
		}
	}
	info := c.Must("INFO", "stats", "commandstats", "errorstats").Text()
	figures := regexp.MustCompile(`(?m)^(keyspace_hits|keyspace_misses|total_error_replies|total_commands_processed|errorstat_\w+):\S+|^cmdstat_.*failed_calls=\d+`).FindAllString(info, -1)
	for _, figure := range slices.Sorted(slices.Values(figures)) {
		shown = append(shown, regexp.MustCompile(`usec\w*=[\d.]+,`).ReplaceAllString(figure, ""))
	}
	return shown
}

func nextLine(t *testing.T, monitor *harness.Session) string {
	t.Helper()
	reply, err := monitor.Receive()
	if err != nil {
		t.Fatal(err)
	}
	return reply.Text()
}

func TestMonitorSlowlogAndInfoShowWhatRedisShows(t *testing.T) {
	t.Parallel()
	redis := harness.StartRedis(t)
	if got, want := observe(t, harness.Start(t, "--in-memory")), observe(t, redis); !slices.Equal(got, want) {
		t.Errorf("bloomd:\n%s\n\nRedis:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// scrapeMetrics returns a server's series with their values.
func httpGet(t *testing.T, url string) (status int, body string) {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(page)
}

func scrapeMetrics(t *testing.T, addr string) map[string]float64 {
	t.Helper()
	status, page := httpGet(t, "http://"+addr+"/metrics")
	if status != http.StatusOK {
		t.Fatalf("%d: %s", status, page)
	}
	series := map[string]float64{}
	for _, line := range regexp.MustCompile(`(?m)^(bloomd_\S+) (\S+)$`).FindAllStringSubmatch(page, -1) {
		name := regexp.MustCompile(`\{group_id="[^"]*"\}|group_id="[^"]*",|,member_id="[^"]*"`).ReplaceAllString(line[1], "")
		value, err := strconv.ParseFloat(line[2], 64)
		if err != nil {
			t.Fatal(err)
		}
		series[name] = value
	}
	return series
}

func awaitMetrics(t *testing.T, addr string, want map[string]float64) {
	t.Helper()
	harness.Eventually(t, func() error {
		series := scrapeMetrics(t, addr)
		for name, value := range want {
			if got, ok := series["bloomd_"+name]; !ok || got != value {
				return fmt.Errorf("%s is %v (present: %v), want %v", name, got, ok, value)
			}
		}
		return nil
	})
}

func TestAMonitorThatDoesNotReadStallsNobody(t *testing.T) {
	t.Parallel()
	const sent = 5000
	metrics := harness.Loopback(harness.Port(t))
	server := harness.Start(t, "--in-memory", "--maxmemory-clients", "8mb", "--metrics-addr", metrics)
	c, monitor := server.Connect(), server.Connect()
	monitor.Must("MONITOR")
	for range sent {
		c.Must("BF.EXISTS", "f", strings.Repeat("x", 4000))
	}
	c.Must("ECHO", strings.Repeat("x", 1<<20)) // which needs most of the clients' memory
	series := scrapeMetrics(t, metrics)
	if waits, found := series["bloomd_client_memory_waits_total"]; !found || waits > 0 || series["bloomd_monitor_dropped_commands_total"] == 0 {
		t.Errorf("%v waits (present: %v), and %v commands dropped", waits, found, series["bloomd_monitor_dropped_commands_total"])
	}
	for seen := 0; seen < sent+1; {
		dropped := 1
		_, note, _ := strings.Cut(nextLine(t, monitor), "[0 bloomd] ")
		_, _ = fmt.Sscanf(note, `"... (%d commands dropped)"`, &dropped)
		seen += dropped
	}
	if c.Must("PING"); !strings.HasSuffix(nextLine(t, monitor), `] "PING"`) {
		t.Error("the monitor does not go on with the next command")
	}
}

func TestResetStatLeavesPrometheusCountersAlone(t *testing.T) {
	t.Parallel()
	metrics := harness.Loopback(harness.Port(t))
	c := harness.Start(t, "--metrics-addr", metrics).Connect()
	c.Must("BF.INSERT", "f", "CAPACITY", "2", "NONSCALING", "ITEMS", "a", "b")
	c.Refused("WRONGTYPE", "GET", "f")
	c.Must("SAVE")
	before := scrapeMetrics(t, metrics)
	c.Must("CONFIG", "RESETSTAT")
	after := scrapeMetrics(t, metrics)
	for name, value := range before {
		if strings.Contains(name, "_total") && after[name] < value {
			t.Errorf("%s went from %v to %v", name, value, after[name])
		}
	}
	awaitMetrics(t, metrics, map[string]float64{`errors_total{code="WRONGTYPE"}`: 1, `errors_total{code="OOM"}`: 0, "filters_full": 1})
	info, err := c.Info()
	for _, field := range []string{"total_error_replies", "total_connections_received", "bf_adds_new", "keyspace_hits", "rdb_saves"} {
		if info[field] != "0" {
			t.Errorf("%s is %q (%v)", field, info[field], err)
		}
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	if output, err := exec.Command(testenv.Program(t, "promtool"), "test", "rules", "../packaging/prometheus/alerts_test.yml").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

// checkNamedMetrics fails unless a node of a group has every metric that the alert rules use, and only documented ones.
func checkNamedMetrics(t *testing.T, series map[string]float64) {
	rules, err := os.ReadFile("../packaging/prometheus/alerts.yml")
	manual, manualErr := os.ReadFile("../docs/monitoring.md")
	if err != nil || manualErr != nil {
		t.Fatal(err, manualErr)
	}
	names := map[string]bool{}
	for name := range series {
		name, _, _ = strings.Cut(name, "{")
		if names[name] = true; (strings.HasPrefix(name, "bloomd_group_") || strings.HasPrefix(name, "bloomd_cluster_")) && !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}
	for _, name := range regexp.MustCompile(`bloomd_\w+`).FindAllString(string(rules), -1) {
		if !names[name] {
			t.Errorf("the rules use %s, which does not exist", name)
		}
	}
}

func TestOperatorsSeeAGroup(t *testing.T) {
	t.Parallel()
	g, metrics := harness.NewGroup(t, 3, longElectionTimeout...), map[*harness.Node]string{}
	for _, node := range g.Nodes {
		metrics[node] = harness.Loopback(harness.Port(t))
		node.Flags = append(node.Flags, "--metrics-addr", metrics[node])
	}
	g.Start()
	leader, follower, other := groupRoles(g)
	c, monitors := follower.Connect(), []*harness.Session{leader.Connect(), follower.Connect()}
	for _, monitor := range monitors {
		monitor.Must("MONITOR")
	}

	// What a follower passes on is shown once, by the leader, as its client's.
	c.Must("BF.RESERVE", "f", "0.01", "2000000")
	c.Must("MULTI")
	c.Must("BF.ADD", "f", "a")
	c.Must("PING")
	c.Must("EXEC")
	c.Want(":1\r\n", "COPY", "f", "copy")
	c.Want(":2\r\n", "WAIT", "2", "0")
	for i, names := range [][]string{{"BF.RESERVE", "BF.ADD", "EXEC", "COPY"}, {"MULTI", "PING", "WAIT"}} {
		for _, name := range names {
			if line := nextLine(t, monitors[i]); !strings.Contains(line, fmt.Sprintf("[0 %s] %q", c.LocalAddr(), name)) {
				t.Errorf("monitor %d shows %s in place of %s", i, line, name)
			}
		}
	}
	groupHolds(t, g.Nodes, "copy", []string{"a"})
	c.Want(":2\r\n", "WAIT", "9", "0")
	lag, up := fmt.Sprintf("group_member_lag_entries{member=%q}", other.RaftAddr), fmt.Sprintf("group_member_up{member=%q}", other.RaftAddr)
	awaitMetrics(t, metrics[leader], map[string]float64{"group_is_leader": 1, "group_voters_reachable": 3, up: 1, lag: 0, `commands_total{command="copy"}`: 1})
	awaitMetrics(t, metrics[follower], map[string]float64{"group_is_leader": 0, "group_has_leader": 1, "group_serving": 1, "group_members_reachable": 3})
	checkNamedMetrics(t, scrapeMetrics(t, metrics[follower]))

	other.Kill()
	groupEventually(t, c, "BF.ADD", "f", "b")
	c.Want(":1\r\n", "WAIT", "1", "0")
	c.Want(":1\r\n", "WAIT", "2", "1000")
	awaitMetrics(t, metrics[leader], map[string]float64{"group_voters": 3, "group_voters_reachable": 2, up: 0})
	if behind := scrapeMetrics(t, metrics[leader])["bloomd_"+lag]; behind < 1 {
		t.Errorf("the dead member is %v entries behind", behind)
	}
	leader.AwaitOutput(`"a member does not answer" member=` + other.RaftAddr)
	other.Start()
	leader.AwaitOutput(`"a member answers again" member=` + other.RaftAddr)
	other.Kill()
	leader.Kill()
	c.Want(":0\r\n", "WAIT", "1", "100")
}

func TestANodeWithoutAMajorityIsNotReadyAndDoesNotBlameItsDisk(t *testing.T) {
	t.Parallel()
	node, metrics := harness.NewGroup(t, 3).Nodes[0], harness.Loopback(harness.Port(t))
	node.Flags = append(node.Flags, "--metrics-addr", metrics)
	node.Start()
	awaitHealth(t, metrics, http.StatusServiceUnavailable, "majority")
	awaitMetrics(t, metrics, map[string]float64{"group_serving": 0, "journal_writable": 1})
}

func awaitHealth(t *testing.T, addr string, status int, text string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got, body := httpGet(t, "http://"+addr+"/healthz"); got != status || !strings.Contains(body, text) {
			return fmt.Errorf("/healthz answers %d %q", got, body)
		}
		return nil
	})
}

func TestOperatorsSeeAScriptThatHoldsUpAllClients(t *testing.T) {
	t.Parallel()
	metrics := harness.Loopback(harness.Port(t))
	server := harness.Start(t, "--metrics-addr", metrics)
	server.Connect().Must("BF.ADD", "f", "a")
	awaitMetrics(t, metrics, map[string]float64{`keys{db="0"}`: 1})
	c := startEndlessScript(t, server, server)
	awaitMetrics(t, metrics, map[string]float64{`keys{db="0"}`: 1, "scripts_timed_out_total": 0}) // so it is still running
	wantNextError(t, c, "ran for more than 5s")
	awaitMetrics(t, metrics, map[string]float64{"scripts_timed_out_total": 1})
	server.AwaitOutput(`"a script was ended" reason="ERR the script was ended, since it ran for more than 5s script: ` + c.Must("SCRIPT", "LOAD", endlessScript).Text())
	wantPrinted(t, server.Output(), "user=default client="+c.LocalAddr().String())
}
