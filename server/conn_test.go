package server

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestARequestMayArriveInPiecesWithRestsBetween(t *testing.T) {
	overEachTransport(t, Config{}, func(t *testing.T, connect connector) {
		client, other := connect(), connect()
		for _, size := range []int{10, inputSize} { // parked, and kept in its workspace
			message := strings.Repeat("m", size)
			request := encode("ECHO", message)
			client.write("PING\r\n" + request[:len(request)-5])
			client.expect("+PONG")
			time.Sleep(2 * idleAfter)
			other.ask("ECHO "+strings.Repeat("o", 100), "$100") // which may take the same buffer
			client.write(request[len(request)-5:])
			client.expect(fmt.Sprintf("$%d\r\n%s\r\n", size, message))
		}
	})
}

func TestAnEndOfStreamThatComesWithDataIsNoticed(t *testing.T) {
	overEachTransport(t, Config{}, func(t *testing.T, connect connector) {
		for range 5 {
			client := connect()
			client.write("PING\r\nECHO a\r\nECHO unfinished")
			client.closeWrite()
			client.expect("+PONG", "$1\r\na")
			client.expectEnd()
		}
	})
}

func TestALongPipelineIsReadBeforeAnyReplyIs(t *testing.T) {
	overEachTransport(t, Config{}, func(t *testing.T, connect connector) {
		const requests = 2500 // 40 MB each way, which is far more than the kernel buffers
		client, filler := connect(), strings.Repeat("x", 16<<10)
		for i := range requests {
			client.write(encode("ECHO", strconv.Itoa(i)+filler))
		}
		client.write("QUIT\r\nPING\r\n")
		connect().ask("PING", "+PONG")
		for i := range requests {
			if reply := client.expect("$"); reply.Text() != strconv.Itoa(i)+filler {
				t.Fatalf("reply %d is %.20q", i, reply)
			}
		}
		client.expect("+OK")
		client.expectEnd()
	})
}

func TestAClientThatNeverReadsIsCutOffAndStallsNobody(t *testing.T) {
	overEachTransport(t, Config{Limits: Limits{UnreadReplies: 1 << 20}}, func(t *testing.T, connect connector) {
		deaf, other := connect(), connect()
		cutOff := make(chan error, 1)
		go func() {
			var err error
			for request := []string{"ECHO", strings.Repeat("x", 64<<10)}; err == nil; time.Sleep(time.Millisecond) {
				err = deaf.Send(request)
			}
			cutOff <- err
		}()
		for len(cutOff) == 0 {
			other.ask("BF.ADD f a", ":")
			time.Sleep(10 * time.Millisecond)
		}
		if err := <-cutOff; strings.Contains(err.Error(), "timeout") {
			t.Errorf("the connection was left hanging: %v", err)
		}
	})
}

func TestAClientThatReadsMayAskForMoreThanMayBeUnread(t *testing.T) {
	overEachTransport(t, Config{Limits: Limits{UnreadReplies: 64 << 10}}, func(t *testing.T, connect connector) {
		const requests = 300
		client := connect()
		client.write(strings.Repeat("COMMAND DOCS\r\n", requests))
		client.expect(slices.Repeat([]string{"*"}, requests)...)
	})
}

func TestBadInputGetsAnErrorAndTheServerGoesOn(t *testing.T) {
	overEachTransport(t, Config{Limits: Limits{Arguments: 100, Bulk: 1 << 20, Request: 2 << 20}}, func(t *testing.T, connect connector) {
		large := strings.Repeat("x", 1<<20)
		for _, c := range []struct{ input, reply string }{
			{"*1\r\n$9223372036854775807\r\n", "invalid bulk length"},
			{"*1\r\n$-2\r\n", "invalid bulk length"},
			{"*2000000000\r\n", "invalid multibulk length"},
			{"*101\r\n", "invalid multibulk length"},
			{encode("ECHO", large+"x"), "invalid bulk length"},
			{encode("BF.MADD", "f", large, large), "too big request"},
			{strings.Repeat("x", maxInline), "too big inline request"},
			{"ECHO 'open\r\n", "unbalanced quotes"},
		} {
			client := connect()
			client.write("PING\r\n" + c.input + "BF.ADD f after\r\n")
			client.expect("+PONG", "-ERR Protocol error: "+c.reply)
			client.expectEnd()
			client.Close()
		}
		client := connect()
		client.write(encode("ECHO", large))
		client.expect("$1048576")
		client.ask("DBSIZE", ":0")
	})
}

