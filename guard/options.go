package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/inspect"
	"github.com/bloomd-io/bloomd/guard/internal/shared"
)

// Off disables an option whose comment says "May be Off". Zero would select its default.
const Off = -1

// Options configures a [Guard]. The zero value works. Guards that share a Name
// must be given the same options.
type Options[K comparable, V any] struct {
	// Valid reports whether a row could have this key. Other keys get [ErrInvalidKey], without any I/O.
	Valid func(key K) bool
	// Scan calls add with every key of the table. Setting it turns the Bloom filter on.
	// It must see every row that was committed before it began, so read the primary database.
	// Inserts should then go through [Guard.Write]. The filter denies a row that was
	// inserted in another way, until a check finds it: see [Filter.CheckRate].
	Scan func(ctx context.Context, add func(key K) error) error
	// LoadMany loads several rows in one query, which counts as one load. It
	// leaves out the rows that do not exist.
	LoadMany func(ctx context.Context, keys []K) (map[K]V, error)

	// Cache is the Redis that guards share: single, Sentinel, Cluster or Ring.
	Cache redis.UniversalClient
	// Name is part of every key that the guard writes to Redis or bloomd, and is required with
	// Cache or Filter.Client. It may hold letters, digits and "_.-". Change it when KeyString changes.
	Name string
	// Codec encodes values for Redis. By default strings and byte slices are
	// stored as they are, and all else as JSON. A value that JSON would change
	// stays out of Redis, and each process loads it for itself.
	Codec Codec[V]
	// KeyString turns a key into the string that Redis and the filter know it by. Different
	// rows must get different strings. The default handles strings, integers and booleans,
	// and arrays and structs of them.
	KeyString func(key K) string
	// Timeout bounds a round trip to Redis or the filter. Default: 500 ms.
	Timeout time.Duration

	// TTL is how long a value is fresh. Default: 5 minutes.
	TTL time.Duration
	// TTLOf gives a row its own TTL, unless the loader called [SetTTL]. Zero selects
	// the option TTL, and a negative result keeps the row out of the cache. For a TTL
	// below the option's, StaleFor is shortened in proportion.
	TTLOf func(key K, value V) time.Duration
	// StaleFor is how long after its TTL a value is still served, while it is being
	// refreshed or the database is failing. Default: a fifth of TTL. May be Off.
	StaleFor time.Duration
	// AbsentTTL is how long the loader's ErrNotFound is cached. Default: 30 s,
	// or TTL if that is less.
	AbsentTTL time.Duration
	// Jitter shortens each TTL by a random fraction of at most this, so that keys which
	// were loaded together do not expire together. Default: 0.1. May be Off.
	Jitter float64
	// ReplicaLag is how long a commit may take to reach the database that the loader reads.
	// A row that is loaded within that time of a change may be the old one, so it is
	// cached only until that time has passed. Default: 2 s. May be Off.
	ReplicaLag time.Duration

	// LocalSize is the most values that are cached in this process. As many absences
	// may be cached beside them. Default: 100,000.
	LocalSize int
	// LocalBytes is roughly the most memory that those values take. Absences may take
	// a further eighth of it. Default: 256 MiB, or 2 KiB times LocalSize if that is more.
	LocalBytes int64
	// SizeOf returns the bytes that a value refers to. The default follows its
	// pointers, slices and maps, but not into a struct that has a lock or a channel.
	SizeOf func(value V) int
	// LocalTTL is how long a value in this process is served without asking Redis. If an
	// invalidation from another process is lost, the old value is served for at most this long.
	// Default: 10 s. When Off, every lookup asks Redis, and local copies are served only while Redis is down.
	LocalTTL time.Duration
	// LocalAbsences caches "not found" in this process even when there is a shared Cache.
	// That saves round trips, but a row that another process inserts is then reported
	// as not found until that process's invalidation arrives.
	LocalAbsences bool

	// NoWait makes a lookup that finds another caller loading its key return at
	// once, with the stale value or [ErrBusy].
	NoWait bool
	// HotRate is the lookups per second at which a key is hot, and is refreshed
	// before it expires. Default: 100. May be Off.
	HotRate int
	// RefreshWorkers is the number of background refreshes at once. Default: 4.
	RefreshWorkers int

	Filter  Filter
	Limit   Limit
	Breaker Breaker
	Callers Callers
	// Logger gets the failures that no caller sees. Default: [slog.Default].
	Logger *slog.Logger
}

