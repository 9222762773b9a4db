package conformance

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// A container is a server with a memory limit and the defaults that follow from it, whose filters have reached maxmemory.
type container struct {
	*testing.T
	limit  int64
	server *harness.Server // the one that clients talk to
	admin  *harness.Session
}

func needMemoryFigures(t *testing.T) {
	if runtime.GOOS != "linux" || harness.Race() {
		t.Skip("this test needs Linux, and no race detector")
	}
}

// fill leaves less than 2% of maxmemory. It makes the filter "large", all of whose pages are written to, and "chunk" of 1 MB.
func (c container) fill(smallFilters int) {
	c.admin.Must("BF.RESERVE", "chunk", "0.01", "750000")
	for keys := range slices.Chunk(harness.Items("small:", smallFilters), 1000) {
		var requests [][]string
		for _, key := range keys {
			// With its fifth item a filter trades its list for the bitmap that it was charged for.
			requests = append(requests, []string{"BF.ADD", key, "a"}, []string{"BF.MADD", key, "b", "c", "d", "e"})
		}
		if err := pipeline(c.admin.Client, requests, ":1", "*4"); err != nil {
			c.Fatal(err)
		}
	}
	const bitsPerItem = 10.4
	room := c.admin.Figure("maxmemory") - c.admin.Figure("used_memory")
	c.admin.Must("BF.RESERVE", "large", "0.01", strconv.Itoa(int(float64(room)*8/bitsPerItem)), "NONSCALING")
	c.admin.Add("large", harness.Items("fill", int(room)/os.Getpagesize()*6))
	if used, most := c.admin.Figure("used_memory"), c.admin.Figure("maxmemory"); used < most*98/100 || c.admin.Figure("used_memory_rss") < most*90/100 {
		c.Fatalf("the filters take %d bytes of %d, or are not resident", used, most)
	}
}

// pipeline writes all requests, and then reads their replies, each of which must begin with one of some texts.
func pipeline(client *harness.Client, requests [][]string, beginnings ...string) error {
	if err := client.Send(requests...); err != nil {
		return err
	}
	return expectReplies(client, len(requests), beginnings...)
}

func expectReplies(client *harness.Client, n int, beginnings ...string) error {
	for range n {
		reply, err := client.Receive()
		if err != nil || !slices.ContainsFunc(beginnings, func(text string) bool { return strings.HasPrefix(string(reply), text) }) {
			return fmt.Errorf("got %.200q (%w), want %q", reply, err, beginnings)
		}
	}
	return nil
}

