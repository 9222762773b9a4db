package mirror_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/mirror"
)

func Example() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	seen, err := mirror.Open(ctx, client, "seen")
	if err != nil {
		log.Fatal(err)
	}
	defer seen.Close()

	client.BFAdd(ctx, "seen", "alice")              // from any client, in any language
	found, err := seen.ContainsString(ctx, "alice") // true, without a round trip
	fmt.Println(found, err)
}
