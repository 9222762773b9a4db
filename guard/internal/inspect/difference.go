package inspect

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
)

// Difference reports whether decoded, which came back from JSON, differs from
// original, and names the first field that does, as in ".Items[].price".
//
// A nil slice or map equals an empty one. Types that encode themselves and
// hide their fields, such as times and decimals, are compared by their method
// Equal or Cmp.
func Difference[T any](original, decoded *T) (field string, differs bool) {
	return difference(reflect.ValueOf(original).Elem(), reflect.ValueOf(decoded).Elem())
}

// difference ends on a cycle in a, because b comes from JSON and has none.
func difference(a, b reflect.Value) (field string, differs bool) {
	if !a.IsValid() || !b.IsValid() {
		return "", a.IsValid() != b.IsValid()
	}
	if a.Type() != b.Type() {
		return "", true
	}
	switch a.Kind() {
	case reflect.Interface, reflect.Pointer:
		return difference(a.Elem(), b.Elem())
	case reflect.Func:
		return "", !a.IsNil() || !b.IsNil()
	case reflect.Struct:
		field, differs = fieldDifference(a, b)
	case reflect.Array, reflect.Slice:
		field, differs = elementDifference(a, b)
	case reflect.Map:
		field, differs = mapDifference(a, b)
	default:
		return "", !a.Equal(b)
	}
	return field, differs && !equivalent(a, b)
}

func fieldDifference(a, b reflect.Value) (string, bool) {
	for i := range a.NumField() {
		if field, differs := difference(a.Field(i), b.Field(i)); differs {
			return "." + a.Type().Field(i).Name + field, true
		}
	}
	return "", false
}

func elementDifference(a, b reflect.Value) (string, bool) {
	if a.Len() != b.Len() {
		return "", true
	}
	if a.Kind() == reflect.Slice && a.Type().Elem().Kind() == reflect.Uint8 {
		return "", !bytes.Equal(a.Bytes(), b.Bytes())
	}
	for i := range a.Len() {
		if field, differs := difference(a.Index(i), b.Index(i)); differs {
			return "[]" + field, true
		}
	}
	return "", false
}

func mapDifference(a, b reflect.Value) (string, bool) {
	if a.Len() != b.Len() {
		return "", true
	}
	for pairs := b.MapRange(); pairs.Next(); {
		if field, differs := difference(a.MapIndex(pairs.Key()), pairs.Value()); differs {
			return "[]" + field, true
		}
	}
	return "", false
}

// equivalent reports whether a and b are two forms of one value.
func equivalent(a, b reflect.Value) bool {
	if !a.CanInterface() {
		return false
	}
	if raw, ok := reflect.TypeAssert[json.RawMessage](a); ok { // encoding drops its white space
		compact, err := json.Marshal(raw)
		return len(raw) > 0 && err == nil && bytes.Equal(compact, b.Bytes())
	}
	if !isOpaque(a.Type()) {
		return false
	}
	a, b = pointerTo(a), pointerTo(b)
	if result, ok := compare(a.MethodByName("Equal"), b); ok && result.Kind() == reflect.Bool {
		return result.Bool()
	}
	result, ok := compare(a.MethodByName("Cmp"), b)
	return ok && result.CanInt() && result.Int() == 0
}

// isOpaque leaves out rows, whose Equal may compare no more than an id.
func isOpaque(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if field.IsExported() {
				return false
			}
		}
	}
	t = reflect.PointerTo(t)
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func pointerTo(v reflect.Value) reflect.Value {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}

// compare calls method, if it exists, with a pointer or with what that points to.
func compare(method, pointer reflect.Value) (result reflect.Value, ok bool) {
	if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
		return result, false
	}
	for _, argument := range []reflect.Value{pointer, pointer.Elem()} {
		if method.Type().In(0) == argument.Type() {
			return method.Call([]reflect.Value{argument})[0], true
		}
	}
	return result, false
}
