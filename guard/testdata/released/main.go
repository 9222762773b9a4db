// Command released is a service with a guard, which the tests build against the
// first release. Its arguments are the addresses of Redis and the filter, and
// LocalTTL. Its table is the hash "table" in that Redis. It answers each line with one.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
)

type item struct{ Name string }

func main() {
	ctx := context.Background()
	cache := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	localTTL, err := time.ParseDuration(os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	g, err := guard.New(func(ctx context.Context, key string) (item, error) {
		name, err := cache.HGet(ctx, "table", key).Result()
		if errors.Is(err, redis.Nil) {
			err = guard.ErrNotFound
		}
		return item{name}, err
	}, guard.Options[string, item]{
		Name: "test", Cache: cache, Timeout: time.Minute, LocalTTL: localTTL,
		Limit:  guard.Limit{Rate: guard.Off, MaxWait: time.Minute, Timeout: time.Minute},
		Filter: guard.Filter{Client: redis.NewClient(&redis.Options{Addr: os.Args[2]}), ErrorRate: 1e-9, Capacity: 2000, Grace: 40 * time.Millisecond},
		Scan: func(ctx context.Context, add func(string) error) error {
			keys, err := cache.HKeys(ctx, "table").Result()
			for _, key := range keys {
				err = errors.Join(err, add(key))
			}
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var answer item
		switch words := strings.Fields(lines.Text()); words[0] {
		case "get":
			answer, err = g.Get(ctx, words[1])
		case "set":
			err = g.Write(ctx, words[1], func(context.Context) error { return cache.HSet(ctx, "table", words[1], words[2]).Err() })
		case "delete":
			err = g.Write(ctx, words[1], func(context.Context) error { return cache.HDel(ctx, "table", words[1]).Err() })
		case "rebuild":
			err = g.Rebuild(ctx)
		case "stats":
			answer.Name, err = fmt.Sprint(g.Stats().Filtered, g.Stats().Rebuilds), nil
		}
		if err != nil {
			answer.Name = err.Error()
		}
		fmt.Printf("%q\n", answer.Name)
	}
}
