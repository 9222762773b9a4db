package guard_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/guard/ring"
)

var userTable = map[int]string{1: "Ada"}

func loadUser(_ context.Context, id int) (string, error) {
	if name, ok := userTable[id]; ok {
		return name, nil
	}
	return "", guard.ErrNotFound
}

func scanUserIDs(_ context.Context, add func(int) error) error {
	for id := range userTable {
		if err := add(id); err != nil {
			return err
		}
	}
	return nil
}

func Example() {
	ctx := context.Background()
	defer delete(userTable, 2)
	users, err := guard.New(loadUser, guard.Options[int, string]{
		Valid: func(id int) bool { return id > 0 },
		Scan:  scanUserIDs,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()
	if err := users.Rebuild(ctx); err != nil { // waits for the filter
		log.Fatal(err)
	}

	_, err = users.Get(ctx, 2) // the filter answers
	fmt.Println(err)

	err = users.Write(ctx, 2, func(context.Context) error {
		userTable[2] = "Grace" // INSERT INTO users ...
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(users.GetMany(ctx, []int{1, 2, 3, -3872}))
	// Output:
	// guard: not found
	// map[1:Ada 2:Grace] <nil>
}

func ExampleNew_shared() {
	cache := redis.NewRing(&redis.RingOptions{
		Addrs:             map[string]string{"a": "cache-a:6379", "b": "cache-b:6379"},
		NewConsistentHash: ring.New,
	})
	defer cache.Close()
	bloomd := redis.NewClient(&redis.Options{Addr: "bloomd:6379"})
	defer bloomd.Close()

	users, err := guard.New(loadUser, guard.Options[int, string]{
		Name:   "users",
		Scan:   scanUserIDs,
		Cache:  cache,
		Filter: guard.Filter{Client: bloomd, RebuildEvery: 24 * time.Hour},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()
}

func ExampleWithCaller() {
	users, err := guard.New(loadUser, guard.Options[int, string]{
		Callers: guard.Callers{MaxAbsent: 2},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	ctx := guard.WithCaller(context.Background(), "account 17")
	for id := 100; id < 104; id++ {
		_, err := users.Get(ctx, id)
		fmt.Println(err)
	}
	// Output:
	// guard: not found
	// guard: not found
	// guard: not found
	// guard: the caller is blocked
}
