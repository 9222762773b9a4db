package conformance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// Redis has no filters, so a set stands in for each. With so few items, a filter is as exact.
var asSetCommand = map[string]string{"BF.ADD": "SADD", "BF.EXISTS": "SISMEMBER", "BF.CARD": "SCARD"}

// requestForms are what the clients send. A word in <> is replaced by one of wordChoices, which may be several words or none.
var requestForms = []string{
	"BF.ADD <key> <item>", "BF.ADD <key> <item>", "BF.ADD <key> <item>", "BF.EXISTS <key> <item>", "BF.EXISTS <key> <item>", "BF.CARD <key>",
	"<delete> <keys>", "EXISTS <keys>", "TYPE <key>", "GET <key>", "<rename> <key> <key>", "DBSIZE", "<flush> <how>",
	"KEYS <pattern>", "SCAN <cursor> COUNT 1000 <scan> <scan>", "MEMORY USAGE missing <samples>",
	"<expire> <key> <span> <first>", "<expireat> <key> <time> <when> <when>", "PERSIST <key>", "<ttl> <key>",
	"MULTI", "MULTI", "EXEC", "EXEC", "EXEC", "DISCARD", "WATCH <keys>", "WATCH <key>", "UNWATCH",
	"PING <text>", "ECHO <text>", "SELECT <db>", "AUTH <login>", "HELLO <hello>", "<rare>",
	"CLIENT SETNAME <name>", "CLIENT GETNAME", "CLIENT SETINFO <attribute> <name>", "CLIENT KILL <victims>", "CLIENT LIST <nobody>",
	"CLIENT TRACKING <switch> <tracking> <tracking>", "CLIENT TRACKING ON <tracking>", "CLIENT TRACKING <switch> <prefixes>",
	"CLIENT CACHING <yes>", "CLIENT TRACKINGINFO",
	"COMMAND GETKEYS <sample>", "CONFIG <config>",
	"COPY <key> <key> <copying> <copying>", "COPY <key> <key>", "TOUCH <keys>", "WAIT <replicas> <timeout>", "SLOWLOG <slowlog>", "CONFIG SET <tuning>", "CONFIG GET <tunable>",
}

var wordChoices = map[string]string{
	"key": "a|b|ab|c", "keys": "<key>|<key> <key>|<key> <key> <key>", "item": "x|y|z",
	"delete": "DEL|unlink", "rename": "RENAME|RENAMENX", "flush": "FLUSHDB|FLUSHALL", "how": "|ASYNC|sync|now|SYNC ASYNC",
	"pattern": `*|a*|?|[ab]|[^a]*|\a|[a-|**b`, "cursor": "0|0|0|00|x|1.5|18446744073709551616",
	"scan":    "||MATCH <pattern>|TYPE string|COUNT 0|COUNT -1|COUNT x|COUNT 5000|MATCH|NOVALUES|what else",
	"samples": "|SAMPLES 5|SAMPLES 0|SAMPLES -1|SAMPLES x|SAMPLES|SAMPLES 1 SAMPLES 2|other 1",
	// Times from now are not compared with each other: the servers' clocks would decide.
	"expire": "EXPIRE|PEXPIRE", "span": "200000000|300000000|0|-1|<odd>", "first": "||NX|XX|NX XX|GT LT|maybe",
	"expireat": "EXPIREAT|PEXPIREAT", "time": "7000000000000|8000000000000|8000000000499|8000000000500|1|0|-5|<odd>", "when": "|||NX|XX|gt|LT",
	"odd": "x|1.5|+5|05|1_0|-0|9223372036854775807|-9223372036854775808|9223372036854775808",
	"ttl": "TTL|PTTL|EXPIRETIME|PEXPIRETIME", "text": "|a|a b", "db": "0|0|<other>|16|-1|x|00|4294967296",
	"login": "secret|default secret|other secret|a b c", "hello": "1|4|x|3 AUTH|3 SETNAME|3 AUTH other secret|3 SETNAME é",
	"rare": "RESET|RESET now|NOSUCH|NOSUCH a b|CLIENT|CLIENT NOSUCH|DEL|TYPE a b|EXEC now|MULTI now|WATCH|TTL|DBSIZE a|TIME a|MEMORY|MODULE NOSUCH|SAVE a|BGSAVE a|SHUTDOWN a|SHUTDOWN ABORT",
	"name": "one|two|é||a b", "attribute": "LIB-NAME|lib-ver|other",
	"victims": "ID 999999|ID 0|ID x|127.0.0.1:1|ADDR 127.0.0.1:1|TYPE pubsub|TYPE other|USER nobody|MAXAGE 99999|MAXAGE 0|MAXAGE x|ID 999999 SKIPME maybe|ID 999999 TYPE|what else",
	"nobody":  "ID 999999|ID x|ID 0|ID|TYPE pubsub|TYPE other|what",
	"switch":  "ON|OFF|off|maybe", "tracking": "|||OPTIN|OPTOUT|BCAST|NOLOOP|what", "prefixes": "PREFIX a|BCAST PREFIX a|BCAST PREFIX c PREFIX b|BCAST PREFIX", "yes": "YES|no|maybe",
	"copying": "||REPLACE|replace|DB <db>|DB 0|DB|what", "replicas": "0|0|-1|x", "timeout": "0|5|-1|x|9223372036854775807",
	"slowlog": "RESET|GET 0|GET -2|GET x|get 1 2|LEN 1|NOSUCH", "tunable": "loglevel|slowlog-max-len|slowlog-log-slower-than",
	"tuning": "loglevel <level>|slowlog-max-len <limit>|slowlog-log-slower-than <limit>", "level": "verbose|notice|WARNING|nothing", "limit": "0|7|-1|-2|x",
	"sample": "DEL a b|RENAME a b|RENAME a|TTL a|PING|PING a|NOSUCH a|MEMORY USAGE a|CLIENT NOSUCH|WATCH a b|COPY a b DB 1",
	"config": "GET databases|GET databases datab*|GET nosuch|GET|SET nosuch 1|SET databases 1|SET maxmemory|SET maxmemory 0 maxmemory|SET maxmemory 0 maxmemory 0|SET maxmemory 0",
}

