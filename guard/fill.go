package guard

import (
	"context"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/shared"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const firstPoll, lastPoll = 2 * time.Millisecond, 50 * time.Millisecond // the waits between reads of Redis, while another process loads a key

// lease is how long a Redis lock lasts: as long as its holder can need it.
func (g *Guard[K, V]) lease() time.Duration {
	return g.options.Timeout + roundLength + g.options.Limit.MaxWait + g.options.Limit.Timeout
}

// load finishes a batch of calls for lookups, or one for refreshes, from Redis or the database.
func (g *Guard[K, V]) load(ctx context.Context, calls []*call[K, V]) {
	giveUp := g.now() + 2*g.lease()
	for poll := firstPoll; ; poll = min(2*poll, lastPoll) {
		ours, theirs := g.claim(ctx, calls)
		if len(theirs) > 0 && (g.options.NoWait || g.now() > giveUp) {
			if !g.options.NoWait { // the loads of other processes hang
				for _, c := range theirs {
					g.database.failures.add(g.database.failures.id(c.id.name), ErrBusy)
				}
			}
			g.failCalls(theirs, ErrBusy)
			theirs = nil
		}
		if calls = append(theirs, g.fill(ctx, ours)...); len(calls) == 0 {
			return
		}
		if err := task.Sleep(ctx, poll); err != nil {
			g.failCalls(calls, err)
			return
		}
	}
}

func (g *Guard[K, V]) failCalls(calls []*call[K, V], err error) {
	for _, c := range calls {
		c.err = err
		g.finish(c, false)
	}
}

// claim reads the calls' keys from Redis, and finishes the calls that it has an entry for.
// It returns the rest. This process is to load ours: it got their locks, or Redis cannot
// serve them. Another process is loading theirs, which are to be read again.
func (g *Guard[K, V]) claim(ctx context.Context, calls []*call[K, V]) (ours, theirs []*call[K, V]) {
	if g.shared == nil {
		return calls, nil
	}
	withoutRedis := func(c *call[K, V]) {
		if c.spare == nil {
			ours = append(ours, c)
			return
		}
		c.entry, c.source = c.spare, localHit
		g.finish(c, false)
	}
	var asked []*call[K, V]
	for _, c := range calls {
		if g.undeleted.holds(c.id.name) {
			c.slot.Entry = shared.Entry{}
			withoutRedis(c) // Redis still has the old value
		} else {
			asked = append(asked, c)
		}
	}
	asOf := g.now()
	g.shared.Read(ctx, slotsOf(asked), calls[0].id.purpose == forRefresh, g.lease())
	read := g.now()
	for _, c := range asked {
		if c.slot.Settles > 0 {
			c.settles = read + c.slot.Settles
		}
		switch {
		case c.slot.Err != nil:
			g.counters.add(cacheErrors)
			withoutRedis(c)
		case c.slot.Locked:
			ours = append(ours, c)
		case versionOf(c.slot.Payload) != 0:
			if g.renew(c, asOf) {
				g.finish(c, true)
			} else {
				ours = append(ours, c)
			}
		case c.slot.Payload != "" && g.decode(c, asOf):
			if c.slot.Due > 0 { // another process could load it
				g.database.failures.forget(c.id.name)
			}
			g.finish(c, true)
		default:
			c.markSlow()
			theirs = append(theirs, c)
		}
	}
	return ours, theirs
}

// fill loads calls, stores their rows in Redis and finishes them. It returns the
// calls whose turn did not come in this round.
func (g *Guard[K, V]) fill(ctx context.Context, calls []*call[K, V]) (left []*call[K, V]) {
	if len(calls) == 0 {
		return nil
	}
	answered, left := g.query(ctx, calls)

	locked := slices.DeleteFunc(slices.Clone(calls), func(c *call[K, V]) bool { return !c.slot.Locked })
	for _, c := range locked {
		c.slot.Entry = g.encode(c)
	}
	unlocked := g.now()
	if len(locked) > 0 {
		g.shared.Unlock(ctx, slotsOf(locked))
	}
	overtaken := map[*call[K, V]]bool{}
	for _, c := range locked {
		switch {
		case c.slot.Err != nil:
			g.counters.add(cacheErrors)
		case !c.slot.Stored:
			overtaken[c] = true // by an invalidation, or by another fill
		case c.entry != nil:
			c.entry.asOf = unlocked
		}
	}
	for _, c := range answered {
		g.finish(c, !overtaken[c])
	}
	return left
}

func slotsOf[K comparable, V any](calls []*call[K, V]) []*shared.Slot {
	slots := make([]*shared.Slot, len(calls))
	for i, c := range calls {
		slots[i] = &c.slot
	}
	return slots
}
