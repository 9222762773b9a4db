package torture

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A client talks to one node at a time. It follows MOVED, and after a failure goes to any node. It never repeats a command that may have run.
type client struct {
	actor
	user     string // whose password is the same word
	db       int
	timeout  time.Duration
	pinned   string     // the only address to use, if any
	protocol string     // empty for either
	greeting [][]string // further commands for each new connection
	// invalidate, if set, gets the keys of each invalidation. nil means all, as when the connection ends.
	invalidate func(keys []harness.Reply)

	conn *harness.Client
	next string // where a redirect has pointed
}

func (a actor) newClient() *client {
	return &client{actor: a, user: "default", timeout: 4 * time.Second}
}

// at returns another client, for one address, or for any if that is empty.
func (c *client) at(addr string) *client {
	pinned := *c
	pinned.pinned, pinned.conn, pinned.next = addr, nil, ""
	return &pinned
}

func (c *client) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
	if c.invalidate != nil {
		c.invalidate(nil)
	}
}

func (c *client) connect() bool {
	if c.conn != nil {
		return true
	}
	addr, protocol := c.pinned, c.protocol
	if addr == "" {
		if addr, c.next = c.next, ""; addr == "" {
			addr = pick(c.random, c.run.addresses())
		}
	}
	if protocol == "" {
		protocol = pick(c.random, []string{"2", "3"})
	}
	conn, err := harness.Dial(addr)
	if err != nil {
		time.Sleep(10 * time.Millisecond)
		return false
	}
	c.conn, conn.Timeout = conn, c.timeout
	c.history.add("connected to %s", addr)
	greeting := append([][]string{{"HELLO", protocol, "AUTH", c.user, c.user}, {"SELECT", number(c.db)}}, c.greeting...)
	for i, a := range c.exchange(greeting) {
		if a.fails("shutting down") { // or there was no reply
			c.close()
			break
		} else if !a.something() {
			c.failf("%s was answered with %v", brief(greeting[i]), a)
		}
	}
	return c.conn != nil
}

// notSent is the answer to a command that found no connection.
const notSent answer = "-CLUSTERDOWN the test could not connect\r\n"

// send sends a pipeline, and returns an answer for each command.
func (c *client) send(commands ...[]string) (answers []answer) {
	for range 3 {
		if !c.connect() {
			return slices.Repeat([]answer{notSent}, len(commands))
		}
		sent := now()
		answers = c.exchange(commands)
		for i, a := range answers {
			c.history.add("%s -> %v", brief(commands[i]), a)
			c.checkRefusal(commands[i], a, sent)
		}
		moved := slices.IndexFunc(answers, func(a answer) bool { return a != unknown && a.fails("-MOVED ") })
		if moved >= 0 {
			c.close()
			c.next = strings.Fields(string(answers[moved]))[2]
		} else if slices.ContainsFunc(answers, func(a answer) bool { return a.uncertain() || a.fails("-CLUSTERDOWN ") || a.fails("has been removed") }) {
			c.close()
		}
		if moved < 0 || c.pinned != "" || !nothingRan(commands, answers) {
			break
		}
	}
	return answers
}

func nothingRan(commands [][]string, answers []answer) bool {
	for i, a := range answers {
		if !a.refused() && commands[i][0] != "MULTI" && a != "+QUEUED\r\n" {
			return false
		}
	}
	return true
}

func (c *client) do(words ...string) answer { return c.send(words)[0] }

// last returns the last answer to a pipeline.
func (c *client) last(commands ...[]string) answer { return c.send(commands...)[len(commands)-1] }

// call is do with an error for all but a value.
func (c *client) call(words ...string) (harness.Reply, error) {
	a := c.do(words...)
	if a == unknown || a[0] == '-' {
		return "", fmt.Errorf("%s was answered with %v", brief(words), a)
	}
	return a.reply(), nil
}

// hangUp sends a pipeline, and leaves without its replies. It reports whether there was a connection.
func (c *client) hangUp(commands ...[]string) bool {
	if !c.connect() {
		return false
	}
	defer c.close()
	for _, words := range commands {
		c.history.add("%s -> hung up", brief(words))
	}
	_ = c.write(commands) // whether it arrived is unknown either way
	return true
}

func (c *client) write(commands [][]string) error {
	for _, words := range commands {
		c.run.sent.add(words)
	}
	return c.conn.Send(commands...)
}

func (c *client) exchange(commands [][]string) []answer {
	answers := make([]answer, len(commands))
	err := c.write(commands)
	for i := 0; i < len(answers) && err == nil; {
		var reply harness.Reply
		if reply, err = c.conn.Receive(); strings.HasPrefix(string(reply), ">") {
			c.history.add("pushed %v", answer(reply))
			c.invalidate(reply.Elements()[1].Elements())
		} else {
			answers[i] = answer(reply)
			i++
		}
	}
	if err != nil {
		c.history.add("%v", err)
		c.close()
	}
	return answers
}

// dump runs BF.SCANDUMP as through a pool, with each call on another connection. It returns nil if that fails.
func (c *client) dump(key string, mayExpire bool) (chunks []harness.Chunk) {
	for iterator, failures := int64(0), 0; failures < 3; {
		c.close()
		a := c.do("BF.SCANDUMP", key, number(iterator))
		pair := a.reply().Elements()
		switch {
		case a.uncertain() || a.refused():
			failures++ // a call may be repeated
		case a.fails("start again") || mayExpire && a.fails("not found"):
			return nil
		case len(pair) != 2:
			c.failf("BF.SCANDUMP was answered with %v", a)
			return nil
		case pair[0].Int() == 0:
			return chunks
		default:
			iterator = pair[0].Int()
			chunks = append(chunks, harness.Chunk{Iterator: iterator, Data: pair[1].Text()})
		}
	}
	return nil
}

// load gives a dump to a new key, and reports whether all of it was acknowledged.
func (c *client) load(key string, chunks []harness.Chunk) bool {
	for _, chunk := range chunks {
		if a := c.do("BF.LOADCHUNK", key, number(chunk.Iterator), chunk.Data); a.uncertain() || a.refused() {
			return false
		} else if !a.ok() {
			c.failf("a chunk of a whole dump was answered with %v", a)
			return false
		}
	}
	return true
}
