package torture

import (
	"maps"
	"slices"
)

// ownerActions is what an owner does, each as often as it is listed.
var ownerActions = slices.Concat(
	slices.Repeat([]func(*owner){(*owner).sendOne}, 12),
	slices.Repeat([]func(*owner){(*owner).sendPipeline, (*owner).sendTransaction, (*owner).sendScript, (*owner).fillCache}, 3),
	[]func(*owner){
		(*owner).watchAndWrite, (*owner).discard, (*owner).writeForbiddenKey, (*owner).useFarKey, (*owner).dumpAndRestore, (*owner).dumpAndLoad,
		(*owner).hangUpOnAWrite, (*owner).backUp, (*owner).moveMirror, func(o *owner) { o.audit() }, func(o *owner) { o.close() },
	})

func (o *owner) oneOf(words ...string) string { return pick(o.random, words) }

// key prefers the first keys, so that commands meet.
func (o *owner) key() int { return min(o.intN(farKey), o.intN(farKey)) }

func (o *owner) otherKey(key int) int { return (key + 1 + o.intN(farKey-1)) % farKey }

func (o *owner) items() (items []int) {
	for range 1 + o.intN(1+o.intN(12)) {
		items = append(items, o.intN(itemCount))
	}
	return items
}

func (o *owner) shape() *shape {
	shapes := []shape{defaultShape, {4, 1, 0}, {64, 2, 0}, {12, 0, 0}, {4, 2, 600}, {8, 2, 20_000}}
	if o.large {
		shapes = append(shapes, shape{60_000, 2, 0}, shape{60_000, 2, 0})
	}
	return &shapes[o.intN(len(shapes))]
}

func (o *owner) randomWrite() op {
	key := o.key()
	other := o.otherKey(key)
	switch o.intN(24) {
	case 0, 1:
		return o.reserve(key, *o.shape())
	case 2, 3, 4:
		return o.insert(key, o.items(), o.shape())
	case 5:
		return o.insert(key, o.items(), nil)
	case 6:
		return o.clear(key)
	case 7:
		return o.remove("DEL", key)
	case 8:
		return o.remove("UNLINK", key, other)
	case 9, 10:
		return o.rename(o.oneOf("RENAME", "RENAMENX"), key, other)
	case 11:
		return o.copy(other, key, []string{"REPLACE"}[o.intN(2):]...)
	case 12, 13, 14:
		return o.merge(o.oneOf("BF.MERGE", "BF.FORCEMERGE"), key, []int{o.otherKey(key), other}[o.intN(2):]...)
	case 15, 16:
		return o.randomExpiry(key)
	case 17:
		return o.persist(key)
	case 18, 19, 20:
		return o.add(key, o.intN(itemCount))
	}
	return o.addMany(key, o.items())
}

func (o *owner) randomExpiry(key int) op {
	condition, ms := o.oneOf("", "", "NX", "XX"), pick(o.random, []int64{-1000, 30, 300, 2000, 3_600_000})
	switch o.intN(4) {
	case 0:
		return o.expireIn("EXPIRE", 1000, key, ms/1000, condition)
	case 1:
		return o.expireIn("PEXPIRE", 1, key, ms, condition)
	case 2:
		return o.expireAt("EXPIREAT", 1000, key, (now()+ms)/1000, condition)
	}
	return o.expireAt("PEXPIREAT", 1, key, now()+ms, condition)
}

func (o *owner) randomRead() op {
	key := o.key()
	switch o.intN(10) {
	case 0:
		return o.contains(key, o.intN(itemCount))
	case 1:
		return o.card(key)
	case 2:
		return pick(o.random, []func(int) op{o.info, o.stats, o.debug})(key)
	case 3, 4:
		return o.present(o.oneOf(slices.Sorted(maps.Keys(presence))...), key)
	case 5, 6:
		return o.expiry(o.oneOf("TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME"), key)
	}
	return o.containsAll(key)
}

func (o *owner) randomOps(most int) (ops []op) {
	for range 1 + o.intN(most) {
		if o.intN(5) < 3 {
			ops = append(ops, o.randomWrite())
		} else {
			ops = append(ops, o.randomRead())
		}
	}
	return ops
}

func (o *owner) sendOne() { o.perform(plain(o.randomOps(1)[0])) }

// sendPipeline is short, since each of its writes may become uncertain.
func (o *owner) sendPipeline() {
	requests := []request{plain(o.randomOps(1)[0]), plain(o.randomRead())}
	if len(o.model.uncertain) == 0 {
		requests = append(requests, o.randomRequest(), plain(o.randomRead()))
	}
	o.perform(requests...)
}