func TestAWebPageCannotRunACommand(t *testing.T) {
	overEachTransport(t, Config{}, func(t *testing.T, connect connector) {
		for _, method := range []string{"POST", "GET", "OPTIONS", "DEL"} {
			browser := connect()
			browser.write(method + " / HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/plain\r\n\r\nBF.ADD f a\r\n")
			browser.expectEnd()
		}
		connect().ask("DBSIZE", ":0")
	})
}

func TestAMillionItemsAndALargeChunkAreOrdinary(t *testing.T) {
	t.Parallel()
	items := harness.Items("item", 1_000_000)
	if harness.Race() {
		items = items[:100_000]
	}
	client := harness.Connect(t, start(t, Config{}).Addr())
	client.Must("BF.RESERVE", "f", "0.001", "1000000")
	client.Must(append([]string{"BF.MADD", "f"}, items...)...)
	client.Want(harness.Reply(fmt.Sprintf("*%d\r\n%s", len(items), strings.Repeat(":1\r\n", len(items)))), append([]string{"BF.MEXISTS", "f"}, items...)...)
	if chunk := strings.Repeat("c", 16<<20); client.Must("ECHO", chunk).Text() != chunk {
		t.Error("16 MiB came back changed")
	}
}

func TestNothingRunsBeforeThePassword(t *testing.T) {
	overEachTransport(t, Config{Password: "open sesame"}, func(t *testing.T, connect connector) {
		client := connect()
		for _, request := range []string{"PING", "BF.ADD f a", "INFO", "MULTI", "HELLO 3", "SHUTDOWN", "CONFIG GET *"} {
			client.ask(request, "-NOAUTH")
		}
		for _, request := range []string{"AUTH open", `AUTH ""`, `AUTH root "open sesame"`, "HELLO 3 AUTH default wrong"} {
			client.ask(request, "-WRONGPASS")
		}
		// The limits lift at once, for what came with the password too.
		client.write(encode("AUTH", "open sesame") + encode(append([]string{"BF.MADD", "f"}, harness.Items("i", 20)...)...))
		client.expect("+OK", "*20\r\n:1")
		for _, request := range []string{"CONFIG GET *", "CONFIG GET requirepass", "INFO ALL", "CLIENT LIST", "HELLO 3 'open sesame'"} {
			if reply := client.ask(request, ""); strings.Contains(string(reply), "sesame") {
				t.Errorf("%s shows the password", request)
			}
		}
		client.write("RESET\r\nPING\r\nHELLO 3 AUTH default 'open sesame'\r\nBF.EXISTS f i0\r\n")
		client.expect("+RESET", "-NOAUTH", "%", "#t")

		for _, input := range []string{"*11\r\n", "*1\r\n$16385\r\n", strings.Repeat("x", 16<<10)} {
			stranger := connect()
			stranger.write(input)
			stranger.expect("-ERR Protocol error")
			stranger.expectEnd()
		}
	})
}

func TestClientsPastTheLimitAreToldSo(t *testing.T) {
	overEachTransport(t, Config{Limits: Limits{Clients: 1}}, func(t *testing.T, connect connector) {
		first := connect()
		first.ask("PING", "+PONG")
		connect().expect("-ERR max number of clients reached")
		if info := first.ask("INFO stats", "$"); !strings.Contains(string(info), "rejected_connections:1\r\n") {
			t.Errorf("the refusal is not counted: %s", info)
		}
		first.Close()
		harness.Eventually(t, func() error {
			_, err := connect().Call("PING")
			return err
		})
	})
}

