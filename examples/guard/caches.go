package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/guard"
)

const ttl = 1500 * time.Millisecond

type cache interface {
	Get(ctx context.Context, id int) (string, error)
	Close() error
}

func newGuard(ctx context.Context, db *database) (cache, error) {
	g, err := guard.New(db.product, guard.Options[int, string]{
		Valid:    func(id int) bool { return id > 0 },
		Scan:     db.productIDs,
		TTL:      ttl,
		StaleFor: time.Minute,
		Limit:    guard.Limit{Rate: 1000, Burst: 20},
	})
	if err != nil {
		return nil, err
	}
	if err := g.Rebuild(ctx); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// cacheAside is the usual way: look in the cache, and on a miss ask the database.
type cacheAside struct {
	db      *database
	mu      sync.Mutex
	entries map[int]cached
}

type cached struct {
	name    string
	expires time.Time
}

func newCacheAside(_ context.Context, db *database) (cache, error) {
	return &cacheAside{db: db, entries: map[int]cached{}}, nil
}

func (c *cacheAside) Get(ctx context.Context, id int) (string, error) {
	c.mu.Lock()
	entry := c.entries[id]
	c.mu.Unlock()
	if time.Now().Before(entry.expires) {
		return entry.name, nil
	}
	name, err := c.db.product(ctx, id)
	if err == nil {
		c.mu.Lock()
		c.entries[id] = cached{name, time.Now().Add(ttl)}
		c.mu.Unlock()
	}
	return name, err
}

func (c *cacheAside) Close() error { return nil }
