package mirror_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/mirror"
)

const childVariable = "BLOOMD_TEST_MIRROR_OF"

// answerLines is the program of a child process. It looks up each line, and answers an empty one once it has a lease.
func answerLines(addr string) {
	ctx := context.Background()
	m, err := mirror.Open(ctx, redis.NewClient(&redis.Options{Addr: addr}), key)
	if err != nil {
		panic(err)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		for lines.Text() == "" && !m.Stats().Leased {
			time.Sleep(time.Millisecond)
		}
		fmt.Println(m.ContainsString(ctx, lines.Text()))
	}
}
