package script

import (
	"math"
	"slices"

	lua "github.com/yuin/gopher-lua"
)

// gopher-lua keeps every index below 67 million in a table's array, so t[5e7] = true would take 800 MB.
// Here the array grows only at its end, and any index beyond that goes into the map as a sparseIndex.
// The interpreter does not look there, so such a table gets a proxy for a metatable, whose __index does.
type sparseIndex int

func (sparseIndex) String() string       { return "index" }
func (sparseIndex) Type() lua.LValueType { return lua.LTNumber }

// Marks in place of a metatable, which the interpreter takes for none.
var (
	readOnlyMark lua.LValue = lua.LTrue
	proxyMark    lua.LValue = lua.LFalse
)

// plainProxy is the proxy of tables that have no metatable of their own.
var plainProxy *lua.LTable

// The roles of the items from which [construct] builds a table.
const listItem, keyedItem, padding = 'l', 'k', '-'

const maxMetatableChain = 100

func newTable() *lua.LTable { return &lua.LTable{Metatable: lua.LNil} }

func newList(values []lua.LValue) *lua.LTable {
	t := newTable()
	*tableArray.of(t) = values
	return t
}

// newRecord returns a table with one field.
func newRecord(name string, value lua.LValue) *lua.LTable {
	t := newTable()
	setEntry(t, lua.LString(name), value)
	return t
}

func newProxy(metatable *lua.LTable) *lua.LTable {
	proxy := newRecord("__index", constants[operatorPrefix+"indexSparse"])
	proxy.Metatable = proxyMark
	if metatable != nil {
		*tableArray.of(proxy) = []lua.LValue{metatable}
		for _, event := range [...]string{"__call", "__eq", "__lt", "__le", "__unm"} { // which the interpreter looks up itself
			proxy.RawSetString(event, metatable.RawGetString(event))
		}
	}
	return proxy
}

func isSparse(t *lua.LTable) bool {
	metatable, ok := t.Metatable.(*lua.LTable)
	return ok && metatable.Metatable == proxyMark
}

// metatableOf returns the metatable that the script has set, or nil.
func metatableOf(t *lua.LTable) *lua.LTable {
	metatable, _ := t.Metatable.(*lua.LTable)
	if isSparse(t) {
		metatable, _ = metatable.RawGetInt(1).(*lua.LTable)
	}
	return metatable
}

func (m *machine) setMetatable(t, metatable *lua.LTable, sparse bool) {
	switch {
	case sparse && metatable == nil:
		t.Metatable = plainProxy
	case sparse:
		m.charge(tableSize + hashSize)
		t.Metatable = newProxy(metatable)
	case metatable == nil:
		t.Metatable = lua.LNil
	default:
		t.Metatable = metatable
	}
}

// metamethod returns a value's handler of an event, or LNil.
func metamethod(value lua.LValue, event string) lua.LValue {
	if t, ok := value.(*lua.LTable); ok {
		if metatable := metatableOf(t); metatable != nil {
			return metatable.RawGetString(event)
		}
	}
	return lua.LNil
}

// arrayIndex returns a key as an index if the interpreter would look for it in the array, and otherwise 0.
func arrayIndex(key lua.LValue) int {
	if n, ok := key.(lua.LNumber); ok && n >= 1 && n < lua.LNumber(lua.MaxArrayIndex) && n == lua.LNumber(int(n)) {
		return int(n)
	}
	return 0
}

func rawGet(t *lua.LTable, key lua.LValue) lua.LValue {
	if i := arrayIndex(key); i > 0 {
		return rawGetInt(t, i)
	}
	return t.RawGetH(key)
}

func rawGetInt(t *lua.LTable, i int) lua.LValue {
	switch array := *tableArray.of(t); {
	case i < 1 || i >= lua.MaxArrayIndex:
		return t.RawGetH(lua.LNumber(i))
	case i <= len(array):
		return array[i-1]
	case isSparse(t):
		return t.RawGetH(sparseIndex(i))
	default:
		return lua.LNil
	}
}

func checkWritable(l *lua.LState, t *lua.LTable) {
	if t.Metatable == readOnlyMark {
		raise(l, "Attempt to modify a readonly table")
	}
}

// rawSet is the one way into a table that a script can see.
func (m *machine) rawSet(l *lua.LState, t *lua.LTable, key, value lua.LValue) {
	checkWritable(l, t)
	value = detached(value)
	if i := arrayIndex(key); i > 0 {
		m.setIndex(t, i, value)
		return
	}
	if n, ok := key.(lua.LNumber); ok && math.IsNaN(float64(n)) {
		raise(l, "table index is NaN")
	} else if key == lua.LNil {
		raise(l, "table index is nil")
	}
	m.charge(entryCost(t))
	setEntry(t, detached(key), value)
}

// detached copies a number. The interpreter allocates numbers in blocks of 32, and one stored in a table would keep its whole block alive.
func detached(value lua.LValue) lua.LValue {
	if n, ok := value.(lua.LNumber); ok && n != 0 && n != 1 {
		return n
	}
	return value
}

func entryCost(t *lua.LTable) int {
	if *tableKeys.of(t) == nil {
		return hashSize
	}
	return entrySize
}

