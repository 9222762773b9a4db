package script

import (
	"slices"

	lua "github.com/yuin/gopher-lua"
)

func tableFunctions() map[string]lua.LGFunction {
	return map[string]lua.LGFunction{
		"concat":   tableConcat,
		"foreach":  tableForEach,
		"foreachi": tableForEachItem,
		"getn":     func(l *lua.LState) int { return result(l, integer(length(tableArgument(l, 1)))) },
		"insert":   tableInsert,
		"maxn":     tableMaxN,
		"remove":   tableRemove,
		"sort":     tableSort,
	}
}

func tableConcat(l *lua.LState) int {
	t, separator, b := tableArgument(l, 1), optionalString(l, 2, ""), machineOf(l).newBuilder()
	first, last := optionalInt(l, 3, 1), optionalInt(l, 4, length(t))
	for i := first; i <= last; i++ {
		item := rawGetInt(t, i)
		if !lua.LVCanConvToString(item) {
			raise(l, "invalid value (%s) at index %d in table for 'concat'", item.Type(), i)
		}
		if b.writeValue(item); i < last {
			b.write(separator)
		}
	}
	return result(l, b.finish())
}

func tableForEach(l *lua.LState) int {
	t, visit := tableArgument(l, 1), functionArgument(l, 2)
	for key, value := range entries(t) {
		if outcome := apply(l, visit, key, value); outcome != lua.LNil {
			return result(l, outcome)
		}
	}
	return 0
}

func tableForEachItem(l *lua.LState) int {
	t, visit := tableArgument(l, 1), functionArgument(l, 2)
	for i := range length(t) {
		if outcome := apply(l, visit, integer(i+1), rawGetInt(t, i+1)); outcome != lua.LNil {
			return result(l, outcome)
		}
	}
	return 0
}

func tableInsert(l *lua.LState) int {
	m, t := machineOf(l), tableArgument(l, 1)
	end := length(t) + 1
	position := end
	if l.GetTop() == 3 {
		position = intArgument(l, 2)
	} else if l.GetTop() != 2 {
		raise(l, "wrong number of arguments to 'insert'")
	}
	if position >= 1 && position < end {
		m.rawSet(l, t, integer(end), rawGetInt(t, end-1))
		array := *tableArray.of(t)
		copy(array[position:end], array[position-1:])
	}
	for i := end; position < 1 && i > position; i-- {
		m.rawSet(l, t, integer(i), rawGetInt(t, i-1))
	}
	m.rawSet(l, t, integer(position), l.Get(-1))
	return 0
}

func tableRemove(l *lua.LState) int {
	t := tableArgument(l, 1)
	last := length(t)
	position := optionalInt(l, 2, last)
	if position < 1 || position > last {
		return 0
	}
	array := *tableArray.of(t)
	l.Push(array[position-1])
	copy(array[position-1:], array[position:])
	machineOf(l).setIndex(t, last, lua.LNil)
	return 1
}

func tableMaxN(l *lua.LState) int {
	var greatest lua.LNumber
	for key := range entries(tableArgument(l, 1)) {
		if n, ok := key.(lua.LNumber); ok {
			greatest = max(greatest, n)
		}
	}
	return result(l, greatest)
}

// tableSort sorts a copy, since the comparison may change the table.
func tableSort(l *lua.LState) int {
	m, t, less := machineOf(l), tableArgument(l, 1), l.LessThan
	if l.Get(2) != lua.LNil {
		comparison := functionArgument(l, 2)
		less = func(a, b lua.LValue) bool { return lua.LVAsBool(apply(l, comparison, a, b)) }
	}
	n := length(t)
	m.charge(valueSize * n)
	s := sorter{l, slices.Concat([]lua.LValue{lua.LNil}, (*tableArray.of(t))[:n], []lua.LValue{lua.LNil}), less}
	l.Push(newList(s.items)) // where it is measured
	s.sort(1, n)
	for i := 1; i <= n; i++ {
		m.setIndex(t, i, s.items[i])
	}
	return 0
}

// A sorter is quicksort with a median of three. It makes the swaps that Lua 5.1 does, so that equal items end up in the same order.
type sorter struct {
	l     *lua.LState
	items []lua.LValue // between two nils, which an inconsistent order may reach
	less  func(a, b lua.LValue) bool
}

func (s sorter) before(a, b lua.LValue) bool {
	machineOf(s.l).charge(0)
	return s.less(a, b)
}

func (s sorter) swap(i, j int) { s.items[i], s.items[j] = s.items[j], s.items[i] }

// order puts two items in order, and reports whether it had to swap them.
func (s sorter) order(i, j int) bool {
	swapped := s.before(s.items[j], s.items[i])
	if swapped {
		s.swap(i, j)
	}
	return swapped
}

func (s sorter) sort(first, last int) {
	for first < last {
		middle := (first + last) / 2
		if s.order(first, last); middle > first && !s.order(first, middle) {
			s.order(middle, last)
		}
		if last-first <= 2 {
			return
		}
		// The recursion takes the shorter part, and so stays shallow.
		if pivot := s.partition(first, middle, last); pivot-first < last-pivot {
			s.sort(first, pivot-1)
			first = pivot + 1
		} else {
			s.sort(pivot+1, last)
			last = pivot - 1
		}
	}
}

// partition returns where the middle item belongs, and leaves it there.
func (s sorter) partition(first, middle, last int) int {
	const inconsistent = "invalid order function for sorting"
	pivot := s.items[middle]
	s.swap(middle, last-1)
	for i, j := first+1, last-2; ; i, j = i+1, j-1 {
		for ; s.before(s.items[i], pivot); i++ {
			if i > last {
				raise(s.l, inconsistent)
			}
		}
		for ; s.before(pivot, s.items[j]); j-- {
			if j < first {
				raise(s.l, inconsistent)
			}
		}
		if j < i {
			s.swap(last-1, i)
			return i
		}
		s.swap(i, j)
	}
}
