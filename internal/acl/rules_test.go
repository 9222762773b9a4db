package acl

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/glob"
)

var catalog = Catalog{
	{"bf.add", Bloom | Write | Fast}, {"bf.exists", Bloom | Read | Fast}, {"del", Keyspace | Write | Slow}, {"select", Connection | Fast},
	{"config", Slow}, {"config|get", Admin | Dangerous | Slow}, {"config|set", Admin | Dangerous | Slow}, {"configure", Slow},
}

func hashOf(password string) string { return digest(sha256.Sum256([]byte(password))).String() }

func TestCommandRulesApplyInOrder(t *testing.T) {
	for rules, want := range map[string]string{
		"":                                    "",
		"+@all -@write":                       "bf.exists select config config|get config|set configure",
		"+@BLOOM -BF.ADD":                     "bf.exists",
		"-bf.add +@bloom":                     "bf.add bf.exists",
		"+config -config|set":                 "config config|get",
		"+config|get +@hash +@pubsub":         "config|get",
		"allcommands -@dangerous -@fast -del": "config configure",
		"+del nocommands +select":             "select",
		"+@all reset":                         "",
	} {
		user, err := catalog.newUser("u", strings.Fields(rules))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for i, command := range catalog {
			if user.MayRun(i) {
				got = append(got, command.Name)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q allows %q, want %q", rules, got, want)
		}
	}
}

func TestWhatCannotBeEnforcedIsRefused(t *testing.T) {
	for rule, want := range map[string]refusal{
		"+set": errUnknown, "-flushal": errUnknown, "+@nosuch": errUnknown, "+config|nosuch": errUnknown, "+": errUnknown, "-select|1": errUnknown,
		"+select|1": errFirstArg, "(+del ~a)": errSelector, "db=0,1": errDatabases, "resetdbs": errDatabases, "skip-sanitize-payload": errSanitize,
		"%X~a": errSyntax, "%~a": errSyntax, "%R": errSyntax, "~a b": errSyntax, "&a\n": errSyntax, "yes": errSyntax,
		"~a\u200b": errInvisible, "~\xff": errInvisible, "<never": errNoPassword,
		"#abc": errHash, "#" + strings.ToUpper(hashOf("a")): errHash, "!" + strings.Repeat("x", 64): errHash,
	} {
		_, err := catalog.newUser("u", []string{"on", rule})
		if refused, _ := errors.AsType[RuleError](err); refused != (RuleError{1, rule, want}) {
			t.Errorf("%q: got %v, want %v", rule, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	for _, form := range []string{"~key%d", "&channel%d", ">password%d"} {
		var rules []string
		for i := range maxListed + 1 {
			rules = append(rules, fmt.Sprintf(form, i))
		}
		if _, err := catalog.newUser("u", rules[:maxListed]); err != nil {
			t.Error(err)
		}
		if _, err := catalog.newUser("u", rules); err == nil {
			t.Errorf("%d rules like %s were taken", len(rules), form)
		}
	}
	for _, words := range [][]string{{""}, {"a b"}, {"a\x1b"}, {strings.Repeat("n", maxName+1)}, {"u", "~" + strings.Repeat("k", maxPattern+1)}, {"u", ">" + strings.Repeat("p", MaxPassword+1)}} {
		if _, err := catalog.newUser(words[0], words[1:]); err == nil {
			t.Errorf("%.20q was taken", words)
		}
	}
}

func TestAKeyIsAllowedIfOnePatternGrantsAllThatIsNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var rules []string
		granted := map[string]Access{}
		for _, text := range rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune(`ab*?[]\^`)), 0, 4, -1), 0, 4).Draw(t, "patterns") {
			grants := rapid.SampledFrom([]Access{ReadAccess, WriteAccess, FullAccess}).Draw(t, "grants")
			rules, granted[text] = append(rules, "%"+[]string{"", "r", "W", "WR"}[grants]+"~"+text), granted[text]|grants
		}
		user, err := catalog.newUser("u", rules)
		if err != nil {
			t.Fatal(err)
		}
		key := rapid.StringOfN(rapid.RuneFrom([]rune(`ab*`)), 0, 3, -1).Draw(t, "key")
		for need := range FullAccess + 1 {
			want := false
			for text, grants := range granted {
				want = want || grants&need == need && glob.Match(text, key)
			}
			if got := user.MayAccess([]byte(key), need); got != want || need == AnyAccess && user.Sees(key) != want || user.MayAccessAll(need) && !want {
				t.Fatalf("access %d to %q: got %t, want %t", need, key, got, want)
			}
		}
	})
}

// FuzzRules checks that no rule is lost or bent on its way through the file or to a leader, and that an edit leaves the old version alone.
func FuzzRules(f *testing.F) {
	for _, seed := range []string{
		"on >a >b <a ~x* %R~y %W~y &c +@all -@write +config|get", "%R~* ~a %W~* ~b allchannels", "+config|get -config +@slow -@slow +del",
		"nopass #" + hashOf("a") + " allkeys resetkeys ~ reset on", "(+del ~a) +select|0", "~é\u00a0 >\xff",
	} {
		f.Add("u", seed)
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		rules := strings.Split(text, " ")
		base, err := catalog.newUser(name, rules[:len(rules)/2])
		if err != nil {
			return
		}
		before, allowed := base.String(), slices.Clone(base.allowed)
		user, err := catalog.edit(base, rules[len(rules)/2:])
		if base.String() != before || !slices.Equal(base.allowed, allowed) {
			t.Fatalf("an edit changed %q into %q", before, base)
		} else if err != nil {
			return
		}
		users, err := catalog.parseFile("file", user.String())
		if err != nil || len(users) != 1 || !reflect.DeepEqual(users[name].Describe(), user.Describe()) {
			t.Fatalf("%q is read back as %v (%v)", user, users, err)
		}
		forwarded, err := catalog.ParseRights(user.Rights())
		if err != nil {
			t.Fatal(err)
		}
		for _, other := range []*User{users[name], forwarded} {
			if other.name != name || !slices.Equal(other.allowed, user.allowed) || !slices.Equal(other.patterns, user.patterns) || other.unrestricted != user.unrestricted {
				t.Fatalf("%q has other rights than %q", other, user)
			}
		}
	})
}
