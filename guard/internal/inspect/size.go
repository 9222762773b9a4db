package inspect

import (
	"reflect"
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

// mapOverhead is about what an empty map takes.
const mapOverhead = 64

// Size estimates the bytes that *value refers to, apart from its own.
//
// A row may point to things that it does not own, such as an ORM's connection
// pool, and reading a map while another goroutine changes it ends the process.
// So below the row itself, Size does not look into a struct that has a lock or
// a channel.
func Size[T any](value *T) int {
	var s sizer
	v := reflect.ValueOf(value).Elem()
	for v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer {
		if v.IsNil() || v.Kind() == reflect.Pointer && !s.visit(v) {
			return s.bytes
		}
		v = v.Elem()
		s.bytes += int(v.Type().Size())
	}
	if v.Kind() == reflect.Struct && v.Type() != timeType {
		s.addFields(v)
	} else {
		s.add(v)
	}
	return s.bytes
}

type sizer struct {
	bytes int
	seen  map[reference]struct{}
}

// A struct and its first field, or two slices of one array, share an address.
type reference struct {
	address uintptr
	length  int
	to      reflect.Type
}

// visit reports whether this is the first time at a pointer, a slice or a map.
func (s *sizer) visit(v reflect.Value) bool {
	r := reference{address: v.Pointer(), to: v.Type()}
	if v.Kind() == reflect.Slice {
		r.length = v.Len()
	}
	if _, seen := s.seen[r]; seen || v.IsNil() {
		return false
	}
	if s.seen == nil {
		s.seen = map[reference]struct{}{}
	}
	s.seen[r] = struct{}{}
	return true
}

func (s *sizer) add(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		s.bytes += v.Len()
	case reflect.Interface, reflect.Pointer:
		if !v.IsNil() && (v.Kind() == reflect.Interface || s.visit(v)) {
			s.bytes += int(v.Elem().Type().Size())
			s.add(v.Elem())
		}
	case reflect.Slice:
		if s.visit(v) {
			s.bytes += v.Cap() * int(v.Type().Elem().Size())
			s.addElements(v)
		}
	case reflect.Array:
		s.addElements(v)
	case reflect.Map:
		if s.visit(v) {
			s.addMap(v)
		}
	case reflect.Struct:
		if owns(v.Type()) {
			s.addFields(v)
		}
	}
}

func (s *sizer) addFields(v reflect.Value) {
	for i := range v.NumField() {
		s.add(v.Field(i))
	}
}

func (s *sizer) addElements(v reflect.Value) {
	if owns(v.Type().Elem()) {
		for i := range v.Len() {
			s.add(v.Index(i))
		}
	}
}

func (s *sizer) addMap(v reflect.Value) {
	// A map has room for at least 8 pairs, and on average for half as many again as it holds.
	pair := int(v.Type().Key().Size()+v.Type().Elem().Size()) + 1
	s.bytes += mapOverhead + max(8, v.Len()*3/2)*pair
	for pairs := v.MapRange(); pairs.Next(); {
		s.add(pairs.Key())
		s.add(pairs.Value())
	}
}

var (
	timeType = reflect.TypeFor[time.Time]() // whose zone is shared
	owners   = xsync.NewMap[reflect.Type, bool]()
)

// owns reports whether a value of type t can refer to memory that Size counts.
func owns(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Interface, reflect.Pointer, reflect.Slice, reflect.Map:
		return true
	case reflect.Array:
		return owns(t.Elem())
	case reflect.Struct:
		result, known := owners.Load(t)
		if !known {
			result = t != timeType && fieldsOwn(t)
			owners.Store(t, result)
		}
		return result
	}
	return false
}

func fieldsOwn(t reflect.Type) (some bool) {
	for field := range t.Fields() {
		if synchronizes(field.Type) {
			return false
		}
		some = some || owns(field.Type)
	}
	return some
}

func synchronizes(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		return t.Elem().PkgPath() == "sync"
	}
	return t.Kind() == reflect.Chan || t.PkgPath() == "sync" || reflect.PointerTo(t).Implements(reflect.TypeFor[sync.Locker]())
}