// A twin is one client's connections to bloomd and to Redis.
type twin struct {
	sides       [2]*harness.Session
	invalidated [2]map[string]bool
	queue       [][]string // since MULTI, which comes first
	// Until a flush, Redis remembers what a client read before it stopped tracking, and may invalidate that too.
	stale bool
}

func (w *twin) do(t *testing.T, request ...string) (replies [2]harness.Reply) {
	for side, session := range w.sides {
		args := slices.Clone(request)
		if name, ok := asSetCommand[args[0]]; ok && side == 1 {
			args[0] = name
		}
		reply, err := session.Do(args...)
		for ; err == nil && reply[0] == '>'; reply, err = session.Receive() {
			keys := reply.Elements()[1]
			if keys[0] == '_' {
				w.invalidated[side]["everything"] = true
			}
			for _, key := range keys.Elements() {
				w.invalidated[side][key.Text()] = true
			}
		}
		if err != nil {
			t.Fatalf("%q after %q, on side %d: %v", args, w.queue, side, err)
		}
		replies[side] = reply
	}
	return replies
}

// ownWording matches the requests whose errors have Redis's code but another text.
var ownWording = regexp.MustCompile(`^(HELLO 3|SCAN|SELECT 4294967296|COPY .*DB 4294967296)`)

var (
	farTime       = regexp.MustCompile(`^:\d{5,}`)
	stopsTracking = regexp.MustCompile(`(?i)RESET|TRACKING OFF`)
)

// normalize takes out of a reply what may differ: orders, the clock, and the kind of value.
func (w *twin) normalize(request []string, reply harness.Reply) string {
	members := reply.Elements()
	switch name := request[0]; {
	case reply.Err() != nil && ownWording.MatchString(strings.Join(request, " ")):
		return strings.Fields(reply.Text())[0]
	case reply.Err() != nil:
	case name == "EXEC" && len(members) == len(w.queue)-1:
		var replies []string
		for i, member := range members {
			replies = append(replies, w.normalize(w.queue[i+1], member))
		}
		return fmt.Sprintf("%q", replies)
	case asSetCommand[name] != "":
		return strings.NewReplacer("#t", ":1", "#f", ":0").Replace(string(reply))
	case name == "TYPE":
		return strings.Replace(string(reply), "MBbloom--", "set", 1)
	case name == "KEYS" && members != nil:
		return fmt.Sprintf("%q", slices.Sorted(slices.Values(members)))
	case name == "SCAN" && members != nil:
		return members[0].Text() + w.normalize([]string{"KEYS"}, members[1])
	case strings.HasSuffix(name, "TTL") && farTime.MatchString(string(reply)),
		strings.HasSuffix(name, "EXPIRETIME") && farTime.MatchString(string(reply)) && reply[1] < '7': // not one of <time>
		return fmt.Sprintf("%d digits", len(reply.Text()))
	}
	return string(reply)
}

// A differential sends the same random requests to both servers.
type differential struct {
	t *testing.T
	*rand.Rand
	choices map[string]string
	twins   []*twin
	history []string
}

