package torture

import (
	"fmt"
	"slices"
	"strconv"
)

// An op is a command, and its meaning. run returns the states that it can lead to with an answer, and none if the answer is wrong.
type op struct {
	words  []string
	writes bool
	run    func(s state, a answer, at moment) []state
}

func only(s state, allowed bool) []state {
	if allowed {
		return []state{s}
	}
	return nil
}

func write(run func(s state, a answer, at moment) []state, words ...string) op {
	return op{words, true, run}
}

func number[T int | int64](n T) string { return strconv.FormatInt(int64(n), 10) }

func itemWords(items []int) (words []string) {
	for _, item := range items {
		words = append(words, number(item))
	}
	return words
}

// names is the prefix of an owner's present keys, and makes the ops for them.
type names string

func (n names) of(key int) string { return fmt.Sprint(n, "key", key) }

func (n names) all() (keys []string) {
	for key := range keyCount {
		keys = append(keys, n.of(key))
	}
	return keys
}

func (s shape) options() []string {
	options := []string{"EXPANSION", number(s.expansion)}
	if s.expansion == 0 {
		options = []string{"NONSCALING"}
	}
	if s.window > 0 {
		options = append(options, "WINDOW", fmt.Sprint(float64(s.window)/1000))
	}
	return options
}

func (n names) reserve(key int, as shape) op {
	return write(func(s state, a answer, _ moment) []state {
		if s.filters[key].exists {
			return only(s, a.fails("item exists"))
		}
		s.filters[key] = filter{shape: as, exists: true}
		return only(s, a.ok())
	}, append([]string{"BF.RESERVE", n.of(key), exactRate, number(as.capacity)}, as.options()...)...)
}

func (n names) add(key, item int) op {
	return addOp([]string{"BF.ADD", n.of(key)}, key, []int{item}, &defaultShape)
}

func (n names) addMany(key int, items []int) op {
	return addOp([]string{"BF.MADD", n.of(key)}, key, items, &defaultShape)
}

// insert creates no filter if as is nil.
func (n names) insert(key int, items []int, as *shape) op {
	options := []string{"NOCREATE"}
	if as != nil {
		options = append([]string{"ERROR", exactRate, "CAPACITY", number(as.capacity)}, as.options()...)
	}
	return addOp(slices.Concat([]string{"BF.INSERT", n.of(key)}, options, []string{"ITEMS"}), key, items, as)
}

// windowRounding is the milliseconds that clocks which are read apart may lose.
const windowRounding = 3

func addOp(command []string, key int, items []int, as *shape) op {
	return write(func(s state, a answer, at moment) (next []state) {
		f := &s.filters[key]
		if !f.exists && as == nil {
			return only(s, a.fails("not found"))
		} else if !f.exists {
			*f = filter{shape: *as, exists: true}
		}
		answers := a.elements()
		if a == unknown {
			answers = make([]answer, len(items))
		} else if command[0] == "BF.ADD" {
			answers = []answer{a}
		}
		for i, item := range items[:min(len(items), len(answers))] {
			// An error ends the reply, and the items before it stay. Atomic requests fail whole for lack of room.
			got, mayEnd := answers[i], a == unknown || i == len(answers)-1
			limited := f.expansion == 0 && !f.mayHold(item)
			full := limited && !f.estimated && f.count() == f.capacity
			noRoom := i > 0 && !at.atomic && (got == unknown || got.refused())
			if mayEnd && (noRoom || (full || limited && f.estimated) && got.fails("filter is full")) {
				next = append(next, s)
			}
			if fits := f.mayHold(item) && got.flag(false) || !f.mustHold(item, at.to) && got.flag(true); full || !fits {
				return next
			}
			if f.items |= 1 << item; f.window > 0 {
				f.keptUntil[item] = max(f.keptUntil[item], at.from+f.window-windowRounding)
			}
		}
		return append(next, only(s, len(answers) == len(items))...)
	}, append(command, itemWords(items)...)...)
}

func (n names) clear(key int) op {
	return write(func(s state, a answer, _ moment) []state {
		f := s.filters[key]
		if !f.exists {
			return only(s, a.fails("not found"))
		}
		s.filters[key] = filter{shape: f.shape, exists: true, expiry: f.expiry}
		return only(s, a.ok())
	}, "BF.CLEAR", n.of(key))
}

