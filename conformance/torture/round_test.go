package torture

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// longestOutage is more than a round can take without failing the test.
const longestOutage = 5 * harness.Patience

// A round is two faults and a change that overlap, and the recovery from them.
type round struct {
	*run
	leaders  []*harness.Node // as the round began
	taken    []*harness.Node // whose process a fault or a change controls
	filled   []*harness.Node // whose disk is full
	emptied  *harness.Node   // which starts on an empty directory
	heals    []func()        // end the faults
	finishes []func()        // need all nodes running and in reach
}

type disturbance func(*round)

func (d disturbance) name() string {
	name := runtime.FuncForPC(reflect.ValueOf(d).Pointer()).Name()
	return name[strings.LastIndex(name, ".")+1:]
}

func (r *run) playRound(disturbances ...disturbance) {
	r.addToWindow()
	o := &round{run: r}
	for _, node := range r.nodes() {
		if info, _ := node.Info(); info["role"] == "master" {
			o.leaders = append(o.leaders, node)
			r.history.add("%d leads", node.Port)
		}
	}
	for _, i := range r.random.Perm(len(disturbances)) {
		r.history.add("%s", disturbances[i].name())
		disturbances[i](o)
		r.sleep(100 * time.Millisecond)
	}
	// Some faults outlast an election and the wait of a request.
	r.sleep(pick(r.random, []time.Duration{200, 500, 500, 2000}) * time.Millisecond)
	for _, i := range r.random.Perm(len(o.heals)) {
		o.heals[i]()
		r.sleep(100 * time.Millisecond)
	}
	for _, finish := range o.finishes {
		finish()
	}
	r.awaitRecovery()
	r.awaitLedgerWrites()
	r.awaitForgetting()
	r.tally.add("rounds")
	r.sleep(250 * time.Millisecond)
}

// free returns those of some nodes that are running and that the round has not taken.
func (o *round) free(among []*harness.Node) []*harness.Node {
	return slices.DeleteFunc(slices.Clone(among), func(node *harness.Node) bool { return slices.Contains(o.taken, node) })
}

// choose returns a leader at least half of the time, and nil if there is no node.
func (o *round) choose(among []*harness.Node) *harness.Node {
	leaders := slices.DeleteFunc(slices.Clone(among), func(node *harness.Node) bool { return !slices.Contains(o.leaders, node) })
	if len(leaders) > 0 && o.intN(2) == 0 {
		among = leaders
	} else if len(among) == 0 {
		return nil
	}
	node := pick(o.random, among)
	o.history.add("  on %d", node.Port)
	return node
}

// take is choose for a node that is to be stopped or paused.
func (o *round) take(among []*harness.Node) *harness.Node {
	node := o.choose(o.free(among))
	o.taken = append(o.taken, node)
	return node
}

func (o *round) onHeal(heal func())     { o.heals = append(o.heals, heal) }
func (o *round) onFinish(finish func()) { o.finishes = append(o.finishes, finish) }

// onFinishFirst is for giving memory back, since a shard refuses slots that do not fit.
func (o *round) onFinishFirst(finish func()) { o.finishes = slices.Insert(o.finishes, 0, finish) }

// onAll runs a command on every node that the round has not taken. It is only for commands that need no majority.
func (o *round) onAll(words ...string) {
	for _, node := range o.free(o.nodes()) {
		o.retryOn(node, words...)
	}
}

// brieflyAt returns a client that does not keep a round waiting.
func (r *run) brieflyAt(addr string) *client {
	c := r.admin.at(addr)
	c.timeout = time.Second
	return c
}

// patientlyAt returns a client for commands that must not time out, since they could then run after later ones.
func (r *run) patientlyAt(addr string) *client {
	c := r.admin.at(addr)
	c.timeout = harness.Patience
	return c
}

// retryOn repeats a command until it succeeds.
func (r *run) retryOn(node *harness.Node, words ...string) (reply harness.Reply) {
	c := r.patientlyAt(node.Addr())
	defer c.close()
	r.eventually(brief(words), func() (err error) {
		reply, err = c.call(words...)
		return err
	})
	return reply
}

// try sends a command that a fault may well defeat.
func (o *round) try(node *harness.Node, words ...string) {
	if node != nil {
		c := o.brieflyAt(node.Addr())
		defer c.close()
		_, err := c.call(words...)
		o.history.add("  %s: %v", brief(words), err)
	}
}

// begin sends a command that a fault may hold up, and returns a function that waits for its reply.
func (o *round) begin(node *harness.Node, words ...string) (awaitReply func()) {
	if node == nil {
		return func() {}
	}
	c := o.patientlyAt(node.Addr())
	began := now()
	sent := c.connect() && c.write([][]string{words}) == nil
	return func() {
		if sent {
			reply, err := c.conn.Receive()
			o.history.add("  %s: %v, %v", brief(words), answer(reply), err)
			c.checkRefusal(words, answer(reply), began)
		}
		c.close()
	}
}
