package guard_test

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
)

type User struct {
	ID   int64
	Name string
}

type store struct{ *sql.DB }

func (s store) user(ctx context.Context, id int64) (User, error) {
	user := User{ID: id}
	err := s.QueryRowContext(ctx, "SELECT name FROM users WHERE id = $1", id).Scan(&user.Name)
	if errors.Is(err, sql.ErrNoRows) {
		return User{}, guard.ErrNotFound
	}
	return user, err
}

func (s store) userIDs(ctx context.Context, add func(int64) error) error {
	rows, err := s.QueryContext(ctx, "SELECT id FROM users")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return err
		}
		if err := add(id); err != nil {
			return err
		}
	}
	return rows.Err()
}

func newUsers(db *sql.DB, cache, bloomd *redis.Client) (*guard.Guard[int64, User], error) {
	db.SetMaxOpenConns(20) // all processes together must stay below the database's limit
	db.SetMaxIdleConns(20)
	return guard.New(store{db}.user, guard.Options[int64, User]{
		Name:   "users",
		Scan:   store{db}.userIDs,
		Cache:  cache,
		Filter: guard.Filter{Client: bloomd},
		Limit:  guard.Limit{Concurrency: 16},
	})
}

func addUser(ctx context.Context, db *sql.DB, users *guard.Guard[int64, User], user User) error {
	err := users.Write(ctx, user.ID, func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, "INSERT INTO users (id, name) VALUES ($1, $2)", user.ID, user.Name)
		return err
	})
	if errors.Is(err, guard.ErrInvalidation) {
		return nil // the row is saved, and the guard retries the invalidation
	}
	return err
}

// Any number of replicas of a service may run this.
func Example_replicas() {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	users, err := newUsers(db, redis.NewClient(&redis.Options{Addr: "redis:6379"}), redis.NewClient(&redis.Options{Addr: "bloomd:6379"}))
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	ctx := context.Background()
	if err := addUser(ctx, db, users, User{42, "Grace"}); err != nil {
		log.Fatal(err)
	}
	log.Println(users.Get(ctx, 42))
}