func (o *owner) randomRequest() request {
	switch o.intN(3) {
	case 0:
		return transaction(o.randomOps(4)...)
	case 1:
		return o.script("EVAL", o.randomOps(4)...)
	}
	return plain(o.randomWrite())
}

func (o *owner) sendTransaction() { o.perform(transaction(o.randomOps(6)...)) }

func (o *owner) sendScript() {
	if o.intN(3) == 0 {
		o.perform(o.script(o.oneOf("EVAL_RO", "EVALSHA_RO"), o.randomRead(), o.randomRead()))
	} else {
		o.perform(o.script(o.oneOf("EVAL", "EVALSHA"), o.randomOps(6)...))
	}
}

func (o *owner) watchAndWrite() {
	key, guarded := o.key(), transaction(o.randomOps(3)...)
	guarded.watched = true
	watch, change := unmodelled([]string{"WATCH", o.of(key)}), plain(o.add(key, o.intN(itemCount)))
	switch o.intN(3) {
	case 0:
		o.perform(watch, guarded)
	case 1:
		o.perform(watch, unmodelled([]string{"UNWATCH"}), transaction(guarded.ops...))
	default:
		if got, _ := o.perform(watch, change, guarded); got[0] == "+OK\r\n" && got[1].reply().True() && len(got[2].elements()) > 0 {
			o.failf("a transaction ran, though its watched key had changed")
		}
	}
}

func (o *owner) discard() {
	o.perform(unmodelled(multi("DISCARD", o.randomWrite().words)...), plain(o.randomRead()))
}

// writeForbiddenKey tries to delete a ledger, which the owner may only read. The transaction's other write must not run either.
func (o *owner) writeForbiddenKey() {
	forbidden := []string{"DEL", pick(o.random, o.run.ledgers).key}
	commands := pick(o.random, [][][]string{{forbidden}, multi("EXEC", o.randomWrite().words, forbidden), {eval("EVAL", forbidden[1:], forbidden)}})
	if a := o.last(commands...); a != unknown && !a.refused() {
		o.failf("a forbidden write was answered with %v", a)
	}
}

func (o *owner) useFarKey() {
	key := o.key()
	ops := []op{selectDB(farDB), o.addMany(farKey, o.items()), o.copy(farKey, key, "DB", number(o.db), "REPLACE"), selectDB(o.db)}
	switch o.intN(3) {
	case 0:
		o.perform(plain(o.copy(key, farKey, "DB", number(farDB), "REPLACE")))
	case 1:
		o.perform(transaction(ops...))
	default:
		o.perform(o.script("EVAL", ops[:3]...)) // its SELECT ends with it
	}
}

// A payload is a reply to DUMP, and the filter that it must hold.
type payload struct {
	data   string
	filter filter
}

func (o *owner) dumpAndRestore() {
	key := o.key()
	if got, ok := o.perform(plain(o.present("DUMP", key))); ok {
		if f, certain := o.model.certain(key); certain && f.exists {
			o.payloads = append(o.payloads[max(0, len(o.payloads)-3):], payload{got[0].reply().Text(), f})
		}
	}
	if len(o.payloads) > 0 {
		p, key := pick(o.random, o.payloads), o.key()
		restore := install(key, p.filter, "RESTORE", o.of(key), "0", p.data, "REPLACE")
		o.perform(pick(o.random, []request{plain(restore), transaction(restore, o.randomWrite())}), plain(o.containsAll(key)))
	}
}

func (o *owner) dumpAndLoad() {
	from, to, loaded := o.key(), o.key(), o.scratchName()
	f, certain := o.model.certain(from)
	if !certain || !f.exists || len(o.model.uncertain) > 0 {
		return
	}
	if chunks := o.dump(o.of(from), f.expiry != span{}); chunks != nil && o.load(loaded, chunks) {
		if _, ok := o.perform(plain(install(to, f, "RENAME", loaded, o.of(to))), plain(o.containsAll(to))); ok {
			o.run.tally.add(ownerDumps)
		}
	}
}

func (o *owner) hangUpOnAWrite() {
	if o.intN(4) > 0 {
		return
	}
	if q, began := o.randomRequest(), now(); o.hangUp(q.commands...) && q.writes() {
		o.addUncertain(q, moment{span: span{from: began}, atomic: q.atomic})
		o.note(q, doubted, nil)
	}
}
