package ratelog

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestAFloodGetsAFewLinesAndACount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output testenv.Output
		logger := slog.New(slog.NewTextHandler(&output, nil))
		flood, rare := New(logger, slog.LevelWarn, "flood"), New(logger, slog.LevelInfo, "rare")
		details := func() []slog.Attr { return []slog.Attr{slog.String("user", "a")} }
		want := func(text string, times int) {
			t.Helper()
			synctest.Wait()
			if got := strings.Count(output.String(), text); got != times {
				t.Fatalf("%q is there %d times, want %d:\n%s", text, got, times, &output)
			}
		}
		for range 1000 {
			flood.Log(details)
		}
		rare.Log(details)
		want("level=WARN msg=flood user=a", 10)
		want("level=INFO msg=rare user=a", 1)
		want("omitted", 0)

		time.Sleep(period)
		want("msg=flood omitted=990", 1)
		want("omitted", 1)

		for range 11 {
			flood.Log(details)
		}
		flood.Flush()
		want("msg=flood user=a", 20)
		want("msg=flood omitted=1\n", 1)
	})
}
