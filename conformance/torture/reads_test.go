package torture

import (
	"slices"
	"strings"
)

// read is for a command that changes nothing. allows may narrow the filter to what the answer shows.
func read(key int, allows func(f *filter, a answer, at span) bool, words ...string) op {
	return op{words: words, run: func(s state, a answer, at moment) []state {
		allowed := allows(&s.filters[key], a, at.span)
		return only(s, allowed)
	}}
}

func selectDB(db int) op {
	return read(0, func(_ *filter, a answer, _ span) bool { return a.ok() }, "SELECT", number(db))
}

func (n names) contains(key, item int) op {
	return read(key, func(f *filter, a answer, at span) bool { return a.lookup(f, item, at.to) }, "BF.EXISTS", n.of(key), number(item))
}

var allItems = func() (items []int) {
	for item := range itemCount {
		items = append(items, item)
	}
	return items
}()

var allItemWords = itemWords(allItems)

func (n names) containsAll(key int) op {
	return read(key, func(f *filter, a answer, at span) bool {
		answers := a.elements()
		return a == unknown || len(answers) == itemCount && !slices.ContainsFunc(allItems, func(item int) bool { return !answers[item].lookup(f, item, at.to) })
	}, append([]string{"BF.MEXISTS", n.of(key)}, allItemWords...)...)
}

func (f *filter) counts(a answer) bool {
	return a.number(f.count()) || (f.estimated || f.window > 0) && a.between(0, never)
}

func (n names) card(key int) op {
	return read(key, func(f *filter, a answer, _ span) bool { return f.counts(a) }, "BF.CARD", n.of(key))
}

// describe is for a command that fails for a missing key.
func describe(key int, allows func(f *filter, fields []answer) bool, words ...string) op {
	return read(key, func(f *filter, a answer, _ span) bool {
		return a == unknown || !f.exists && a.fails("not found") || f.exists && allows(f, a.elements())
	}, words...)
}

func (n names) info(key int) op {
	return describe(key, func(f *filter, fields []answer) bool {
		if len(fields) != 10 {
			return false
		}
		capacity, layers := f.capacity, int64(1)
		for last := f.capacity; capacity < f.count() && f.expansion > 0; layers++ {
			last *= f.expansion
			capacity += last
		}
		grown := f.estimated || f.window > 0 || fields[1].number(capacity) && fields[5].number(layers)
		return grown && f.counts(fields[7]) && (fields[9].number(f.expansion) || f.expansion == 0 && fields[9].null())
	}, "BF.INFO", n.of(key))
}

func (n names) stats(key int) op {
	return describe(key, func(f *filter, fields []answer) bool {
		return len(fields) == 12 && fields[1].reply().Text() == exactRate && fields[11].null() == (f.window == 0)
	}, "BF.STATS", n.of(key))
}

func (n names) debug(key int) op {
	return describe(key, func(f *filter, lines []answer) bool {
		return len(lines) > 1 && f.counts(answer(strings.TrimPrefix(lines[0].reply().Text(), "size")+"\r\n"))
	}, "BF.DEBUG", n.of(key))
}

// presence has the commands whose answer tells only whether a key exists.
var presence = map[string]func(a answer, exists bool) bool{
	"EXISTS": answer.flag,
	"TOUCH":  answer.flag,
	"TYPE": func(a answer, exists bool) bool {
		return exists && a.status("MBbloom--") || !exists && a.status("none")
	},
	"GET":          func(a answer, exists bool) bool { return exists && a.fails("WRONGTYPE") || !exists && a.null() },
	"DUMP":         func(a answer, exists bool) bool { return exists && a.something() || !exists && a.null() },
	"MEMORY USAGE": func(a answer, exists bool) bool { return exists && a.between(1, never) || !exists && a.null() },
}

func (n names) present(command string, key int) op {
	return read(key, func(f *filter, a answer, _ span) bool { return presence[command](a, f.exists) }, append(strings.Fields(command), n.of(key))...)
}

// expiry sends TTL, PTTL, EXPIRETIME or PEXPIRETIME.
func (n names) expiry(command string, key int) op {
	return read(key, func(f *filter, a answer, at span) bool {
		want := f.expiry
		switch {
		case !f.exists:
			return a.number(-2)
		case want == span{}:
			return a.number(-1)
		case strings.HasSuffix(command, "TTL"):
			want = span{max(want.from-at.to, 0), max(want.to-at.from, 0)}
		}
		if command == "PEXPIRETIME" && a != unknown { // from now on, every node and backup must have this very time
			f.expiry = span{a.reply().Int(), a.reply().Int()}
		} else if command[0] != 'P' {
			want = span{(want.from + 500) / 1000, (want.to + 500) / 1000}
		}
		return a.between(want.from, want.to)
	}, command, n.of(key))
}

// list sends KEYS or SCAN in the owner's database. In a cluster it needs a transaction with a key, which finds the shard.
func (n names) list(command string) op {
	words := []string{"KEYS", string(n) + "key*"}
	if command == "SCAN" {
		words = []string{"SCAN", "0", "MATCH", words[1], "COUNT", "100000"}
	}
	return op{words: words, run: func(s state, a answer, _ moment) []state {
		listed := a.elements()
		if command == "SCAN" && len(listed) == 2 {
			listed = listed[1].elements()
		}
		var got, want []string
		for _, name := range listed {
			got = append(got, name.reply().Text())
		}
		for key, f := range s.filters[:farKey] {
			if f.exists {
				want = append(want, n.of(key))
			}
		}
		slices.Sort(got)
		return only(s, a == unknown || a.something() && slices.Equal(got, want))
	}}
}

// audit reads all that the model knows.
func (n names) audit(db int) (ops []op) {
	for key := range keyCount {
		if key == farKey {
			ops = append(ops, n.list("KEYS"), n.list("SCAN"), selectDB(farDB))
		}
		ops = append(ops, n.containsAll(key), n.info(key), n.expiry("PEXPIRETIME", key))
	}
	return append(ops, selectDB(db))
}
