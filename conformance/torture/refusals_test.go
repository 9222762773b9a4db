package torture

import (
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
)

// An attempt is a command, and what the test knows about why it might fail.
type attempt struct {
	command    string
	replicated bool
	sharded    bool
	forbidden  bool // the user may have lacked the right to it
	filled     bool // a disk had been filled, and the servers had yet to recover
}

func (a attempt) isLookup() bool {
	return slices.Contains([]string{"BF.EXISTS", "BF.MEXISTS", "BF.CARD", "BF.INFO", "EXISTS"}, a.command)
}

// needsRoom is false for the lookups and deletions that the docs promise on full memory and disks.
func (a attempt) needsRoom() bool {
	return !a.isLookup() && a.command != "DEL" && a.command != "UNLINK"
}

func (a attempt) isScript() bool  { return strings.HasPrefix(a.command, "EVAL") }
func (a attempt) inGroup() bool   { return a.replicated }
func (a attempt) inCluster() bool { return a.sharded }

// refusals has the beginnings of the errors after which, by the docs, a request has changed nothing, and who may get each.
var refusals = map[string]func(attempt) bool{
	"OOM":                      attempt.needsRoom,
	"MISCONF":                  attempt.needsRoom,
	"NOPERM":                   func(a attempt) bool { return a.forbidden },
	"EXECABORT":                func(a attempt) bool { return a.command == "EXEC" },
	"NOSCRIPT":                 func(a attempt) bool { return strings.HasPrefix(a.command, "EVALSHA") },
	"ERR Script killed":        attempt.isScript,
	"ERR the script was ended": attempt.isScript,
	"CLUSTERDOWN":              attempt.inGroup,

	"MOVED":                                      attempt.inCluster,
	"ERR " + report.ShardDown:                    attempt.inCluster,
	"ERR this shard has been removed":            attempt.inCluster,
	"ERR this node's directory is new or a copy": attempt.inCluster,
}

// refusal returns the key in refusals that fits an answer, or "". An add whose first item is refused has changed nothing either.
func (a answer) refusal() string {
	if text, isError := strings.CutPrefix(strings.TrimPrefix(string(a), "*1\r\n"), "-"); isError {
		for beginning := range refusals {
			if strings.HasPrefix(text, beginning) {
				return beginning
			}
		}
	}
	return ""
}

// refused is false for unknown.
func (a answer) refused() bool { return a.refusal() != "" }

func (a answer) uncertain() bool { return a == unknown || strings.Contains(string(a), "-UNCERTAIN ") }

// explains is false for an answer that says "refused" or "uncertain" where nothing could cause that.
func (a attempt) explains(got answer) bool {
	if got.refusal() == "MISCONF" && strings.Contains(string(got), "no disk space even for a deletion") {
		return a.replicated && a.filled && !a.isLookup() // the disks filled before the followers had stored the writes under way
	} else if got.refused() {
		return refusals[got.refusal()](a)
	}
	return got == unknown || !got.uncertain() || a.replicated
}

func refusalsWith(beginning string) string { return "refusals with " + beginning }

// checkRefusal is for each answer to a command that was sent at some time.
func (c *client) checkRefusal(words []string, got answer, sent int64) {
	r, tortured := c.run, c.pinned != c.run.forBackups && c.pinned != c.run.forDumps
	namesLedger := slices.ContainsFunc(r.ledgers, func(l *ledger) bool { return slices.Contains(words, l.key) })
	a := attempt{
		command:    words[0],
		replicated: tortured && !r.single(),
		sharded:    tortured && r.cluster != nil,
		forbidden:  c.user != "default" && (namesLedger || sent <= r.lockoutEnd.Load()),
		filled:     sent <= r.fullDisksEnd.Load(),
	}
	if !a.explains(got) {
		c.failf("%s was answered with %v, which nothing explains", brief(words), got)
	} else if got.refused() && c.history != r.admin.history { // what causes a fault does not count as noticing it
		r.tally.add(refusalsWith(got.refusal()))
	}
}

func TestRefusalNeedsACause(t *testing.T) {
	for _, c := range []struct {
		got           answer
		with, without attempt
	}{
		{"-OOM no room\r\n", attempt{command: "BF.ADD"}, attempt{command: "BF.EXISTS"}},
		{"*1\r\n-OOM no room\r\n", attempt{command: "BF.MADD"}, attempt{command: "BF.MEXISTS"}},
		{"-MISCONF no room\r\n", attempt{command: "COPY"}, attempt{command: "DEL"}},
		{"-MISCONF no disk space even for a deletion\r\n", attempt{command: "DEL", replicated: true, filled: true}, attempt{command: "DEL", replicated: true}},
		{"-NOPERM no right\r\n", attempt{forbidden: true}, attempt{}},
		{"-NOSCRIPT none\r\n", attempt{command: "EVALSHA_RO"}, attempt{command: "EVAL"}},
		{"-UNCERTAIN no leader\r\n", attempt{replicated: true}, attempt{}},
		{"-CLUSTERDOWN no leader\r\n", attempt{replicated: true}, attempt{}},
		{"-MOVED 1 host:1\r\n", attempt{replicated: true, sharded: true}, attempt{replicated: true}},
	} {
		if !c.with.explains(c.got) || c.without.explains(c.got) {
			t.Errorf("%v should be allowed for %+v, and not for %+v", c.got, c.with, c.without)
		}
	}
}
