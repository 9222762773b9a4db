package server

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestMain(m *testing.M) {
	stallPeriod = 2 * time.Second
	os.Exit(m.Run())
}

// tight has the least budget, and nothing to borrow. It has room for one largeEcho at a time.
var tight = Config{MaxMemory: -1, MaxMemoryClients: budget.Minimum}

var largeEcho = encode("ECHO", strings.Repeat("x", 2_000_000))

func (p caller) figure(field string) int64 {
	p.t.Helper()
	value, err := p.Figure(field)
	testenv.Must(p.t, err)
	return value
}

func (p caller) awaitFigure(field string, least, most int64) {
	p.t.Helper()
	harness.Eventually(p.t, func() error {
		if value := p.figure(field); value < least || value > most {
			return fmt.Errorf("%s is %d, not from %d to %d", field, value, least, most)
		}
		return nil
	})
}

// expectAllBack waits until only so many connections themselves are counted.
func (p caller) expectAllBack(connections int64) {
	p.t.Helper()
	// This request's own workspace is counted too.
	p.awaitFigure("mem_clients_normal", connectionBytes, connections*(connectionBytes+tlsBytes)+maxPooled+32<<10)
}

// exchange writes some pieces with a pause between, and then reads replies, all in the background.
func (p caller) exchange(running *sync.WaitGroup, pieces []string, beginnings ...string) {
	running.Go(func() {
		for i, piece := range pieces {
			if i > 0 {
				time.Sleep(2 * idleAfter)
			}
			if _, err := p.Write([]byte(piece)); err != nil {
				p.t.Error(err)
				return
			}
		}
		for _, want := range beginnings {
			if reply, err := p.Receive(); err != nil || !strings.HasPrefix(string(reply), want) {
				p.t.Errorf("got %.200q, %v; want %q", reply, err, want)
				return
			}
		}
	})
}

func TestHalfReadRequestsAndOpenTransactionsTakeTurns(t *testing.T) {
	overEachTransport(t, tight, func(t *testing.T, connect connector) {
		const queued = 150
		lookups := strings.Repeat(encode(append([]string{"BF.MEXISTS", "f"}, harness.Items("", 100)...)...), queued)
		admin := connect()
		var running sync.WaitGroup
		for range 4 {
			connect().exchange(&running, []string{largeEcho[:1_500_000], largeEcho[1_500_000:]}, "$2000000")
			connect().exchange(&running, []string{"MULTI\r\n" + lookups, lookups + "EXEC\r\n"},
				slices.Concat([]string{"+OK"}, slices.Repeat([]string{"+QUEUED"}, 2*queued), []string{"*300\r\n*100\r\n"})...)
		}
		running.Wait()
		if admin.figure("client_memory_waits") == 0 {
			t.Error("nobody had to wait")
		}
		admin.expectAllBack(9)
	})
}

func TestAStalledClientIsCutOffOnlyOnceOthersWaitAndHoldsUpNoSmallRequest(t *testing.T) {
	for name, stall := range map[string]string{
		"request":     largeEcho[:1_900_000],
		"transaction": "MULTI\r\n" + largeEcho,
		"replies":     "BF.RESERVE big 0.01 2000000\r\nDUMP big\r\nDUMP big\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			overTransports(t, []transport{plainTCP, secureTCP}, tight, func(t *testing.T, connect connector) {
				small, stalled := connect(), connect()
				stalled.write(stall)
				small.awaitFigure("mem_clients_normal", 1_900_000, budget.Minimum)
				if name == "transaction" {
					time.Sleep(stallPeriod + 2*idleAfter)
				}
				small.awaitFigure("evicted_clients", 0, 0)

				var running sync.WaitGroup
				defer running.Wait()
				for range 3 {
					connect().exchange(&running, []string{largeEcho}, "$2000000")
				}
				small.awaitFigure("clients_waiting_for_memory", 3, 4)
				small.write(encode(append([]string{"BF.MADD", "f"}, harness.Items("", 1000)...)...))
				small.expect("*1000")
				small.awaitFigure("clients_waiting_for_memory", 3, 4) // so it did not wait behind them

				running.Wait()
				small.awaitFigure("evicted_clients", 1, 1)
				switch name {
				case "transaction":
					stalled.expect("+OK", "+QUEUED")
					fallthrough
				case "request":
					stalled.expect("-OOM other clients are waiting")
					stalled.expectEnd()
				}
				small.expectAllBack(4)
			})
		})
	}
}

func TestAClientThatNeverPausesStillLetsOthersHaveTheTurn(t *testing.T) {
	overEachTransport(t, tight, func(t *testing.T, connect connector) {
		greedy, other := connect(), connect()
		var running sync.WaitGroup
		running.Go(func() {
			for err := error(nil); err == nil; {
				_, err = greedy.Write([]byte(largeEcho + largeEcho))
			}
		})
		greedy.expect("$2000000")
		running.Go(func() {
			for err := error(nil); err == nil; {
				_, err = greedy.Receive()
			}
		})
		for range 3 {
			other.write(largeEcho)
			other.expect("$2000000")
		}
		other.awaitFigure("evicted_clients", 0, 0)
		greedy.Close()
		running.Wait()
	})
}

func TestSlowReadersAreSlowedDownAndGetEveryReply(t *testing.T) {
	overEachTransport(t, tight, func(t *testing.T, connect connector) {
		const requests = 200 // 25 MB for each
		admin := connect()
		admin.ask("BF.RESERVE f 0.01 100000", "+OK")
		var running sync.WaitGroup
		for range 5 {
			connect().exchange(&running, []string{strings.Repeat("DUMP f\r\n", requests), "", "", "", ""}, slices.Repeat([]string{"$1"}, requests)...)
		}
		running.Wait()
		admin.expectAllBack(6)
	})
}

