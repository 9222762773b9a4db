package guard_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// restrict gives a server a user, by a line of the manual, and returns a function that fails the test if that was denied anything.
func restrict(t *testing.T, addr, line string) (wantNoDenial func()) {
	admin := harness.Connect(t, addr)
	admin.Must(append([]string{"ACL", "SETUSER"}, strings.Fields(strings.ReplaceAll(line, "users", patient().Name))[1:]...)...)
	return func() { t.Helper(); admin.Want("*0\r\n", "ACL", "LOG") }
}

const restrictedName, restrictedPassword = "shop", "change-me"

func connectRestricted(t *testing.T, addr string) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: addr, DB: 1, Username: restrictedName, Password: restrictedPassword}))
}

func TestTheManualsRulesAreAllThatAGuardNeeds(t *testing.T) {
	t.Parallel()
	for name, connectCache := range map[string]func(t *testing.T, addr string) redis.UniversalClient{
		"single": func(t *testing.T, addr string) redis.UniversalClient { return connectRestricted(t, addr) },
		"ring": func(t *testing.T, addr string) redis.UniversalClient {
			return closing(t, redis.NewRing(&redis.RingOptions{Addrs: named([]string{addr}), Username: restrictedName, Password: restrictedPassword}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			db, filter, cache, rules := newTable(10), startFilterServer(t), startRedis(t).Addr(), docBlocks(t, "acl")
			defer restrict(t, filter, rules[0])()
			defer restrict(t, cache, rules[1])()
			o := filtering(db)
			o.Filter.Client, o.Cache = connectRestricted(t, filter), connectCache(t, cache)
			o.Filter.RebuildEvery, o.ReplicaLag = time.Hour, time.Millisecond
			g, other := start(t, db, o), start(t, db, o)
			must(t, g.Rebuild(background))
			harness.Eventually(t, func() error { return filters(other) })
			settle(t, g, other)
			wantRows(t, g, span(0, 10))
			must(t, other.Write(background, 10, db.setting(10, row(10))))
			wantRow(t, g, 10, row(10))
			must(t, other.Invalidate(background, span(0, 10)...))
			must(t, g.InvalidateAll(background))
			must(t, g.Rebuild(background))
			harness.Eventually(t, func() error { return filters(g) })
		})
	}
}

func TestAGuardThatLacksARuleDeniesNoRowAndLogsWhy(t *testing.T) {
	t.Parallel()
	for _, lacking := range []string{"-info", "-exec", "-watch", "-rename", "-bf.mexists", "-bf.insert", "resetkeys"} {
		t.Run(lacking, func(t *testing.T) {
			db, filter, log := newTable(10), startFilterServer(t), new(logBuffer)
			restrict(t, filter, docBlocks(t, "acl")[0]+" "+lacking)
			o := filtering(db)
			o.Filter.Client, o.Logger = connectRestricted(t, filter), log.logger()
			g := start(t, db, o)
			harness.Eventually(t, func() error { return log.holds("NOPERM") })
			wantRows(t, g, span(0, 10))
		})
	}
}
