package server_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/server"
)

// A throwaway server on a free port, as a test would start it.
func Example() {
	bloomd, err := server.Start(server.Config{Addr: "127.0.0.1:0", InMemory: true})
	if err != nil {
		log.Fatal(err)
	}
	defer bloomd.Close()

	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: bloomd.Addr()})
	defer client.Close()
	added, err := client.BFAdd(ctx, "users", "ada").Result()
	if err != nil {
		log.Fatal(err)
	}
	found, err := client.BFMExists(ctx, "users", "ada", "grace").Result()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(added, found)
	// Output: true [true false]
}

// A server with a directory keeps what it has acknowledged.
func ExampleStart_durable() {
	dir, err := os.MkdirTemp("", "bloomd")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	for range 2 {
		bloomd, err := server.Start(server.Config{Addr: "127.0.0.1:0", Dir: dir, Password: "secret", MaxMemory: 256 << 20})
		if err != nil {
			log.Fatal(err)
		}
		client := redis.NewClient(&redis.Options{Addr: bloomd.Addr(), Password: "secret"})
		fmt.Println("new:", client.BFAdd(context.Background(), "users", "ada").Val())
		client.Close()
		if err := bloomd.Close(); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// new: true
	// new: false
}