func TestAPipelineThatIsWrittenBeforeItIsReadMayTakeTheTurn(t *testing.T) {
	overTransports(t, []transport{plainTCP, secureTCP}, Config{MaxMemory: -1, MaxMemoryClients: 32 << 20}, func(t *testing.T, connect connector) {
		const requests = 1000 // 16 MB
		pipeline := strings.Repeat(encode("ECHO", strings.Repeat("x", 16<<10)), requests)
		var running sync.WaitGroup
		for range 2 {
			connect().exchange(&running, []string{pipeline}, slices.Repeat([]string{"$16384"}, requests)...)
		}
		running.Wait()
	})
}

func TestWhatCanNeverFitIsRefusedAtOnce(t *testing.T) {
	overEachTransport(t, tight, func(t *testing.T, connect connector) {
		const refusal = "-OOM this needs at least"
		// The start of these is enough to tell.
		for _, start := range []string{"*2\r\n$4\r\nECHO\r\n$9000000\r\n", "*1000000\r\n"} {
			client := connect()
			client.write("PING\r\n" + start)
			client.expect("+PONG", refusal)
			client.expectEnd()
		}
		// One that has been read whole leaves its connection usable, and its transaction discarded.
		client := connect()
		client.write(encode("ECHO", strings.Repeat("x", 3<<20)) + "BF.RESERVE f 0.01 1000000\r\nMULTI\r\nBF.ADD f a\r\nDUMP f\r\nDUMP f\r\nDUMP f\r\nEXEC\r\nBF.EXISTS f a\r\n")
		client.expect(refusal, "+OK", "+OK", "+QUEUED", "+QUEUED", "+QUEUED", "+QUEUED", "-EXECABORT Transaction discarded because of: OOM", ":0")
		client.awaitFigure("client_memory_refusals", 4, 4)

		client.ask("CONFIG SET maxmemory-clients 1mb", "-ERR CONFIG SET failed")
		client.ask("CONFIG SET maxmemory-clients 64Mi", "+OK")
		client.ask("CONFIG GET maxmemory-clients", "*2\r\n$17\r\nmaxmemory-clients\r\n$8\r\n67108864")
		client.write(encode("ECHO", strings.Repeat("x", 3<<20)))
		client.expect("$3145728")
	})
}

func TestALargeRequestBorrowsWhatTheFiltersLeave(t *testing.T) {
	t.Parallel()
	s := start(t, Config{MaxMemory: 32 << 20, MaxMemoryClients: budget.Minimum})
	client, request := caller{harness.Connect(t, s.Addr()).Client, t}, encode("ECHO", strings.Repeat("x", 8<<20))
	client.write(request)
	client.expect("$8388608")
	client.awaitFigure("used_memory", 0, 0)
	client.ask("BF.RESERVE f 0.01 22000000", "+OK")
	client.write(request)
	client.expect("-OOM this needs at least")
}

func TestAWaitingClientHearsOfChangesAndCanBeKilled(t *testing.T) {
	overEachTransport(t, tight, func(t *testing.T, connect connector) {
		admin, holder, waiter := connect(), connect(), connect()
		admin.ask("BF.RESERVE big 0.01 1000000", "+OK")
		waiter.write("HELLO 3\r\nCLIENT TRACKING ON\r\nBF.EXISTS f a\r\nCLIENT ID\r\n")
		id := waiter.expect("%", "+OK", "#f", ":").Text()
		holder.write("MULTI\r\n" + largeEcho)
		holder.expect("+OK", "+QUEUED")
		waiter.write("DUMP big\r\n")
		admin.awaitFigure("clients_waiting_for_memory", 1, 1)
		admin.ask("BF.ADD f a", ":1")
		waiter.expect(">2")
		admin.ask("CLIENT KILL ID "+id, ":1")
		waiter.expectEnd()
		holder.ask("EXEC", "*1\r\n$2000000")
	})
}

func TestConnectionsThatTheBudgetHasNoRoomForAreToldSo(t *testing.T) {
	t.Parallel()
	s := start(t, tight)
	var clients []caller
	for range budget.Minimum / 4 * 3 / connectionBytes {
		clients = append(clients, caller{harness.Connect(t, s.Addr()).Client, t})
	}
	caller{harness.Connect(t, s.Addr()).Client, t}.expect("-ERR max number of clients reached")
	var running sync.WaitGroup
	for _, client := range clients {
		client.exchange(&running, []string{encode(append([]string{"BF.MEXISTS", "f"}, harness.Items("", 1000)...)...)}, "*1000")
	}
	running.Wait()
	clients[0].awaitFigure("rejected_connections", 1, 1)
}

func TestTrackedKeysPastTheirShareAreInvalidated(t *testing.T) {
	t.Parallel()
	s := start(t, tight)
	cache := caller{harness.Connect(t, s.Addr()).Client, t}
	cache.write("HELLO 3\r\nCLIENT TRACKING ON\r\n" + encode(append([]string{"EXISTS"}, harness.Items("", 10_000)...)...))
	cache.expect("%", "+OK", ":0", ">2\r\n$10\r\ninvalidate")
	cache.awaitFigure("mem_clients_normal", budget.Minimum/4, budget.Minimum/2)
	cache.ask("CLIENT TRACKING OFF", "+OK")
	cache.expectAllBack(1)
}