// Filter configures the Bloom filter.
type Filter struct {
	// Client is the bloomd or RedisBloom that guards share. When nil, the filter
	// is in this process. A guard without a Scan uses the filter that others build.
	Client redis.UniversalClient
	// Mirror keeps a copy of the shared filter in this process, so that a denial needs no round trip.
	// Inserts then wait for every such guard: see package mirror. On RedisBloom it changes nothing.
	Mirror bool
	// ErrorRate is the fraction of nonexistent keys that the filter lets through, at most 0.1. Default: 0.001.
	ErrorRate float64
	// Capacity is the number of keys expected; the filter grows past it. Default: a million.
	Capacity uint64
	// CheckRate is how many denied keys per second are loaded all the same, to find
	// rows that the filter was not told of. Default: 10, or a tenth of Limit.Rate
	// if that is less. May be Off.
	CheckRate float64
	// RebuildEvery is the time between rebuilds, which remove the keys of deleted rows. Default: never.
	RebuildEvery time.Duration
	// Grace is how long the rebuild of a shared filter waits for writes in
	// progress before it scans. Default: 3 s.
	Grace time.Duration
	// ScanTimeout cancels a scan that yields no key for this long, so that another guard can try.
	// Each time, this guard doubles the timeout for its next scan, up to 16 times this value. Default: 30 s.
	ScanTimeout time.Duration
}

// Limit bounds the loads of one guard.
type Limit struct {
	// Rate is in loads per second. Default: 1,000. May be Off.
	Rate float64
	// Burst is how many loads may start at once after a quiet time. Default: a tenth of Rate.
	Burst int
	// Concurrency is the most loads at once. Keep it below the size of the
	// loader's connection pool. Default: 64. May be Off.
	Concurrency int
	// MaxWait is how long a load may queue before it is refused. Default: 250 ms.
	MaxWait time.Duration
	// Timeout bounds one load. Default: 5 s.
	Timeout time.Duration
}

// Breaker configures the circuit breakers on the database, Redis and the filter.
type Breaker struct {
	// Failures is how many calls to Redis, or to the filter, must fail in a row to open its breaker.
	// A key whose load fails that often in a row is not loaded again until its back-off has passed.
	// Default: 5. May be Off.
	Failures int
	// Keys is how many different keys must fail in a row to open the breaker on
	// the database. Default: Failures if that is set, or else 20. May be Off.
	Keys int
	// Cooldown is how long an open breaker refuses calls before it lets one through. It is also
	// a key's first back-off, which doubles with each failure up to 8 times Cooldown. Default: 1 s.
	Cooldown time.Duration
}

// Callers configures the blocking of callers that [WithCaller] names.
type Callers struct {
	// MaxAbsent is how many lookups of keys that do not exist a caller may make within
	// one Window. One more blocks it. Default: no limit.
	MaxAbsent int
	// Window is the period over which those lookups are counted. Default: a minute.
	Window time.Duration
	// BlockFor is how long the caller is then blocked. Default: 5 minutes.
	BlockFor time.Duration
}

// maxDuration keeps sums of durations from overflowing.
const maxDuration = 10 * 365 * 24 * time.Hour

var validName = regexp.MustCompile(`^[\w.-]{1,100}$`)