func (n names) remove(command string, keys ...int) op {
	words := []string{command}
	for _, key := range keys {
		words = append(words, n.of(key))
	}
	return write(func(s state, a answer, _ moment) []state {
		var removed int64
		for _, key := range keys {
			if s.filters[key].exists {
				removed++
			}
			s.filters[key] = filter{}
		}
		return only(s, a.number(removed))
	}, words...)
}

func (n names) rename(command string, from, to int) op {
	return write(func(s state, a answer, _ moment) []state {
		f := s.filters[from]
		if !f.exists {
			return only(s, a.fails("no such key"))
		} else if command == "RENAMENX" && s.filters[to].exists {
			return only(s, a.flag(false))
		}
		s.filters[from] = filter{}
		s.filters[to] = f
		return only(s, command == "RENAME" && a.ok() || command == "RENAMENX" && a.flag(true))
	}, command, n.of(from), n.of(to))
}

func (n names) copy(from, to int, options ...string) op {
	return write(func(s state, a answer, _ moment) []state {
		copied := s.filters[from].exists && (!s.filters[to].exists || slices.Contains(options, "REPLACE"))
		if copied {
			s.filters[to] = s.filters[from]
		}
		return only(s, a.flag(copied))
	}, append([]string{"COPY", n.of(from), n.of(to)}, options...)...)
}

func (n names) merge(command string, into int, sources ...int) op {
	words := []string{command, n.of(into)}
	for _, source := range sources {
		words = append(words, n.of(source))
	}
	return write(func(s state, a answer, _ moment) []state {
		if slices.ContainsFunc(sources, func(source int) bool { return !s.filters[source].exists }) {
			return only(s, a.fails("not found"))
		}
		union := s.filters[into]
		if !union.exists {
			union = filter{shape: s.filters[sources[0]].shape, exists: true}
		}
		for _, source := range sources {
			f := s.filters[source]
			if f.window > 0 || union.window > 0 || f.shape != union.shape && command == "BF.MERGE" {
				return only(s, a.fails("cannot merge"))
			}
			union.items, union.estimated = union.items|f.items, true
		}
		// Only the bits tell whether the layers fit together.
		refused := only(s, command == "BF.MERGE" && a.fails("would be broken") || union.expansion == 0 && a.fails("differ in size"))
		s.filters[into] = union
		return append(refused, only(s, a.ok())...)
	}, words...)
}

// expireOp is for a command that sets an expiry time, given when it ran. condition is NX, XX or empty.
func expireOp(key int, expiry func(at span) span, condition string, words ...string) op {
	if condition != "" {
		words = append(words, condition)
	}
	return write(func(s state, a answer, at moment) []state {
		f := &s.filters[key]
		has := f.expiry != span{}
		set := f.exists && (condition == "" || has == (condition == "XX"))
		if set {
			f.expiry = expiry(at.span)
		}
		return only(s, a.flag(set))
	}, words...)
}

// expireIn sends EXPIRE or PEXPIRE, whose unit is so many milliseconds.
func (n names) expireIn(command string, unit int64, key int, units int64, condition string) op {
	later := func(at span) span { return span{at.from + units*unit, at.to + units*unit} }
	return expireOp(key, later, condition, command, n.of(key), number(units))
}

func (n names) expireAt(command string, unit int64, key int, units int64, condition string) op {
	return expireOp(key, func(span) span { return span{units * unit, units * unit} }, condition, command, n.of(key), number(units))
}

func (n names) persist(key int) op {
	return write(func(s state, a answer, _ moment) []state {
		had := s.filters[key].expiry != span{}
		s.filters[key].expiry = span{}
		return only(s, a.flag(had))
	}, "PERSIST", n.of(key))
}

// install is for a command that puts a known filter, with no expiry time, in a key's place.
func install(key int, f filter, words ...string) op {
	f.expiry = span{}
	return write(func(s state, a answer, _ moment) []state {
		s.filters[key] = f
		return only(s, a.ok())
	}, words...)
}
