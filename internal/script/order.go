package script

import (
	"maps"
	"math/bits"
	"slices"

	lua "github.com/yuin/gopher-lua"
)

// Scripts build items with cjson.encode and pairs, so a table's keys have to come in the order that they do in Redis.
// That is the order of the slots in Lua 5.1's hash table, which has no random seed. So a table's list of keys is kept
// as those slots, with LNil in a free one. Lookups go through gopher-lua's maps, and need no chains.
//
// A sparse table lists its keys as they come. Lua would move many of its indexes to the array, where they ascend.

// searchedSlots is the key under which a table's places say how many of its last slots have been searched for a free one.
var searchedSlots lua.LValue = sparseIndex(0)

// setEntry sets a key that is not in the array. A removed key keeps its slot, from which next can go on.
func setEntry(t *lua.LTable, key, value lua.LValue) {
	text, isText := key.(lua.LString)
	if _, known := (*tablePlaces.of(t))[key]; !known && (isText || value != lua.LNil) { // in Lua, a field that is set to nil takes a slot too
		addKey(t, key)
	}
	if isText {
		setInMap(tableStrings.of(t), string(text), value)
	} else {
		setInMap(tableOthers.of(t), key, value)
	}
}

func setInMap[Key comparable](entries *map[Key]lua.LValue, key Key, value lua.LValue) {
	switch {
	case value == lua.LNil:
		delete(*entries, key)
	case *entries == nil:
		*entries = map[Key]lua.LValue{key: value}
	default:
		(*entries)[key] = value
	}
}

// makeSlots gives a table free slots for so many keys, in place of those that it has.
func makeSlots(t *lua.LTable, keys int) {
	*tableKeys.of(t) = slices.Repeat([]lua.LValue{lua.LNil}, 1<<bits.Len(uint(keys-1)))
	*tablePlaces.of(t) = make(map[lua.LValue]int, keys)
}

func addKey(t *lua.LTable, key lua.LValue) {
	slots := tableKeys.of(t)
	if *slots == nil {
		makeSlots(t, 1)
	}
	if isSparse(t) {
		(*tablePlaces.of(t))[key], *slots = len(*slots), append(*slots, key)
	} else if !takeSlot(t, key) {
		rehash(t)
		takeSlot(t, key)
	}
}

// takeSlot puts a key into its main slot, unless the key there has the same one. Whichever
// of the two gives way gets the last free slot. takeSlot reports false if there is none.
func takeSlot(t *lua.LTable, key lua.LValue) bool {
	slots, places := *tableKeys.of(t), *tablePlaces.of(t)
	slot := mainSlot(key, len(slots))
	if other := slots[slot]; other != lua.LNil && t.RawGetH(other) == lua.LNil {
		delete(places, other)
	} else if other != lua.LNil {
		free := len(slots) - 1 - places[searchedSlots]
		for free >= 0 && slots[free] != lua.LNil {
			free--
		}
		if free < 0 {
			return false
		}
		if places[searchedSlots] = len(slots) - free; mainSlot(other, len(slots)) == slot {
			slot = free
		} else {
			slots[free], places[other] = other, free
		}
	}
	slots[slot], places[key] = key, slot
	return true
}

// rehash drops the removed keys, and makes room for one more than are left.
func rehash(t *lua.LTable) {
	strings, others, old := tableStrings.of(t), tableOthers.of(t), *tableKeys.of(t)
	left := len(*strings) + len(*others)
	if left < len(old) { // a map of Go's never shrinks
		*strings, *others = maps.Collect(maps.All(*strings)), maps.Collect(maps.All(*others))
	}
	makeSlots(t, left+1)
	for _, key := range slices.Backward(old) {
		if left == len(old) || t.RawGetH(key) != lua.LNil {
			takeSlot(t, key)
		}
	}
}

// mainSlot hashes a string as Redis's Lua does. All other keys get the first slot.
func mainSlot(key lua.LValue, slots int) int {
	text, _ := key.(lua.LString)
	hash := uint32(len(text))
	for _, char := range slices.Backward(viewBytes(string(text))) {
		hash ^= hash<<5 + hash>>2 + uint32(char)
	}
	return int(hash & uint32(slots-1))
}