func (m *machine) setIndex(t *lua.LTable, i int, value lua.LValue) {
	array := tableArray.of(t)
	switch {
	case i <= len(*array):
		(*array)[i-1] = value
		length(t)
	case i == len(*array)+1 && value != lua.LNil:
		for ; value != lua.LNil; value = rawGetInt(t, len(*array)+1) {
			if len(*array) == cap(*array) {
				m.charge(valueSize * len(*array) / 2)
				*array = slices.Grow(*array, max(len(*array)/4, 4))
			}
			*array = append(*array, value)
			dropSparse(t, len(*array))
		}
	case value != lua.LNil || isSparse(t):
		if !isSparse(t) {
			m.setMetatable(t, metatableOf(t), true)
		}
		m.charge(entryCost(t))
		setEntry(t, sparseIndex(i), value)
	}
}

// dropSparse removes an index that the array now covers from the map, also from its order, where next would go on from it.
func dropSparse(t *lua.LTable, i int) {
	if !isSparse(t) {
		return
	}
	if place, ok := (*tablePlaces.of(t))[sparseIndex(i)]; ok {
		t.RawSetH(sparseIndex(i), lua.LNil)
		delete(*tablePlaces.of(t), sparseIndex(i))
		(*tableKeys.of(t))[place] = lua.LNil
	}
}

// length is the operator # on a table. It drops the nils at the end of the array.
func length(t *lua.LTable) int {
	array := *tableArray.of(t)
	n := len(array)
	for n > 0 && array[n-1] == lua.LNil {
		n--
	}
	if n < len(array) {
		*tableArray.of(t) = array[:n]
	}
	return n
}

// nextEntry returns the entry after a key: those of the array in order, and then the others by their slots.
// After the last it returns LNil. It reports false if the key has no slot.
func nextEntry(t *lua.LTable, key lua.LValue) (next, value lua.LValue, ok bool) {
	index, stored := arrayIndex(key), key
	if index > 0 {
		stored = sparseIndex(index)
	}
	place, inMap := (*tablePlaces.of(t))[stored]
	if inMap {
		place++
	} else if index == 0 && key != lua.LNil {
		return nil, nil, false
	}
	for array := *tableArray.of(t); !inMap && index < len(array); index++ {
		if array[index] != lua.LNil {
			return lua.LNumber(index + 1), array[index], true
		}
	}
	for _, next = range (*tableKeys.of(t))[place:] {
		if value = t.RawGetH(next); value != lua.LNil {
			if i, sparse := next.(sparseIndex); sparse {
				next = lua.LNumber(i)
			}
			return next, value, true
		}
	}
	return lua.LNil, lua.LNil, true
}

// entries yields what pairs does.
func entries(t *lua.LTable) func(yield func(key, value lua.LValue) bool) {
	return func(yield func(key, value lua.LValue) bool) {
		key, value, _ := nextEntry(t, lua.LNil)
		for key != lua.LNil && key != nil && yield(key, value) {
			key, value, _ = nextEntry(t, key)
		}
	}
}

// store is t[key] = value.
func store(l *lua.LState) int {
	target, key, value := l.Get(1), l.Get(2), l.Get(3)
	for range maxMetatableChain {
		t, ok := target.(*lua.LTable)
		if !ok {
			raise(l, "attempt to index a %s value", target.Type())
		}
		target = metamethod(t, "__newindex")
		if target == lua.LNil || rawGet(t, key) != lua.LNil {
			machineOf(l).rawSet(l, t, key, value)
			return 0
		}
		if target.Type() == lua.LTFunction {
			apply(l, target, t, key, value)
			return 0
		}
	}
	raise(l, "loop in settable")
	return 0
}

// indexSparse is a proxy's __index.
func indexSparse(l *lua.LState) int {
	t, key := l.Get(1).(*lua.LTable), l.Get(2)
	switch value, handler := rawGet(t, key), metamethod(t, "__index"); {
	case value != lua.LNil || handler == lua.LNil:
		return result(l, value)
	case handler.Type() == lua.LTFunction:
		return result(l, apply(l, handler, t, key))
	default:
		return result(l, l.GetTable(handler, key))
	}
}

// construct builds a table from the list and the roles that the rewrite has made of its constructor.
func construct(l *lua.LState) int {
	m, items, roles := machineOf(l), *tableArray.of(l.Get(1).(*lua.LTable)), l.Get(2).String()
	m.charge(2 * valueSize * len(items))
	var list, keyed []lua.LValue
	for _, role := range []byte(roles) {
		switch role {
		case keyedItem:
			keyed, items = append(keyed, items[:2]...), items[1:]
		case listItem:
			list = append(list, items[0])
		}
		items = items[1:]
	}
	t := newList(append(list, items...))
	if l.Push(t); len(keyed) > 0 {
		m.charge(hashSize + entrySize*len(keyed)/2)
		makeSlots(t, len(keyed)/2)
	}
	for listed := len(list) + len(items); len(keyed) > 0; keyed = keyed[2:] {
		if i := arrayIndex(keyed[0]); i == 0 || i > listed { // an item of the list wins
			m.rawSet(l, t, keyed[0], keyed[1])
		}
	}
	return 1
}

// pack makes the table arg of a function with variable arguments.
func pack(l *lua.LState) int {
	machineOf(l).charge(hashSize + valueSize*l.GetTop())
	values := make([]lua.LValue, l.GetTop())
	for i := range values {
		values[i] = l.Get(i + 1)
	}
	t := newList(values)
	setEntry(t, lua.LString("n"), lua.LNumber(len(values)))
	return result(l, t)
}