func TestClientsAreListedAndKilled(t *testing.T) {
	overEachTransport(t, Config{}, func(t *testing.T, connect connector) {
		admin, idle, deaf := connect(), connect(), connect()
		id := idle.ask("CLIENT ID", ":").Text()
		idle.write("CLIENT SETNAME worker\r\nSELECT 5\r\nMULTI\r\nPING\r\n")
		idle.expect("+OK", "+OK", "+OK", "+QUEUED")
		line := regexp.MustCompile(`^id=` + id + ` addr=\S+ laddr=\S+ name=worker .* flags=x db=5 .* multi=1 .*\n$`)
		if list := admin.ask("CLIENT LIST ID "+id, "$").Text(); !line.MatchString(list) {
			t.Errorf("listed as %q", list)
		}
		deaf.ask("PING", "+PONG")
		deaf.write(strings.Repeat(encode("ECHO", strings.Repeat("x", 1<<20)), 16))

		admin.ask("CLIENT KILL ID "+id, ":1")
		idle.expectEnd()
		admin.ask("CLIENT KILL TYPE normal", ":1")
		if list := admin.ask("CLIENT LIST", "$").Text(); strings.Count(list, "\n") != 1 {
			t.Errorf("killed clients are listed: %s", list)
		}
		admin.ask("CLIENT KILL USER default SKIPME no", ":1")
		admin.expectEnd()
	})
}

func TestAnIdleClientIsSentItsInvalidations(t *testing.T) {
	overEachTransport(t, Config{}, func(t *testing.T, connect connector) {
		cache, writer := connect(), connect()
		cache.write("HELLO 3\r\nCLIENT TRACKING ON\r\n")
		cache.expect("%", "+OK")
		for i, pause := range []time.Duration{0, 2 * idleAfter, 0} {
			cache.ask("BF.EXISTS f x", "#f")
			time.Sleep(pause)
			writer.ask("BF.ADD f "+strconv.Itoa(i), ":1")
			cache.expect(">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nf\r\n")
		}
	})
}

// A lookup races with an add. If it says no, an invalidation must come after that answer.
func TestACachedAbsenceIsAlwaysInvalidatedAfterwards(t *testing.T) {
	overEachTransport(t, Config{}, func(t *testing.T, connect connector) {
		cache, writer := connect(), connect()
		cache.write("HELLO 3\r\nCLIENT TRACKING ON\r\n")
		cache.expect("%", "+OK")
		for i := range 500 {
			key := strconv.Itoa(i)
			var both sync.WaitGroup
			both.Go(func() {
				if _, err := writer.Call("BF.ADD", key, "a"); err != nil {
					t.Error(err)
				}
			})
			cache.write("BF.EXISTS " + key + " a\r\n")
			reply := cache.expect("")
			for reply[0] == '>' { // for an earlier key, whose lookup said yes
				reply = cache.expect("")
			}
			for pending := reply.False(); pending; {
				pending = !slices.ContainsFunc(cache.expect(">").Elements()[1].Elements(), func(r harness.Reply) bool { return r.Text() == key })
			}
			both.Wait()
		}
	})
}

func TestTransactionsAreIsolated(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	writer, reader := harness.Connect(t, s.Addr()), harness.Connect(t, s.Addr())
	writer.Must("BF.ADD", "f", "a")
	written := make(chan struct{})
	go func() {
		defer close(written)
		for range 2000 {
			for _, request := range [][]string{{"MULTI"}, {"DEL", "f"}, {"BF.ADD", "f", "a"}, {"EXEC"}} {
				if _, err := writer.Call(request...); err != nil {
					t.Error(err)
					return
				}
			}
		}
	}()
	for {
		select {
		case <-written:
			return
		default:
			reader.Want(":1\r\n", "BF.EXISTS", "f", "a")
		}
	}
}