// complete checks the options and fills in the defaults.
func (o *Options[K, V]) complete() error {
	keys := cmp.Or(o.Breaker.Failures, 20)
	if keys == Off {
		keys = math.MaxInt
	}
	err := errors.Join(
		setting("Timeout", &o.Timeout, 500*time.Millisecond, time.Hour),
		setting("TTL", &o.TTL, 5*time.Minute, maxDuration),
		optional("StaleFor", &o.StaleFor, o.TTL/5, maxDuration, 0),
		setting("AbsentTTL", &o.AbsentTTL, min(30*time.Second, o.TTL), maxDuration),
		optional("Jitter", &o.Jitter, 0.1, 1, 0),
		optional("ReplicaLag", &o.ReplicaLag, 2*time.Second, time.Hour, 0),
		setting("LocalSize", &o.LocalSize, 100_000, math.MaxInt),
		setting("LocalBytes", &o.LocalBytes, max(256<<20, min(int64(o.LocalSize), 1<<40)<<11), math.MaxInt64),
		optional("LocalTTL", &o.LocalTTL, 10*time.Second, maxDuration, 0),
		optional("HotRate", &o.HotRate, 100, math.MaxInt, 0),
		setting("RefreshWorkers", &o.RefreshWorkers, 4, 10_000),
		setting("Filter.ErrorRate", &o.Filter.ErrorRate, 0.001, 0.1),
		setting("Filter.Capacity", &o.Filter.Capacity, 1_000_000, 1<<40),
		optional("Filter.RebuildEvery", &o.Filter.RebuildEvery, 0, maxDuration, 0),
		setting("Filter.Grace", &o.Filter.Grace, 3*time.Second, maxDuration),
		setting("Filter.ScanTimeout", &o.Filter.ScanTimeout, 30*time.Second, maxDuration),
		optional("Limit.Rate", &o.Limit.Rate, 1000, math.MaxFloat64, math.MaxFloat64),
		optional("Filter.CheckRate", &o.Filter.CheckRate, min(10, o.Limit.Rate/10), 1e6, 0),
		setting("Limit.Burst", &o.Limit.Burst, int(max(1, min(o.Limit.Rate/10, math.MaxInt32))), math.MaxInt),
		optional("Limit.Concurrency", &o.Limit.Concurrency, 64, math.MaxInt, math.MaxInt),
		setting("Limit.MaxWait", &o.Limit.MaxWait, 250*time.Millisecond, maxDuration),
		setting("Limit.Timeout", &o.Limit.Timeout, 5*time.Second, maxDuration),
		optional("Breaker.Keys", &o.Breaker.Keys, keys, math.MaxInt, math.MaxInt),
		optional("Breaker.Failures", &o.Breaker.Failures, 5, math.MaxInt, math.MaxInt),
		setting("Breaker.Cooldown", &o.Breaker.Cooldown, time.Second, maxDuration),
		optional("Callers.MaxAbsent", &o.Callers.MaxAbsent, 0, math.MaxInt, 0),
		setting("Callers.Window", &o.Callers.Window, time.Minute, maxDuration),
		setting("Callers.BlockFor", &o.Callers.BlockFor, 5*time.Minute, maxDuration),
		o.checkSharing(),
	)
	if err != nil {
		return err
	}
	if min(o.Filter.Grace, o.Filter.ScanTimeout) < time.Millisecond || o.Filter.ErrorRate < 1e-30 {
		return errors.New("options Filter.Grace and Filter.ScanTimeout must be at least 1ms, and Filter.ErrorRate at least 1e-30")
	}
	if o.KeyString == nil {
		if o.KeyString, err = defaultKeyString[K](); err != nil {
			return err
		}
	}
	if o.Codec == nil {
		o.Codec = defaultCodec[V]{}
	}
	if o.SizeOf == nil {
		o.SizeOf = func(value V) int { return inspect.Size(&value) }
	}
	o.Logger = cmp.Or(o.Logger, slog.Default()).With("guard", o.Name)
	return nil
}

// checkSharing refuses the setups in which the filter could deny a row that exists.
func (o *Options[K, V]) checkSharing() error {
	if o.Cache != nil && o.Scan != nil && o.Filter.Client == nil {
		return errors.New("a shared Cache needs a shared Filter.Client: a filter in this process would miss the inserts of others")
	}
	if o.Filter.Mirror && o.Filter.Client == nil {
		return errors.New("option Filter.Mirror needs a Filter.Client: without one the filter is in this process already")
	}
	if _, ok := o.Filter.Client.(shared.Ring); ok {
		return errors.New("the filter cannot live on a Ring, which would move it between nodes")
	}
	for _, client := range []redis.UniversalClient{o.Filter.Client, o.Cache} {
		if _, ok := client.(redis.MultiDBCtrl); ok {
			return errors.New("a guard cannot use a MultiDBClient, which moves each process between servers by itself")
		}
	}
	if cluster, ok := o.Filter.Client.(*redis.ClusterClient); ok && cluster.Options().ReadOnly {
		return errors.New("the filter's client cannot read from replicas, which lag behind its writes")
	}
	if (o.Cache != nil || o.Filter.Client != nil) && !validName.MatchString(o.Name) {
		return fmt.Errorf(`a guard that uses Redis needs a Name of 1 to 100 letters, digits or "_.-", not %q`, o.Name)
	}
	return nil
}

type number interface {
	~int | ~int64 | ~uint64 | ~float64
}

// setting replaces a zero value with its default, and checks the range of any other.
func setting[T number](name string, value *T, fallback, most T) error {
	if *value == 0 {
		*value = fallback
		return nil
	}
	if *value > 0 && *value <= most {
		return nil
	}
	return fmt.Errorf("option %s is %v, and must be above 0 and at most %v", name, *value, most)
}

// optional is a setting that may be Off, which becomes the value off.
func optional[T number](name string, value *T, fallback, most, off T) error {
	if float64(*value) == Off {
		*value = off
		return nil
	}
	return setting(name, value, fallback, most)
}
