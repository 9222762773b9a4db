package commands

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/testkit/inprocess"
)

func TestTheScriptsOfATransactionShareItsTime(t *testing.T) {
	options := inprocess.NewEngine(t, Table, nil).Options
	options.ScriptTime = 50 * time.Millisecond
	s := inprocess.Connect(session.NewEngine(options))
	const takes20ms = `EVAL "local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end local began = now() repeat until now() - began > 2e4" 0`
	if got := inprocess.Do(s, "MULTI", "BF.ADD f a", takes20ms, takes20ms, takes20ms, takes20ms, "EXEC", "EXISTS f"); !strings.Contains(got, "ran for more than 50ms") || !strings.HasSuffix(strings.TrimSpace(got), ":0") {
		t.Errorf("got %q", got)
	}
}

func BenchmarkEvalSHA(b *testing.B) {
	for _, command := range []string{"BF.EXISTS", "BF.ADD"} {
		for items, source := range map[int]string{
			1:   "return redis.call('" + command + "', KEYS[1], ARGV[1])",
			100: "local r = {} for i = 1, #ARGV do r[i] = redis.call('" + command + "', KEYS[1], ARGV[i]) end return r",
		} {
			b.Run(command+"/"+strconv.Itoa(items), func(b *testing.B) {
				s := inprocess.Connect(inprocess.NewEngine(b, Table, nil))
				inprocess.Do(s, "BF.RESERVE f 0.01 10000")
				request := "EVALSHA " + strings.Fields(inprocess.Do(s, "SCRIPT LOAD "+strconv.Quote(source)))[1] + " 1 f"
				for i := range items {
					request += " item" + strconv.Itoa(i)
				}
				batch := inprocess.Batch(strings.Repeat(request+"\r\n", 1+63/items))
				var out []byte
				b.ReportAllocs()
				for b.Loop() {
					out, _ = s.Execute(out[:0], batch)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batch.Len()*items), "ns/item")
			})
		}
	}
}