func (d *differential) expand(form string) (words []string) {
	for _, word := range strings.Fields(form) {
		if choices, ok := d.choices[strings.Trim(word, "<>")]; ok && word[0] == '<' {
			among := strings.Split(choices, "|")
			words = append(words, d.expand(among[d.IntN(len(among))])...)
		} else {
			words = append(words, word)
		}
	}
	return words
}

func (d *differential) differ(what string, bloomd, redis string) {
	d.t.Fatalf("after\n%s\n%s:\nbloomd %q\nRedis  %q", strings.Join(d.history[max(0, len(d.history)-30):], "\n"), what, bloomd, redis)
}

func (d *differential) step(client int, request []string) {
	w := d.twins[client]
	if w.queue != nil && (request[0] == "HELLO" || request[0] == "AUTH") {
		return // bloomd does not queue HELLO, and Redis leaves a wrong password's error out of the reply to EXEC
	}
	replies := w.do(d.t, request...)
	d.history = append(d.history, fmt.Sprintf("%d: %s => %q", client, strings.Join(request, " "), replies[1]))
	if bloomd, redis := w.normalize(request, replies[0]), w.normalize(request, replies[1]); bloomd != redis {
		d.differ("the replies differ", bloomd, redis)
	}
	w.stale = w.stale || stopsTracking.MatchString(fmt.Sprint(request, w.queue))
	switch reply := replies[1].Text(); {
	case reply == "QUEUED", request[0] == "MULTI" && reply == "OK":
		w.queue = append(w.queue, request)
	case request[0] == "EXEC", request[0] == "DISCARD", reply == "RESET":
		w.queue = nil
	}
	if strings.HasPrefix(request[0], "FLUSH") && replies[1].Text() == "OK" {
		d.compareInvalidations()
		for _, w := range d.twins {
			w.stale = w.stale && w.queue != nil
		}
	}
	if replies[1].Text() == "RESET" && client > 0 {
		w.do(d.t, "HELLO", "3")
	}
}

// compareInvalidations uses up each client's CLIENT CACHING, so it is not for every step.
func (d *differential) compareInvalidations() {
	for client, w := range d.twins {
		if w.queue != nil {
			continue
		}
		w.do(d.t, "PING")
		w.do(d.t, "PING") // an invalidation may follow the first reply
		if w.stale {
			maps.DeleteFunc(w.invalidated[1], func(key string, _ bool) bool { return !w.invalidated[0][key] })
		}
		var heard [2]string
		for side, keys := range w.invalidated {
			if heard[side] = "everything"; !keys["everything"] {
				heard[side] = strings.Join(slices.Sorted(maps.Keys(keys)), " ")
			}
			clear(keys)
		}
		if heard[0] != heard[1] && d.choices["other"] == "0" {
			d.differ(fmt.Sprint("the invalidations of client ", client, " differ"), heard[0], heard[1])
		}
	}
}

// differentialRuns returns the steps in a run, and the runs' seeds.
func differentialRuns(t *testing.T, usual int) (steps int, seeds []uint64) {
	if steps = usual; testenv.IsLong() {
		steps = 100_000
	}
	return steps, testenv.Seeds(t, 1, 2)
}

func TestGenericCommandsAnswerAsRedisDoes(t *testing.T) {
	t.Parallel()
	steps, seeds := differentialRuns(t, 2500)
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			redis := harness.StartRedis(t)
			bloomd := harness.Start(t, "--appendfsync", "everysec")
			d := &differential{t: t, Rand: rand.New(rand.NewPCG(seed, 0)), choices: maps.Clone(wordChoices)}
			// Redis tracks a name in all databases at once, so only a run with one database compares invalidations.
			d.choices["other"] = fmt.Sprint(seed & 1)
			for client := range 3 {
				w := &twin{sides: [2]*harness.Session{bloomd.Connect(), redis.Connect()}, invalidated: [2]map[string]bool{{}, {}}}
				if d.twins = append(d.twins, w); client > 0 {
					w.do(t, "HELLO", "3")
				}
			}
			for range steps {
				client, request := d.IntN(len(d.twins)), d.expand(requestForms[d.IntN(len(requestForms))])
				if client == 0 && slices.Contains(request, "TRACKING") {
					continue // it speaks RESP2
				}
				if slices.Contains(request, "PREFIX") && request[2] == "ON" {
					d.step(client, []string{"CLIENT", "TRACKING", "OFF"}) // only Redis refuses prefixes that overlap
				}
				d.step(client, request)
				if d.IntN(4) == 0 {
					d.compareInvalidations()
				}
			}
		})
	}
}
