package torture

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// historyLines is the least that a history keeps.
const historyLines = 20_000

const clockFormat = "15:04:05.000"

// A history is an actor's latest events. Its times are those of the servers' logs, and of the model.
type history struct {
	name  string
	mu    sync.Mutex
	lines []string
}

func (r *run) newHistory(name string) *history {
	h := &history{name: name}
	r.histories = append(r.histories, h)
	return h
}

func (h *history) add(format string, args ...any) {
	at := time.Now()
	line := fmt.Sprint(at.Format(clockFormat), " ", at.UnixMilli(), " ", fmt.Sprintf(format, args...))
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.lines) == 2*historyLines {
		h.lines = slices.Delete(h.lines, 0, historyLines)
	}
	h.lines = append(h.lines, line)
}

// tail returns the latest lines that contain a text.
func (h *history) tail(count int, text string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	lines := slices.DeleteFunc(slices.Clone(h.lines), func(line string) bool { return !strings.Contains(line, text) })
	return strings.Join(lines[max(0, len(lines)-count):], "\n") + "\n"
}

// fail ends the run. Only the first failure is reported, since the others may follow from it.
func (r *run) fail(h *history, format string, args ...any) {
	r.failOnce.Do(func() {
		h.add("FAILED")
		r.t.Errorf("%s: %s\nits latest requests:\n%s", h.name, fmt.Sprintf(format, args...), h.tail(30, ""))
		r.abort()
	})
}

func (r *run) failed() bool { return r.failure.Err() != nil }

func (r *run) logProgress() {
	r.t.Logf("BLOOMD_TEST_SEED=%d: %v. A node took at most %d MiB of memory and %d MiB of disk", r.seed, &r.tally, r.mostMemory>>20, r.mostDisk>>20)
}

// report says what a run did. If it has failed, it keeps all histories and logs.
func (r *run) report() {
	r.logProgress()
	if !r.t.Failed() {
		return
	}
	dir, err := os.MkdirTemp("", "bloomd-torture-"+r.name+"-")
	keep := func(name, text string) {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name+".log"), []byte(text), 0o600)
		}
	}
	for _, h := range r.histories {
		keep(h.name, h.tail(2*historyLines, ""))
	}
	for _, node := range r.everyNode {
		keep(fmt.Sprint("node-", node.Port), node.AllOutput())
	}
	r.t.Logf("the latest faults:\n%sthe logs are in %s", r.history.tail(30, ""), dir)
	if err != nil {
		r.t.Error(err)
	}
}
