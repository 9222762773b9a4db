package script

import (
	"slices"

	lua "github.com/yuin/gopher-lua"
)

// arguments is the table KEYS or ARGV. No Lua value outlives its run, so the strings
// point into the request without a copy, and the slices of the last run are reused.
type arguments struct {
	table  lua.LTable
	values []lua.LValue // the table's first array
	texts  []lua.LString
}

// fill returns the memory that a census will find in the table.
func (a *arguments) fill(words [][]byte) (size int64) {
	n := len(words)
	a.values, a.texts = slices.Grow(a.values, n)[:n], slices.Grow(a.texts, n)[:n]
	for i, word := range words {
		a.texts[i] = lua.LString(viewString(word))
		a.values[i] = boxed(&a.texts[i])
		size += int64(len(word) + ArgumentCost)
	}
	a.table.Metatable, *tableArray.of(&a.table) = lua.LNil, a.values[:n:n]
	return size
}

// dropOutgrown keeps the first array from holding values alive, once the table has moved to a larger one.
func (a *arguments) dropOutgrown() {
	if cap(*tableArray.of(&a.table)) > len(a.values) {
		clear(a.values)
	}
}

func (a *arguments) empty() {
	clear(a.values)
	clear(a.texts)
	if *a = (arguments{values: a.values[:0], texts: a.texts[:0]}); cap(a.values) > keptArguments {
		*a = arguments{}
	}
}
