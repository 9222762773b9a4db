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

	if err := client.BFAdd(ctx, "seen", "alice").Err(); err != nil { // or any other client, in any language
		log.Fatal(err)
	}
	found, err := seen.ContainsString(ctx, "alice") // true
	fmt.Println(found, err)
}
