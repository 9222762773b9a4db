package metrics

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/persist"
)

func get(stats session.Stats, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	server := NewServer(Source{
		Stats: func() session.Stats { return stats }, Census: keyspace.New(keyspace.Options{}).Census,
		Storage: func() persist.Status { return stats.Storage }, ReloadOK: func() bool { return true },
	}, "v1", slog.Default())
	server.Handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func TestRefusedWritesFailTheHealthCheck(t *testing.T) {
	stats := session.Stats{Stored: true, Storage: persist.Status{WriteError: errors.New("no space")}}
	if health := get(stats, "/healthz"); health.Code != http.StatusServiceUnavailable || !strings.Contains(health.Body.String(), "no space") {
		t.Errorf("got %d %q", health.Code, health.Body)
	}
	if page := get(stats, "/metrics").Body.String(); !strings.Contains(page, "\nbloomd_journal_writable 0\n") {
		t.Errorf("the metrics do not show it:\n%s", page)
	}
}

func TestLatencyBucketsAreCumulative(t *testing.T) {
	ping := session.CommandStats{Calls: 7}
	ping.Latencies[0], ping.Latencies[3], ping.Latencies[len(session.LatencyBounds)] = 1, 2, 4
	page := get(session.Stats{Commands: map[string]session.CommandStats{"ping": ping}}, "/metrics").Body.String()
	for _, bucket := range []string{`le="0.00025"} 1`, `le="0.001"} 3`, `le="2.5"} 3`, `le="+Inf"} 7`} {
		if !strings.Contains(page, `{command="ping",`+bucket+"\n") {
			t.Errorf("%s is missing", bucket)
		}
	}
}

func TestAScrapeGetsTheLastFiguresWhileTheKeyspaceIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		figures := make(chan int, 1)
		figures <- 1
		read := recent(func() int { return <-figures })
		got := []int{read(), read()}
		figures <- 2
		synctest.Wait()
		got = append(got, read())
		figures <- 3
		synctest.Wait()
		figures <- 4
		if got = append(got, read()); !slices.Equal(got, []int{1, 1, 2, 4}) {
			t.Errorf("got %v", got)
		}
	})
}
