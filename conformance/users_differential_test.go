package conformance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// The administrator's requests, and those of the other clients. They keep clear of the differences in docs/users.md.
var (
	adminForms = []string{
		"ACL SETUSER <user> <rule> <rule> <rule>", "ACL SETUSER <user> <rule> <rule>", "ACL SETUSER <user> <odd>", "ACL SETUSER <user> on >1 <grant> <pattern> <pattern>",
		"ACL LIST", "ACL USERS", "ACL GETUSER <user>", "ACL DRYRUN <user> <request>", "ACL DRYRUN <user> <request>", "ACL <rare>",
	}
	userForms = []string{"<request>", "<request>", "<request>", "<request>", "<request>", "AUTH <user> <password>", "<login>"}

	userChoices = map[string]string{
		"user": "u|v", "password": "1|1|2|3", "key": "a|ab|b|c", "called": "DEL|TTL|EXISTS",
		"rule":    "on|ON|off|><password>|>1|>2|<1|<2|nopass|resetpass|<grant>|<grant>|<grant>|<revoke>|<revoke>|<pattern>|<pattern>|resetkeys|resetkeys|<channel>|reset",
		"grant":   "+@all|allcommands|+@read|+@write|+@keyspace|+@fast|+@Slow|+@connection|+@transaction|+@string|+@scripting|+@hash|+DEL|+ttl|+client|+client\\getname|+memory|+acl\\whoami",
		"revoke":  "-@all|nocommands|-@read|-@write|-@dangerous|-@admin|-@fast|-@slow|-del|-ping|-client|-client\\getname|-auth|-exec",
		"pattern": "~a*|~b|~?|%R~a*|%W~a*|%r~b|%W~[bc]|%RW~c|%R~*|~*|allkeys",
		"channel": "&*|&news|allchannels|resetchannels|sanitize-payload|clearselectors",
		"odd":     "+nosuch|-@nosuch|+client\\nosuch|-ping\\a|#abc|!abc|%X~a|%~a|%|what|+|#6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b|!6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b",
		"request": "DEL <key> <key>|UNLINK <key>|EXISTS <key> <key>|TYPE <key>|GET <key>|TTL <key>|PEXPIRETIME <key>|PERSIST <key>|EXPIRE <key> 100|DUMP <key>|" +
			"RENAME <key> <key>|RENAMENX <key> <key>|MEMORY USAGE <key>|WATCH <key>|UNWATCH|PING|SELECT 0|CLIENT GETNAME|ACL WHOAMI|CONFIG GET databases|DBSIZE|GET|" +
			"COPY <key> <key>|TOUCH <key>|EVAL return(1) 1 <key>|EVAL_RO return(1) 2 <key> <key>|EVAL return(redis.pcall(ARGV[1],ARGV[2])) 0 <called> <key>|" +
			"EVAL return(redis.acl_check_cmd(ARGV[1],ARGV[2])) 0 <called> <key>",
		"login": "AUTH <password>|AUTH nobody 1|AUTH default 1|RESET",
		"rare": "CAT nosuch|CAT all|CAT a b|GENPASS 0|GENPASS x|GENPASS 4097|LOG x|LOG 0|LOG -1|LOG 1 2|LOG RESET|LOG 3|LOG 3|LOG 3|LOG 3|DELUSER default|DELUSER nobody|" +
			"GETUSER nobody|DRYRUN nobody PING|DRYRUN default NOSUCH|WHOAMI|WHOAMI a|NOSUCH|SETUSER",
	}
)

// denials takes out of ACL LOG what depends on the clock and the connection.
func denials(reply harness.Reply) (text string) {
	for _, entry := range reply.Elements() {
		fields := entry.Fields()
		text += fmt.Sprintln(slices.Sorted(maps.Keys(fields)), fields["count"], fields["reason"], fields["context"], strings.ToLower(string(fields["object"])), fields["username"])
	}
	return text
}