// together runs so many clients at once, while another must get answers to ordinary requests.
func (c container) together(clients int, run func(i int, client *harness.Client) error) {
	var running sync.WaitGroup
	defer running.Wait()
	for i := range clients {
		client := c.server.Connect().Client
		running.Go(func() {
			defer client.Close()
			if err := run(i, client); err != nil {
				c.Errorf("client %d: %v", i, err)
			}
		})
	}
	done := make(chan struct{})
	go func() { running.Wait(); close(done) }()
	for known := harness.Items("fill", 100); ; {
		c.admin.Holds("large", known)
		select {
		case <-done:
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (c container) checkPeak(servers ...*harness.Server) {
	for _, server := range servers {
		peak := server.PeakMemory()
		if c.Logf("%s: the peak is %d of %d MiB", c.Name(), peak>>20, c.limit>>20); peak > c.limit {
			c.Fail()
		}
	}
}

// largeAdd returns a BF.MADD of new items of 16 bytes.
func largeAdd(client, items int) []byte {
	request := fmt.Appendf(nil, "*%d\r\n$7\r\nBF.MADD\r\n$5\r\nlarge\r\n", items+2)
	for i := range items {
		request = append(strconv.AppendInt(append(request, "$16\r\n"...), int64(100+client)*1e13+int64(i), 10), "\r\n"...)
	}
	return request
}

func (c container) largeAdds(items int, beginning string) {
	c.together(16, func(i int, client *harness.Client) error {
		if _, err := client.Write(largeAdd(i, items)); err != nil {
			return err
		}
		return expectReplies(client, 1, beginning)
	})
}

func (c container) millionItemAdds() {
	largest := map[int64]int{256: 300_000, 512: 1e6, 1024: 2e6}[c.limit>>20] // as documented
	if largest < 1e6 {
		c.largeAdds(1e6, "-OOM this needs at least")
	} else if largest > 1e6 {
		c.largeAdds(1e6, "*1000000\r\n")
	}
	c.largeAdds(largest, fmt.Sprintf("*%d\r\n", largest))
}

// slowReaders each ask for 250 MB, and read none of it at first.
func (c container) slowReaders() {
	c.together(5, func(_ int, client *harness.Client) error {
		const requests = 250
		if err := client.Send(slices.Repeat([][]string{{"DUMP", "chunk"}}, requests)...); err != nil {
			return err
		}
		time.Sleep(time.Second)
		return expectReplies(client, requests, "$10")
	})
}

// writersThatNeverRead write until they are cut off.
func (c container) writersThatNeverRead() {
	request := harness.AppendCommand(nil, "ECHO", strings.Repeat("x", 100_000))
	c.together(2, func(_ int, client *harness.Client) (err error) {
		for err = client.SetWriteDeadline(time.Now().Add(harness.Patience)); err == nil; {
			_, err = client.Write(request)
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		return nil
	})
}

func (c container) transactions() {
	c.together(16, func(i int, client *harness.Client) error {
		requests := [][]string{{"MULTI"}}
		for items := range slices.Chunk(harness.Items(fmt.Sprint("queued", i, ":"), int(c.limit/2048)), 100) {
			requests = append(requests, append([]string{"BF.MADD", "large"}, items...))
		}
		if err := pipeline(client, requests, "+OK", "+QUEUED"); err != nil {
			return err
		}
		return pipeline(client, [][]string{{"EXEC"}}, fmt.Sprintf("*%d\r\n", len(requests)-1))
	})
}

func (c container) keyLists() {
	keys := c.admin.Must("DBSIZE").Int()
	c.together(8, func(_ int, client *harness.Client) error {
		return pipeline(client, [][]string{{"KEYS", "*"}, {"SCAN", "0", "COUNT", "100000000"}}, fmt.Sprintf("*%d\r\n", keys), "*2\r\n")
	})
}

// replacement puts one mapped filter in place of those on Go's heap, which are then garbage.
func (c container) replacement() {
	c.admin.Must("FLUSHALL")
	c.fill(0)
}

func (c container) trackedKeys() {
	c.together(4, func(i int, client *harness.Client) error {
		err := pipeline(client, [][]string{{"HELLO", "3"}, {"CLIENT", "TRACKING", "ON"}}, "%", "+OK")
		for keys := range slices.Chunk(harness.Items(fmt.Sprint("tracked", i, ":"), int(c.limit/4096)), 1000) {
			err = errors.Join(err, client.Send(append([]string{"EXISTS"}, keys...)))
			for reply := harness.Reply(">"); err == nil && reply[0] == '>'; {
				reply, err = client.Receive()
			}
		}
		return err
	})
}

// crowd connects until the server has no room for more. Then all connections send a request at once, which fills TLS's buffers.
func (c container) crowd() {
	var clients []*harness.Client
	request := [][]string{append([]string{"BF.MADD", "large"}, harness.Items("crowd", 3000)...)}
	for len(clients) < 15_000 {
		client := c.server.Connect().Client
		defer client.Close()
		if reply, err := client.Do("PING"); reply == "-ERR max number of clients reached\r\n" {
			break
		} else if reply != "+PONG\r\n" {
			c.Fatalf("got %q, %v", reply, err)
		}
		clients = append(clients, client)
	}
	c.Log(len(clients), "connections")
	var running sync.WaitGroup
	for _, client := range clients {
		running.Go(func() {
			if err := pipeline(client, request, "*3000\r\n"); err != nil {
				c.Error(err)
			}
		})
	}
	running.Wait()
}

func eachLimit(t *testing.T, usual []int64, test func(t *testing.T, limit int64, flag string)) {
	needMemoryFigures(t)
	for _, mebibytes := range []int64{256, 512, 1024} {
		t.Run(fmt.Sprint(mebibytes), func(t *testing.T) {
			if !slices.Contains(usual, mebibytes) {
				testenv.Long(t)
			}
			test(t, mebibytes<<20, fmt.Sprintf("--memory-limit=%dMi", mebibytes))
		})
	}
}

func TestTheProcessStaysWithinItsMemoryLimit(t *testing.T) {
	for _, load := range []struct {
		name         string
		limits       []int64
		smallFilters bool // they take most of maxmemory, and live on Go's heap
		runs         []func(container)
	}{
		{"adds", []int64{256, 512}, false, []func(container){container.millionItemAdds}},
		{"readers", []int64{256}, false, []func(container){container.slowReaders, container.writersThatNeverRead}},
		{"sessions", []int64{256}, false, []func(container){container.transactions, container.trackedKeys, container.crowd}},
		{"keys", []int64{256}, true, []func(container){container.keyLists, container.millionItemAdds}},
	} {
		t.Run(load.name, func(t *testing.T) {
			eachLimit(t, load.limits, func(t *testing.T, limit int64, flag string) {
				server := harness.Start(t, flag)
				c, smallFilters := container{t, limit, server, server.Connect()}, 0
				if load.smallFilters {
					smallFilters = int(limit / 800)
				}
				c.fill(smallFilters)
				c.checkPeak(server)
				for _, run := range load.runs {
					run(c)
					c.admin.Must("SAVE")
					c.checkPeak(server)
				}
				if load.smallFilters {
					server.Restart()
					c.admin = server.Connect()
					c.replacement()
					c.checkPeak(server)
				}
			})
		})
	}
}

func TestTLSConnectionsStayWithinTheMemoryLimit(t *testing.T) {
	eachLimit(t, []int64{256}, func(t *testing.T, limit int64, flag string) {
		authority := testenv.NewAuthority(t)
		cert, key := authority.Issue("127.0.0.1")
		server := harness.New(t, flag, "--tls-cert-file", cert, "--tls-key-file", key)
		server.Flags = append(server.Flags, "--port", "0", "--tls-port", strconv.Itoa(server.Port))
		server.TLS = &tls.Config{RootCAs: authority.Pool(), ServerName: "127.0.0.1"}
		server.Start()
		c := container{t, limit, server, server.Connect()}
		c.fill(0)
		c.millionItemAdds()
		c.checkPeak(server)
		c.crowd()
		c.checkPeak(server)
	})
}

func TestGroupNodesStayWithinTheMemoryLimit(t *testing.T) {
	eachLimit(t, []int64{256}, func(t *testing.T, limit int64, flag string) {
		group := harness.StartGroup(t, 3, flag, "--election-timeout", "3s")
		leader := group.Settle(group.Nodes...)
		container{t, limit, leader.Server, leader.Connect()}.fill(0)
		var running sync.WaitGroup
		var servers []*harness.Server
		for _, node := range group.Nodes {
			c, items := container{t, limit, node.Server, node.Connect()}, int(limit>>11)
			c.checkPeak(node.Server)
			running.Go(func() { c.largeAdds(items, fmt.Sprintf("*%d\r\n", items)) })
			servers = append(servers, node.Server)
		}
		running.Wait()
		container{T: t, limit: limit}.checkPeak(servers...)
	})
}

func TestGroupForwardedRequestsWaitForTheLeadersMemory(t *testing.T) {
	t.Parallel()
	group := harness.StartGroup(t, 3, "--maxmemory", "0", "--election-timeout", "2s")
	leader := group.Leader()
	admin, follower := leader.Connect(), group.Without(leader)[0]
	admin.Must("CONFIG", "SET", "maxmemory-clients", "8mb")
	admin.Must("BF.RESERVE", "large", "0.01", "2000000")
	admin.Add("large", harness.Items("fill", 100))

	c := container{T: t, server: follower.Server, admin: follower.Connect()}
	c.largeAdds(10_000, "*10000\r\n") // each is sent whole at first
	c.largeAdds(50_000, "*50000\r\n")
	c.admin.Refused("OOM this needs at least", append([]string{"BF.MADD", "refused"}, harness.Items("", 200_000)...)...)
	c.admin.Want(":0\r\n", "EXISTS", "refused")
	if count := admin.Must("BF.CARD", "large").Int(); count < 16*50_000*99/100 {
		t.Errorf("%d items arrived", count)
	}
	if c.admin = admin; c.admin.Figure("client_memory_waits") == 0 || c.admin.Figure("mem_clients_normal") > 1<<20 {
		t.Errorf("the leader had %d waits, and holds %d bytes", c.admin.Figure("client_memory_waits"), c.admin.Figure("mem_clients_normal"))
	}
}
