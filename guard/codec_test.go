package guard_test

import (
	"context"
	"errors"
	"math"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A constant is a guard whose only row is a value that the test can swap.
type constant[V any] struct {
	*guard.Guard[int, V]
	t     *testing.T
	row   atomic.Pointer[V]
	loads atomic.Int64
	log   logBuffer
}

// serving returns a guard that asks Redis in every lookup.
func serving[V any](t *testing.T, server *harness.Server, value V, codec guard.Codec[V]) *constant[V] {
	c := &constant[V]{t: t}
	c.row.Store(&value)
	c.Guard = open(t, func(context.Context, int) (V, error) {
		c.loads.Add(1)
		return *c.row.Load(), nil
	}, guard.Options[int, V]{
		Name: "test", Cache: connect(t, server.Addr()), Codec: codec, Logger: c.log.logger(),
		Timeout: harness.Patience, LocalTTL: guard.Off, ReplicaLag: guard.Off,
	})
	return c
}

func (c *constant[V]) want(value V, loads int64) {
	c.t.Helper()
	got, err := c.Get(background, 0)
	must(c.t, errors.Join(err, unless(reflect.DeepEqual(got, value), "got %#v, want %#v", got, value)))
	must(c.t, unless(c.loads.Load() == loads, "%d loads, want %d", c.loads.Load(), loads))
}

type product struct {
	Name   string
	Secret string `json:"-"`
	Extra  any
	cents  int
}

func TestValueThatJSONWouldChangeIsKept(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	for cause, value := range map[string]product{
		"product.cents":    {Name: "mug", cents: 1250},
		"product.Secret":   {Secret: "hunter2"},
		"product.Extra;":   {Extra: int64(1<<53 + 1)},
		"product.Extra[]":  {Extra: map[string]any{"count": 3}},
		"product.Name":     {Name: "caf\xe9"},
		"unsupported type": {Extra: make(chan int)},
		"+Inf":             {Extra: math.Inf(1)},
	} {
		admin := server.Connect()
		admin.Must("FLUSHALL")
		a, b := serving(t, server, value, nil), serving(t, server, value, nil)
		for range 3 {
			a.want(value, 1)
			b.want(value, 1)
		}
		must(t, a.log.holds(cause))
		must(t, unless(a.Stats().Unshared == 1 && !strings.Contains(payload(admin, 0), "hunter2"), "got %+v", a.Stats()))

		// With no message, only the version in Redis tells b of the change.
		changed := product{cents: 999}
		a.row.Store(&changed)
		b.row.Store(&changed)
		admin.Must("DEL", redisKey(0))
		a.want(changed, 2)
		b.want(changed, 2)
	}
}

func TestValueThatJSONKeepsIsShared(t *testing.T) {
	t.Parallel()
	server, value := startRedis(t), &product{Name: "mug", Extra: map[string]any{"price": 12.5}}
	serving(t, server, value, nil).want(value, 1)
	serving(t, server, value, nil).want(value, 0)
}

func TestJSONCodecAcceptsTheLoss(t *testing.T) {
	t.Parallel()
	server, value := startRedis(t), product{Name: "mug", cents: 1250}
	serving(t, server, value, guard.JSON[product]{}).want(value, 1)
	serving(t, server, value, guard.JSON[product]{}).want(product{Name: "mug"}, 0)
	serving(t, server, value, nil).want(value, 1)
}

func TestEntriesOfAnotherVersionOfTheTypeAreMisses(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	type details struct{ Name string }
	type item struct{ Details []details }
	before := item{[]details{{"mug"}}}
	old := serving(t, server, before, nil)
	old.want(before, 1)
	{
		type details struct {
			Name  string
			Price int
		}
		type item struct{ Details []details }
		after := item{[]details{{"mug", 1250}}}
		deployed := serving(t, server, after, nil)
		for range 3 { // and neither evicts the other's
			deployed.want(after, 1)
			old.want(before, 1)
		}
		must(t, old.Invalidate(background, 0))
		deployed.want(after, 2)
	}
}

func TestExpiredEntriesOfOtherVersionsAreDropped(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	admin := server.Connect()
	admin.Must("HSET", redisKey(0), "payload:old", "+1", "due:old", "1", "fresh:old", "1", "stale:old", "1")
	serving(t, server, 7, nil).want(7, 1)
	admin.Want(":0\r\n", "HEXISTS", redisKey(0), "payload:old")
}

func TestValueThatCannotBeDecodedIsLoadedAgain(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	admin, g := server.Connect(), serving(t, server, 7, nil)
	g.want(7, 1)
	for i, damaged := range []string{"+seven", "?8"} {
		admin.Must("HSET", redisKey(0), payloadField(admin, 0), damaged)
		g.want(7, int64(2+i))
	}
}