func TestUsersAnswerAsRedisDoes(t *testing.T) {
	t.Parallel()
	steps, seeds := differentialRuns(t, 4000)
	for _, seed := range seeds {
		bloomd, redis := harness.Start(t, "--in-memory"), harness.StartRedis(t)
		d := &differential{t: t, Rand: rand.New(rand.NewPCG(seed, 0)), choices: userChoices}
		for client := range 3 {
			if d.twins = append(d.twins, &twin{sides: [2]*harness.Session{bloomd.Connect(), redis.Connect()}}); client == 0 && seed != 1 {
				d.twins[0].do(t, "HELLO", "3")
			}
		}
		refused := 0
		for range steps {
			client, forms := d.IntN(len(d.twins)), userForms
			if client == 0 {
				forms = adminForms
			}
			request := d.expand(forms[d.IntN(len(forms))])
			for i, word := range request {
				request[i] = strings.ReplaceAll(word, `\`, "|")
			}
			requests := [][]string{request}
			if client > 0 && request[0] != "AUTH" && request[0] != "WATCH" && d.IntN(8) == 0 {
				requests = [][]string{{"MULTI"}, request, {"EXEC"}, {"DISCARD"}}
			}
			for _, request := range requests {
				replies := d.twins[client].do(t, request...)
				d.history = append(d.history, fmt.Sprintf("%d: %s => %q", client, strings.Join(request, " "), replies[1]))
				ours, theirs := string(replies[0]), string(replies[1])
				if slices.Equal(request, []string{"ACL", "LOG", "3"}) {
					ours, theirs = denials(replies[0]), denials(replies[1])
				}
				if ours != theirs {
					d.differ("the replies differ", ours, theirs)
				} else if strings.HasPrefix(ours, "-NOPERM") {
					refused++
				}
			}
		}
		if refused < steps/20 {
			t.Errorf("only %d of %d requests were denied", refused, steps)
		}
	}
}

func TestCommandsHaveTheCategoriesThatTheyHaveInRedis(t *testing.T) {
	t.Parallel()
	bloomd, redis := harness.Start(t, "--in-memory").Connect(), harness.StartRedis(t).Connect()
	categories := func(c *harness.Session, name string) []harness.Reply {
		if info := c.Must("COMMAND", "INFO", name).Elements()[0].Elements(); info != nil && len(info[9].Elements()) == 0 {
			return slices.Sorted(slices.Values(info[6].Elements()))
		}
		return nil // it is unknown, or only holds subcommands
	}
	compared := 0
	for _, name := range bloomd.Must("COMMAND", "LIST").Elements() {
		if theirs := categories(redis, name.Text()); theirs != nil {
			if compared++; !slices.Equal(categories(bloomd, name.Text()), theirs) {
				t.Errorf("%s is in %q, and in Redis in %q", name.Text(), categories(bloomd, name.Text()), theirs)
			}
		}
	}
	if compared < 80 {
		t.Errorf("only %d commands were compared", compared)
	}
	for _, category := range redis.Must("ACL", "CAT").Elements() {
		bloomd.Must("ACL", "CAT", category.Text())
	}
}

func TestEachServerLoadsTheUsersThatTheOtherSaved(t *testing.T) {
	t.Parallel()
	path := toolFile(t, "users.acl", nil)
	bloomd, redis := harness.Start(t, "--in-memory", "--aclfile", path).Connect(), harness.StartRedis(t, "--aclfile", path).Connect()
	for i, pair := range [][2]*harness.Session{{bloomd, redis}, {redis, bloomd}} {
		pair[0].Must("ACL", "SETUSER", fmt.Sprint("user", i), "on", ">a password", "%R~a*", "%W~b", "~é*", "&news", "+@all", "-@dangerous", "+config|get")
		pair[0].Must("ACL", "SAVE")
		pair[1].Must("ACL", "LOAD")
		pair[1].Want(pair[0].Must("ACL", "LIST"), "ACL", "LIST")
	}
	bloomd.Must("AUTH", "user1", "a password")
}
