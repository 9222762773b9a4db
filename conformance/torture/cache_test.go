package torture

import (
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// invalidationLimit is the two seconds that the docs give a node which is cut off, and much room for a loaded machine.
const invalidationLimit = 20 * time.Second

// A cache is a client-side cache of an owner's keys, on a connection of its own.
type cache struct {
	*client
	entries map[string]cached // by key
	optIn   bool
}

type cached struct {
	lookup   op
	answer   answer
	expiring bool // time alone can make it stale
}

func (o *owner) newCache() *cache {
	c := &cache{client: o.at(""), entries: map[string]cached{}}
	c.protocol, c.timeout = "3", 4*time.Second
	c.invalidate = func(keys []harness.Reply) {
		if keys == nil {
			clear(c.entries)
		}
		for _, key := range keys {
			if _, has := c.entries[key.Text()]; has {
				o.run.tally.add(invalidations)
			}
			delete(c.entries, key.Text())
		}
	}
	return c
}

// tracked returns the commands of a read whose reply may be cached.
func (c *cache) tracked(commands ...[]string) [][]string {
	if c.optIn {
		return append([][]string{{"CLIENT", "CACHING", "YES"}}, commands...)
	}
	return commands
}

func (o *owner) fillCache() {
	c, key := o.cache, o.key()
	if len(o.model.uncertain) > 0 {
		return
	} else if c.conn == nil || o.intN(40) == 0 {
		c.close()
		mode := pick(o.random, [][]string{{}, {"OPTIN"}, {"OPTOUT"}, {"BCAST", "PREFIX", o.tag}})
		c.greeting, c.optIn = [][]string{append([]string{"CLIENT", "TRACKING", "ON"}, mode...)}, slices.Contains(mode, "OPTIN")
	}
	lookup := pick(o.random, []op{o.containsAll(key), o.containsAll(key), o.card(key), o.present("EXISTS", key)})
	q := pick(o.random, []request{plain(lookup), transaction(lookup), o.script("EVAL_RO", lookup)})
	q.commands = c.tracked(q.commands...)
	if got, ok := o.performOn(c.client, q); ok && c.conn != nil {
		if q.atomic {
			got = got[0].elements()
		}
		expiring := slices.ContainsFunc(o.model.states, func(s state) bool { return s.filters[key].expiry != span{} })
		c.entries[o.of(key)] = cached{lookup, got[0], expiring}
	}
}

// checkCache waits for the invalidation of each entry that has become wrong. The owner writes nothing meanwhile, which could hide a missed one.
func (o *owner) checkCache() {
	for key, entry := range o.cache.entries {
		at := moment{span: span{now(), now()}}
		if _, err := o.model.after([]op{entry.lookup}, []answer{entry.answer}, at); err != nil {
			o.awaitInvalidation(key, entry, err)
		}
	}
}

func (o *owner) awaitInvalidation(key string, entry cached, stale error) {
	c := o.cache
	has := func(key string) bool {
		if _, ok := c.entries[key]; ok {
			c.do("PING") // pushes follow a reply, so it takes two
			c.do("PING")
		}
		_, ok := c.entries[key]
		return ok
	}
	// Invalidations come in the order of the writes. So that of a later write proves one missing, sooner than a fault empties the cache.
	later, written := o.scratchName(), false
	if has(key) && !entry.expiring {
		if a := c.last(c.tracked([]string{"EXISTS", later})...); a.reply().False() && c.conn != nil {
			c.entries[later] = cached{}
			defer delete(c.entries, later)
			written = o.do("BF.ADD", later, "item").reply().True()
		}
	}
	for deadline := time.Now().Add(invalidationLimit); has(key) && !o.run.failed(); o.sleep(20 * time.Millisecond) {
		if written && !has(later) && has(key) || time.Now().After(deadline) {
			o.failf("a client-side cache was not told that %s has changed. In the cache, %v", key, stale)
		}
	}
}
