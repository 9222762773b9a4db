package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// openDumps is how many dumps are under way at once. bloomd remembers 1,024 for all its clients.
const openDumps = 200

// A serverSource lists a server's filters and dumps them.
type serverSource struct {
	server
	options   *Options
	databases []int
	nodes     map[*remote.Server]server // of a cluster, as each was first seen
	// relativeExpiry is set for Redis before 7, which has no PEXPIRETIME.
	relativeExpiry bool
}

func openServerSource(ctx context.Context, endpoint Endpoint, options *Options) (*serverSource, error) {
	connection, err := connect(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	s := &serverSource{server: connection, options: options, nodes: map[*remote.Server]server{connection.Server: connection}}
	if err = s.checkLink(s.info); err == nil {
		err = s.chooseDatabases(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.relativeExpiry = redis.HasErrorPrefix(s.Client(s.Database).PExpireTime(ctx, partialPrefix).Err(), "unknown command")
	return s, nil
}

func (s *serverSource) chooseDatabases(ctx context.Context) error {
	only := s.options.Database
	switch {
	case s.options.As != nil && s.options.Key == nil:
		return errAsNeedsKey
	case s.NamesDatabase && only != nil && *only != s.Database:
		return errors.New("its URL and --database name different databases")
	case s.NamesDatabase:
		only = &s.Database
	case only == nil && s.info.Err() != nil && !s.isBloomd():
		return fmt.Errorf("cannot list its databases, so name one in the URL: %w", s.info.Err())
	}
	sizes, err := s.databaseSizes(ctx)
	if err != nil {
		return fmt.Errorf("listing its databases: %w", err)
	}
	for database, keys := range sizes {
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

// databaseSizes returns the number of keys in each database that may have any. Keys that move may count twice.
func (s *serverSource) databaseSizes(ctx context.Context) (map[int]int64, error) {
	sizes := map[int]int64{}
	if s.isGroup() && s.options.Key != nil { // one key needs no shard but its own, so it is looked for everywhere
		for database := range keyspace.Databases {
			sizes[database] = 0
		}
		return sizes, nil
	}
	err := s.eachShard(ctx, func(node server) error { return node.addSizes(ctx, sizes) })
	if _, refused := errors.AsType[sizeRefusal](err); refused && (s.NamesDatabase || s.options.Database != nil) {
		return nil, nil // the sizes would only go into a note
	}
	return sizes, err
}

// A sizeRefusal says that the user may not count the keys of every database.
type sizeRefusal struct{ error }

func (s server) addSizes(ctx context.Context, sizes map[int]int64) error {
	if !s.isGroup() && (s.info.Err() == nil || !s.isBloomd()) {
		info := s.info
		if s.clustered { // slots may have come since
			var err error
			if info, err = s.currentInfo(ctx); err != nil {
				return err
			}
		}
		counts, err := keyCounts(info)
		for database, count := range counts {
			sizes[database] += count.keys
		}
		return err
	}
	// A node's INFO is its own, and may lag behind. DBSIZE never does, and is open to more users.
	for database := range keyspace.Databases {
		size, err := s.size(ctx, database)
		if redis.IsPermissionError(err) {
			return sizeRefusal{err}
		} else if err != nil {
			return err
		} else if size > 0 {
			sizes[database] += size
		}
	}
	return nil
}

func (s *serverSource) read(ctx context.Context, c *copier) error {
	return s.visit(ctx, c, func(database int, keys []string) ([]failure, error) { return s.dump(ctx, c, database, keys) })
}

// A failure is a key that could not be read this time.
type failure struct {
	key    string
	reason error
}

// visit passes the key of each selected filter to read, some at a time, and those that failed there again later.
func (s *serverSource) visit(ctx context.Context, c *copier, read func(database int, keys []string) ([]failure, error)) error {
	for _, database := range s.databases {
		var failures []failure
		readAll := func(keys []string) error {
			for some := range slices.Chunk(keys, openDumps) {
				failed, err := read(database, some)
				if failures = append(failures, failed...); err != nil {
					return err
				}
			}
			return nil
		}
		err := s.findFilters(ctx, c, database, readAll)
		for retry := new(remote.Backoff); err == nil && len(failures) > 0 && retry.Pause(ctx); {
			keys := make([]string, len(failures))
			for i, f := range failures {
				keys[i] = f.key
			}
			failures = nil
			err = readAll(keys)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		for _, f := range failures {
			c.leave(f.key, f.reason)
		}
	}
	if s.cluster != nil {
		return nil // each shard was checked when it had been read
	}
	_, err := s.currentInfo(ctx)
	return err
}

// dump reads filters and hands them on, small ones side by side and large ones alone.
func (s *serverSource) dump(ctx context.Context, c *copier, database int, keys []string) (again []failure, _ error) {
	readings, err := s.begin(ctx, database, keys)
	if err != nil {
		return nil, err
	}
	for len(readings) > 0 {
		group := readings[:leadingGroup(readings)]
		readings = readings[len(group):]
		if err := s.collect(ctx, group); err != nil {
			return nil, err
		}
		for _, r := range group {
			if r.err != nil {
				again = c.leaveOrDefer(again, r.Key, r.err)
			} else if err := c.add(ctx, s.filter(ctx, r)); isTransient(err) {
				again = append(again, failure{r.Key, err})
			} else if err != nil {
				return nil, err
			}
		}
		clear(group)
	}
	return again, nil
}

// leaveOrDefer counts a filter that could not be read, or appends it to those that are to be read again.
func (c *copier) leaveOrDefer(again []failure, key string, reason error) []failure {
	if isTransient(reason) {
		return append(again, failure{key, reason})
	}
	c.leave(key, reason)
	return again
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
