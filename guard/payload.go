package guard

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/inspect"
	"github.com/bloomd-io/bloomd/guard/internal/shared"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// format returns a digest of the key type, the value type and the codec. Programs whose formats
// differ do not read each other's entries in Redis, in which a newly added field would read as zero.
func (g *Guard[K, V]) format() string {
	codec := reflect.TypeOf(g.options.Codec)
	if codec.Kind() == reflect.Pointer {
		codec = codec.Elem()
	}
	codecName, _, _ := strings.Cut(codec.Name(), "[") // type arguments hold paths of packages
	return inspect.Digest(g.keyType, inspect.Describe(reflect.TypeFor[V]()), codecName)
}

// encode returns what to store in Redis for a call, which is nothing if its load failed.
//
// In two cases it stores a random number, a version, in place of the value:
//
//   - The codec cannot encode the value. Each guard then loads the row for itself,
//     and keeps it for as long as Redis holds that version.
//   - The row is not to be cached. No guard keeps that version. It replaces any older
//     value, and lets all guards load the row at once without waiting for its lock.
func (g *Guard[K, V]) encode(c *call[K, V]) shared.Entry {
	e, now := c.entry, g.now()
	if c.uncached {
		return shared.Entry{Payload: versionPayload(newVersion()), Lifetime: shared.Lifetime{Due: time.Second, Fresh: time.Second, Stale: time.Second}}
	}
	if e == nil || c.sharedUntil <= now {
		return shared.Entry{}
	}
	payload := c.slot.Absent
	if e.found {
		err := task.Safely(func() error {
			data, err := g.options.Codec.Marshal(e.value)
			payload = shared.ValueTag + string(data)
			return err
		})
		if err != nil {
			g.counters.add(unshared)
			g.logCodec("a value cannot be encoded, so each process loads it for itself", err)
			e.version = newVersion()
			payload = versionPayload(e.version)
		}
	}
	return shared.Entry{Payload: payload, Lifetime: shared.Lifetime{Due: e.due - now, Fresh: e.fresh - now, Stale: c.sharedUntil - now}}
}

func newVersion() uint64 { return rand.Uint64() | 1 }

func versionPayload(version uint64) string {
	return shared.VersionTag + strconv.FormatUint(version, 10)
}

// versionOf returns the version that a payload holds, or 0.
func versionOf(payload string) (version uint64) {
	if text, ok := strings.CutPrefix(payload, shared.VersionTag); ok {
		version, _ = strconv.ParseUint(text, 10, 64) // decode reports a damaged one
	}
	return version
}

// renew makes the call's result from the local value, if Redis held its version.
func (g *Guard[K, V]) renew(c *call[K, V], asOf instant) bool {
	old, ok := g.local.byName.Load(c.id.name)
	if !ok || old.version != versionOf(c.slot.Payload) {
		return false
	}
	c.entry, c.source = g.newEntry(c, true, asOf, asOf, c.slot.Lifetime), localHit
	c.entry.value, c.entry.size, c.entry.version = old.value, old.size, old.version
	return true
}

// decode makes the call's result from what Redis held. A payload that it
// cannot read is ignored by the next read.
func (g *Guard[K, V]) decode(c *call[K, V], asOf instant) bool {
	e := g.newEntry(c, c.slot.Payload != c.slot.Absent, asOf, asOf, c.slot.Lifetime)
	size := 0
	if e.found {
		err := task.Safely(func() (err error) {
			data, ok := strings.CutPrefix(c.slot.Payload, shared.ValueTag)
			if !ok {
				return errors.New("it has an unknown tag")
			}
			if e.value, err = g.options.Codec.Unmarshal([]byte(data)); err == nil {
				size = g.options.SizeOf(e.value)
			}
			return err
		})
		if err != nil {
			g.counters.add(cacheErrors)
			g.logCodec("a value in Redis cannot be decoded, and is loaded again", err)
			c.slot.Reject = c.slot.Payload
			return false
		}
	}
	e.measure(size)
	c.entry, c.source = e, sharedHit
	return true
}

func (g *Guard[K, V]) logCodec(message string, err error) {
	g.codecLog.Do(func() { g.options.Logger.Error(message, "error", err) })
}
