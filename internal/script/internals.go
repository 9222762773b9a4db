package script

import (
	"fmt"
	"reflect"
	"unsafe"

	lua "github.com/yuin/gopher-lua"
)

// A private is a field that gopher-lua does not export. What a script holds cannot be measured without them.
type private[Owner, Value any] uintptr

// findPrivate panics when the program starts if a new version of the library has changed the field.
func findPrivate[Owner, Value any](owner reflect.Type, name string) private[Owner, Value] {
	field, ok := owner.FieldByName(name)
	if want := reflect.TypeFor[Value](); !ok || field.Type != want && (want.Kind() != reflect.UnsafePointer || field.Type.Kind() != reflect.Pointer) {
		panic(fmt.Sprintf("script: gopher-lua's %v has no field %s of type %v", owner, name, want))
	}
	return private[Owner, Value](field.Offset)
}

func (p private[Owner, Value]) of(owner *Owner) *Value {
	return (*Value)(unsafe.Add(unsafe.Pointer(owner), p))
}

var (
	tableType = reflect.TypeFor[lua.LTable]()
	// A table has the values of the keys from 1 on in an array, and the others in two maps. It lists
	// the keys of those (see order.go), and has a third map from a key to its place in that list.
	tableArray   = findPrivate[lua.LTable, []lua.LValue](tableType, "array")
	tableStrings = findPrivate[lua.LTable, map[string]lua.LValue](tableType, "strdict")
	tableOthers  = findPrivate[lua.LTable, map[lua.LValue]lua.LValue](tableType, "dict")
	tableKeys    = findPrivate[lua.LTable, []lua.LValue](tableType, "keys")
	tablePlaces  = findPrivate[lua.LTable, map[lua.LValue]int](tableType, "k2i")

	stateType        = reflect.TypeFor[lua.LState]()
	stateRegistry    = findPrivate[lua.LState, unsafe.Pointer](stateType, "reg")
	registryField, _ = stateType.FieldByName("reg")
	registryValues   = findPrivate[byte, []lua.LValue](registryField.Type.Elem(), "array")

	stateFrame    = findPrivate[lua.LState, unsafe.Pointer](stateType, "currentFrame")
	frameField, _ = stateType.FieldByName("currentFrame")
	frameFunction = findPrivate[byte, *lua.LFunction](frameField.Type.Elem(), "Fn")
	frameCounter  = findPrivate[byte, int](frameField.Type.Elem(), "Pc")
)

// hasNotBegun reports whether the innermost call is of a Lua function, and before its first instruction.
func hasNotBegun(l *lua.LState) bool {
	frame := (*byte)(*stateFrame.of(l))
	return !(*frameFunction.of(frame)).IsG && *frameCounter.of(frame) == 0
}

// registers returns the whole stack of values. Those above its top are nil.
func registers(l *lua.LState) []lua.LValue {
	return *registryValues.of((*byte)(*stateRegistry.of(l)))
}

// viewString and viewBytes convert without a copy. Nobody may change the bytes while the result is in use.
func viewString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }
func viewBytes(text string) []byte  { return unsafe.Slice(unsafe.StringData(text), len(text)) }

// boxed returns *text as a value without allocating. Nobody may change that while the value is in use.
func boxed(text *lua.LString) lua.LValue {
	var value lua.LValue = lua.LString("")
	(*[2]unsafe.Pointer)(unsafe.Pointer(&value))[1] = unsafe.Pointer(text)
	return value
}

// identity tells whether two strings share their bytes.
func identity(text string) *byte { return unsafe.StringData(text) }
