package session_test

import (
	"fmt"
	"testing"
)

// Each request here has a key of its own, or is queued, so none is checked as part of a run.
func BenchmarkAuthorize(b *testing.B) {
	for _, user := range []string{"default", "app"} {
		for _, around := range [][2]string{{}, {"MULTI\n", "EXEC\n"}} {
			b.Run(fmt.Sprintf("%s/transaction=%t", user, around[0] != ""), func(b *testing.B) {
				s, lines := connect(newTestEngine(b, nil)), around[0]
				do(s, "ACL SETUSER app on nopass +@all ~orders:* %R~shared:* ~*:seen ~filters:*", "AUTH "+user+" any")
				for i := range 64 {
					do(s, fmt.Sprintf("BF.ADD filters:%d a", i))
					lines += fmt.Sprintf("BF.EXISTS filters:%d a\n", i)
				}
				batch, out := batchOf(lines+around[1]), make([]byte, 0, 2048)
				for b.Loop() {
					s.Execute(out, batch)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*64), "ns/command")
			})
		}
	}
}
