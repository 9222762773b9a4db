package torture

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/commands"
)

// A query is commands that change no key, and a pattern that their replies match together.
type query struct{ commands, pattern string }

var nodeQueries = []query{
	{"ECHO hello; PING", `hello\s+\+PONG`},
	{"AUTH owner0 owner0; ACL WHOAMI; RESET; ACL WHOAMI", `owner0\s+\+RESET.*default`},
	{"AUTH owner0 wrong; ACL LOG 1", `^-WRONGPASS.*\*1`},
	{"CLIENT SETNAME operator; CLIENT SETINFO LIB-NAME torture; CLIENT GETNAME; CLIENT INFO", `operator.*lib-name=torture`},
	{"CLIENT ID; CLIENT LIST; CLIENT TRACKINGINFO", `^:\d+.*addr=.*off`},
	{"ACL SETUSER guest on >guest ~guest:* +@read; ACL DRYRUN guest DEL large; ACL DELUSER guest", `^\+OK.*(no permissions|not found).*:[01]`},
	{"ACL USERS; ACL LIST; ACL GETUSER owner1", `owner2.*user owner1 on.*passwords`},
	{"ACL CAT bloom; ACL GENPASS", `bf\.add.*[0-9a-f]{64}`},
	{"SCRIPT FLUSH; SCRIPT LOAD return(1); SCRIPT EXISTS 0000000000000000000000000000000000000000", `[0-9a-f]{40}.*:0`},
	{"INFO ALL; TIME; LASTSAVE", `used_memory:\d+.*:\d{10}`},
	{"DBSIZE; SET a b", `^:\d+\s+-ERR unknown command`},
	{"ROLE; WAIT 0 1", `(master|slave).*:\d`},
	{"SLOWLOG GET 3; SLOWLOG LEN; SLOWLOG RESET", `^\*\d.*:\d+\s+\+OK`},
	{"PING; LATENCY LATEST; LATENCY HISTOGRAM; CONFIG RESETSTAT", `\*0.*\+OK`},
	{"CONFIG GET bf-error-rate", exactRate},
	{"MODULE LIST; COMMAND COUNT; COMMAND LIST", `\bbf\b.*:\d+.*bf\.madd`},
	{"COMMAND; COMMAND INFO bf.add; COMMAND DOCS bf.add; COMMAND GETKEYS RENAME old new", `bf\.merge.*Adds an item.*old.*new`},
	{"SCRIPT KILL", `^(\+OK|-NOTBUSY)`},
	{"QUIT", `^\+OK`},
}

var groupQueries = []query{
	{"READONLY; READWRITE; CLUSTER INFO; CLUSTER KEYSLOT large", `^\+OK\s+\+OK.*cluster_state:.*:\d+`},
	{"CLUSTER MYID; CLUSTER MYSHARDID", `^\$\d+.*\$\d+`},
	{"CLUSTER SLOTS", `^\*\d`},
	{"CLUSTER SHARDS; CLUSTER NODES", `^\*\d.*\$\d|=\d`},
	{"CLUSTER MYSLOTS; CLUSTER COUNTKEYSINSLOT 0; CLUSTER GETKEYSINSLOT 0 1", `^\*\d.*:0\s+\*0`},
}

// An operator looks at the nodes, as people and monitoring do.
type operator struct{ *client }

func (r *run) newOperator() operator { return operator{r.newActor("operator").newClient()} }

func (o operator) work() {
	queries := nodeQueries
	if !o.run.single() {
		queries = slices.Concat(groupQueries, queries)
	}
	for _, c := range commands.Table.Top {
		if c.Subcommands != nil {
			queries = append(slices.Clip(queries), query{c.Title() + " HELP", c.Subcommands[0].Title()[len(c.Name)+1:]})
		}
	}
	for shuffled := newShuffle(o.random, queries); o.run.active(); o.sleep(100 * time.Millisecond) {
		if o.ask(shuffled.next()); shuffled.returned%10 == 0 {
			o.monitor()
		}
	}
}

func (o operator) ask(q query) {
	defer o.close()
	var pipeline [][]string
	for line := range strings.SplitSeq(q.commands, "; ") {
		pipeline = append(pipeline, strings.Fields(line))
	}
	var replies strings.Builder
	for _, a := range o.send(pipeline...) {
		if a.uncertain() || a.refused() {
			return
		}
		replies.WriteString(string(a))
	}
	if !regexp.MustCompile("(?s)" + q.pattern).MatchString(replies.String()) {
		o.failf("%s was answered with %.2000q", q.commands, replies.String())
	}
}

// monitor reads a few commands of the others, and leaves with more unread.
func (o operator) monitor() {
	defer o.close()
	if o.do("MONITOR") != "+OK\r\n" {
		return
	}
	o.conn.Timeout = 100 * time.Millisecond
	for range 5 {
		if line, err := o.conn.Receive(); err != nil {
			return
		} else if !monitorLine.MatchString(string(line)) {
			o.failf("a monitor was sent %v", answer(line))
		}
	}
}

var monitorLine = regexp.MustCompile(`^\+\d+\.\d+ \[\d+ [^\]]+\] "`)
