// Command guard simulates cache penetration, breakdown and avalanche on a
// SQLite database, with plain cache-aside and with the guard, and prints how
// many queries the database received. It needs nothing installed.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/guard"
)

// A failure is a rush of lookups, after the first products were cached and have expired.
type failure struct {
	name, summary    string
	expired          int // products
	lookups, clients int
	id               func(lookup int) int
}

var failures = []failure{
	{
		name: "penetration", summary: "20,000 ids that do not exist", lookups: 20_000, clients: 200,
		id: func(i int) int {
			if i%2 == 0 {
				return -i // not even valid
			}
			return products + i
		},
	},
	{
		name: "breakdown", summary: "1,000 clients, one expired key", expired: 1, lookups: 1000, clients: 1000,
		id: func(int) int { return 1 },
	},
	{
		name: "avalanche", summary: "2,000 keys expire together", expired: products, lookups: 5 * products, clients: 500,
		id: func(i int) int { return 1 + i/5 },
	},
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	const line = "%-12s %-31s %11v %6v   %11v %6v\n"
	fmt.Fprintf(out, "%-44s %18s   %18s\n", "", "database queries", "most in 100 ms")
	fmt.Fprintf(out, line, "", "", "cache-aside", "guard", "cache-aside", "guard")
	for _, f := range failures {
		plain, plainPeak, err := f.play(ctx, newCacheAside)
		if err != nil {
			return fmt.Errorf("%s with cache-aside: %w", f.name, err)
		}
		guarded, guardedPeak, err := f.play(ctx, newGuard)
		if err != nil {
			return fmt.Errorf("%s with the guard: %w", f.name, err)
		}
		fmt.Fprintf(out, line, f.name, f.summary, plain, guarded, plainPeak, guardedPeak)
	}
	return nil
}

// play returns the queries that the failure causes, background refreshes included.
func (f failure) play(ctx context.Context, newCache func(context.Context, *database) (cache, error)) (total, peak int, err error) {
	db, err := openDatabase(ctx)
	if err != nil {
		return 0, 0, err
	}
	defer db.Close()
	c, err := newCache(ctx, db)
	if err != nil {
		return 0, 0, err
	}
	defer c.Close()

	if f.expired > 0 {
		if err := rush(ctx, c, f.expired, 16, func(i int) int { return 1 + i }); err != nil {
			return 0, 0, err
		}
		time.Sleep(ttl)
		db.tally()
	}
	if err := rush(ctx, c, f.lookups, f.clients, f.id); err != nil {
		return 0, 0, err
	}
	db.awaitQuiet()
	total, peak = db.tally()
	return total, peak, nil
}

// rush makes lookups from many clients at once, and checks each answer.
func rush(ctx context.Context, c cache, lookups, clients int, id func(int) int) error {
	var group errgroup.Group
	start := make(chan struct{})
	for client := range clients {
		group.Go(func() error {
			<-start
			for i := client; i < lookups; i += clients {
				name, err := c.Get(ctx, id(i))
				if exists := id(i) > 0 && id(i) <= products; !exists && errors.Is(err, guard.ErrNotFound) {
					continue
				}
				if err != nil {
					return err
				}
				if name != fmt.Sprint("product ", id(i)) {
					return fmt.Errorf("product %d is called %q", id(i), name)
				}
			}
			return nil
		})
	}
	close(start)
	return group.Wait()
}
