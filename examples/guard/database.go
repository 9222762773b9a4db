package main

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	_ "modernc.org/sqlite"

	"github.com/bloomd-io/bloomd/guard"
)

const (
	products = 2000
	latency  = 2 * time.Millisecond // added to each query, as a network would
)

// database holds the products 1 to 2,000, and notes when each query arrives.
type database struct {
	*sql.DB
	mu       sync.Mutex
	arrivals []time.Time
}

func openDatabase(ctx context.Context) (*database, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	_, err = db.ExecContext(ctx, `
		CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
		WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
		INSERT INTO products SELECT id, 'product ' || id FROM ids`, products)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &database{DB: db}, nil
}

// product is the guard's loader.
func (db *database) product(ctx context.Context, id int) (name string, err error) {
	db.noteArrival()
	time.Sleep(latency)
	err = db.QueryRowContext(ctx, "SELECT name FROM products WHERE id = ?", id).Scan(&name)
	if errors.Is(err, sql.ErrNoRows) {
		return "", guard.ErrNotFound
	}
	return name, err
}

// productIDs is the guard's scan.
func (db *database) productIDs(ctx context.Context, add func(int) error) error {
	rows, err := db.QueryContext(ctx, "SELECT id FROM products")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id int
		if err := rows.Scan(&id); err != nil {
			return err
		}
		if err := add(id); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (db *database) noteArrival() {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.arrivals = append(db.arrivals, time.Now())
}

// awaitQuiet returns once queries have stopped coming.
func (db *database) awaitQuiet() {
	for before, now := -1, 0; now != before; {
		time.Sleep(100 * time.Millisecond)
		db.mu.Lock()
		before, now = now, len(db.arrivals)
		db.mu.Unlock()
	}
}

// tally returns the queries since the last tally, and the most within 100 ms.
func (db *database) tally() (total, peak int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	first := 0
	for last, at := range db.arrivals {
		for at.Sub(db.arrivals[first]) > 100*time.Millisecond {
			first++
		}
		peak = max(peak, last-first+1)
	}
	total, db.arrivals = len(db.arrivals), nil
	return total, peak
}
