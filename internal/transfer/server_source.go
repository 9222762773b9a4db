package transfer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	filterType = "MBbloom--"
	scanPage   = 2000
	// openDumps is how many dumps are under way at once. bloomd remembers 1,024 for all its clients.
	openDumps = 200
	// attempts is how often a filter is read if it is replaced meanwhile.
	attempts = 3
)

// A serverSource lists a server's filters and dumps them.
type serverSource struct {
	server
	options   *Options
	databases []int
	// relativeExpiry is set for Redis before 7, which has no PEXPIRETIME.
	relativeExpiry bool
}

func openServerSource(ctx context.Context, endpoint Endpoint, options *Options) (*serverSource, error) {
	connection, err := connect(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	s := &serverSource{server: connection, options: options}
	if err := s.chooseDatabases(); err != nil {
		s.close()
		return nil, err
	}
	s.relativeExpiry = redis.HasErrorPrefix(s.Client(s.Database).PExpireTime(ctx, partialPrefix).Err(), "unknown command")
	if s.isRedisCluster() {
		options.note("%s is one node of a cluster: copy from each master in turn", s)
	}
	return s, nil
}

func (s *serverSource) chooseDatabases() error {
	only := s.options.Database
	switch {
	case s.options.As != nil && s.options.Key == nil:
		return errAsNeedsKey
	case s.NamesDatabase && only != nil && *only != s.Database:
		return errors.New("its URL and --database name different databases")
	case s.NamesDatabase:
		only = &s.Database
	case only == nil && s.info.Err() != nil:
		return fmt.Errorf("cannot list its databases, so name one in the URL: %w", s.info.Err())
	}
	for name, counts := range s.info.Val()["Keyspace"] {
		var database, keys int
		if _, err := fmt.Sscanf(name+" "+counts, "db%d keys=%d", &database, &keys); err != nil {
			return fmt.Errorf("reading its list of databases: %w", err)
		}
		if only == nil {
			s.databases = append(s.databases, database)
		} else if database != *only && s.options.Key == nil {
			s.options.note("only database %d is read: database %d has keys too (%d)", *only, database, keys)
		}
	}
	if only != nil {
		s.databases = []int{*only}
	}
	slices.Sort(s.databases)
	return nil
}

func (s *serverSource) read(ctx context.Context, c *copier) error {
	for _, database := range s.databases {
		var err error
		if s.options.Key != nil {
			err = s.readKeys(ctx, c, database, []string{*s.options.Key})
		} else {
			err = s.scan(ctx, c, database)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *serverSource) scan(ctx context.Context, c *copier, database int) error {
	// SCAN may return a key twice. This is the only memory that grows with the source.
	seen := map[[16]byte]struct{}{}
	repeated := func(key string) bool {
		sum, before := sha256.Sum256([]byte(key)), len(seen)
		seen[[16]byte(sum[:])] = struct{}{}
		return len(seen) == before
	}
	for cursor := uint64(0); ; {
		keys, next, err := s.Client(database).Scan(ctx, cursor, s.options.Match, scanPage).Result()
		if err != nil {
			return fmt.Errorf("listing the keys of %s: %w", s, err)
		}
		if err := s.readKeys(ctx, c, database, slices.DeleteFunc(keys, repeated)); err != nil {
			return err
		}
		if cursor = next; cursor == 0 {
			return nil
		}
	}
}

func (s *serverSource) readKeys(ctx context.Context, c *copier, database int, keys []string) error {
	keys, err := s.filtersAmong(ctx, c, database, keys)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(keys, openDumps) {
		if err := s.dump(ctx, c, database, some, attempts); err != nil {
			return err
		}
	}
	return nil
}

// filtersAmong returns the keys that hold filters, and counts the others.
func (s *serverSource) filtersAmong(ctx context.Context, c *copier, database int, keys []string) ([]string, error) {
	pipeline := s.Client(database).Pipeline()
	types := make([]*redis.StatusCmd, len(keys))
	for i, key := range keys {
		types[i] = pipeline.Type(ctx, key)
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		return nil, fmt.Errorf("asking %s for its keys' types: %w", s, err)
	}
	var filters []string
	for i, key := range keys {
		switch name := types[i].Val(); {
		case name == "none":
		case name != filterType:
			c.skipType(name)
		case strings.HasPrefix(key, partialPrefix):
			c.report.Unfinished++
		default:
			filters = append(filters, key)
		}
	}
	return filters, nil
}

// dump reads filters and hands them on, small ones side by side and large ones alone.
func (s *serverSource) dump(ctx context.Context, c *copier, database int, keys []string, attemptsLeft int) error {
	readings, err := s.begin(ctx, database, keys)
	if err != nil {
		return err
	}
	var again []string
	for len(readings) > 0 {
		group := readings[:leadingGroup(readings)]
		readings = readings[len(group):]
		if err := s.collect(ctx, group); err != nil {
			return err
		}
		for _, r := range group {
			switch err := s.handOn(ctx, c, r); {
			case errors.Is(err, errChanged) && attemptsLeft > 1:
				again = append(again, r.Key)
			case errors.Is(err, errChanged):
				c.leave(r.Key, err)
			case err != nil:
				return err
			}
		}
		clear(group)
	}
	if len(again) == 0 {
		return nil
	}
	return s.dump(ctx, c, database, again, attemptsLeft-1)
}

// handOn returns errChanged for a filter that should be read again.
func (s *serverSource) handOn(ctx context.Context, c *copier, r *reading) error {
	switch {
	case r.err == nil:
		return c.add(ctx, s.filter(ctx, r))
	case errors.Is(r.err, errChanged):
		return r.err
	}
	c.leave(r.Key, r.err)
	return nil
}

// leadingGroup returns how many of the readings fit in memory together, and at least 1.
func leadingGroup(readings []*reading) (count int) {
	var bytes uint64
	for _, r := range readings {
		if r.err == nil {
			bytes += r.plan.Size()
		}
		if bytes > batchBytes {
			break
		}
		count++
	}
	return cmp.Or(count, 1)
}
