package conformance

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// wantResult checks the outcome of a go-redis command.
func wantResult[Value any](t *testing.T, command interface{ Result() (Value, error) }, want Value) {
	t.Helper()
	if got, err := command.Result(); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%v: got %v (%v), want %v", command, got, err, want)
	}
}

func TestGoRedis(t *testing.T) {
	for name, protocol := range map[string]int{"default": 0, "RESP2": 2} {
		t.Run(name, func(t *testing.T) {
			client := redis.NewClient(&redis.Options{Addr: target(t), Protocol: protocol})
			defer client.Close()
			goRedisUsesFilters(t, client)
			goRedisUsesTransactions(t, client)
			goRedisCopiesAFilter(t, client)
		})
	}
}

func goRedisUsesFilters(t *testing.T, client *redis.Client) {
	ctx := t.Context()
	wantResult(t, client.BFReserveExpansion(ctx, "f", 0.0001, 1000, 4), "OK")
	wantResult(t, client.BFReserveNonScaling(ctx, "fixed", 0.0001, 10), "OK")
	wantResult(t, client.BFAdd(ctx, "f", "a"), true)
	wantResult(t, client.BFMAdd(ctx, "f", "a", 7, []byte{0, '\r', '\n'}), []bool{false, true, true})
	wantResult(t, client.BFMExists(ctx, "f", "7", "\x00\r\n", "z"), []bool{true, true, false})
	wantResult(t, client.BFInsert(ctx, "g", &redis.BFInsertOptions{Capacity: 50, Error: 0.001}, "a"), []bool{true})
	wantResult(t, client.BFCard(ctx, "f"), 3)
	wantResult(t, client.BFInfoCapacity(ctx, "g"), redis.BFInfo{Capacity: 50})
	info := client.BFInfo(ctx, "f")
	wantResult(t, info, redis.BFInfo{Capacity: 1000, Size: info.Val().Size, Filters: 1, ItemsInserted: 3, ExpansionRate: 4})
	if err := client.Get(ctx, "missing").Err(); !errors.Is(err, redis.Nil) {
		t.Fatalf("GET of a missing key: %v", err)
	}
	// go-redis refuses a field that it does not know in either reply.
	if err := errors.Join(client.ClientInfo(ctx).Err(), client.Command(ctx).Err()); err != nil {
		t.Fatal(err)
	}
}

func goRedisUsesTransactions(t *testing.T, client *redis.Client) {
	ctx := t.Context()
	for item, pipe := range map[string]redis.Pipeliner{"piped": client.Pipeline(), "queued": client.TxPipeline()} {
		before, added, after := pipe.BFExists(ctx, "f", item), pipe.BFAdd(ctx, "f", item), pipe.BFExists(ctx, "f", item)
		if _, err := pipe.Exec(ctx); err != nil || before.Val() || !added.Val() || !after.Val() {
			t.Fatalf("got %v, %v, %v (%v)", before, added, after, err)
		}
	}
	err := client.Watch(ctx, func(tx *redis.Tx) error {
		wantResult(t, client.BFAdd(ctx, "f", "meanwhile"), true)
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.BFAdd(ctx, "f", "late").Err() })
		return err
	}, "f")
	if !errors.Is(err, redis.TxFailedErr) {
		t.Fatalf("a transaction on a changed key: %v", err)
	}
}

func goRedisCopiesAFilter(t *testing.T, client *redis.Client) {
	ctx := t.Context()
	for iterator := int64(0); ; {
		step, err := client.BFScanDump(ctx, "f", iterator).Result()
		if err != nil {
			t.Fatal(err)
		}
		if iterator = step.Iter; iterator == 0 {
			break
		}
		wantResult(t, client.BFLoadChunk(ctx, "copy", step.Iter, step.Data), "OK")
	}
	wantResult(t, client.BFMExists(ctx, "copy", "a", "meanwhile", "late"), []bool{true, true, false})
}

func connectRueidis(t *testing.T, addr string) rueidis.Client {
	t.Helper()
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func TestRueidis(t *testing.T) {
	client := connectRueidis(t, target(t))
	results := client.DoMulti(t.Context(),
		client.B().BfMadd().Key("f").Item("a", "a").Build(),
		client.B().BfMexists().Key("f").Item("a", "z").Build())
	for _, result := range results {
		if got, err := result.AsBoolSlice(); err != nil || !slices.Equal(got, []bool{true, false}) {
			t.Fatalf("got %v (%v)", got, err)
		}
	}
}

// A cached "no" that outlived an add would be a false negative.
func TestRueidisCacheFollowsEveryKindOfChange(t *testing.T) {
	addr := target(t)
	client, other := connectRueidis(t, addr), harness.Connect(t, addr)
	other.Must("BF.ADD", "other", "renamed")
	other.Must("BF.ADD", "original", "loaded")
	checkCacheFollows(t, client, []cacheChange{
		{"first", true, func() { other.Must("BF.ADD", "f", "first") }},
		{"second", true, func() { other.Must("BF.MADD", "f", "first", "second") }},
		{"queued", true, func() { other.Must("MULTI"); other.Must("BF.INSERT", "f", "ITEMS", "queued"); other.Must("EXEC") }},
		{"renamed", true, func() { other.Must("RENAME", "other", "f") }},
		{"renamed", false, func() { other.Must("DEL", "f") }},
		{"loaded", true, func() { loadChunks(t, other, "f", dumpChunks(t, other, "original")) }},
		{"loaded", false, func() { other.Must("PEXPIRE", "f", "1") }},
		{"last", true, func() { other.Must("BF.ADD", "f", "last") }},
		{"last", false, func() { other.Must("FLUSHALL") }},
	})
}

// A cacheChange turns the answer for one item of the filter "f".
type cacheChange struct {
	item string
	held bool // afterwards
	make func()
}

func checkCacheFollows(t *testing.T, client rueidis.Client, changes []cacheChange) {
	t.Helper()
	for _, change := range changes {
		awaitCachedAnswer(t, client, change.item, !change.held)
		change.make()
		awaitCachedAnswer(t, client, change.item, change.held)
	}
}

// awaitCachedAnswer waits until the cache itself gives an answer.
func awaitCachedAnswer(t *testing.T, client rueidis.Client, item string, want bool) {
	t.Helper()
	harness.Eventually(t, func() error {
		result := client.DoCache(t.Context(), client.B().BfExists().Key("f").Item(item).Cache(), time.Hour)
		if got, err := result.AsBool(); err != nil || got != want || !result.IsCacheHit() {
			return errors.Join(fmt.Errorf("the cache does not answer %t for %q", want, item), err)
		}
		return nil
	})
}
