package guard

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"

	"github.com/bloomd-io/bloomd/guard/internal/inspect"
)

const maxNameLength = 256

// name returns the string for a key in the filter and in Redis. A long one is cut and ends in
// its SHA-256. The result is one byte longer than maxNameLength, so it cannot equal a short name.
func (g *Guard[K, V]) name(key K) string {
	name := g.options.KeyString(key)
	if len(name) <= maxNameLength {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return name[:maxNameLength+1-2*len(sum)] + hex.EncodeToString(sum[:])
}

func (g *Guard[K, V]) names(keys []K) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = g.name(key)
	}
	return names
}

// spellingOf returns a function that tells apart keys to which the user's keyString gives the
// same name. It returns "" for all keys if there is no keyString, or if K has no default string.
//
// An absence is cached for one spelling only: a query that finds no "Blue-Mug" must
// not hide "blue-mug".
func spellingOf[K comparable](keyString func(K) string) func(K) string {
	plain, err := defaultKeyString[K]()
	if keyString == nil || err != nil {
		return func(K) string { return "" }
	}
	return func(key K) string { return inspect.Digest(plain(key)) }
}

// keyTypeOf returns a digest of the key type, and of whether KeyString is set. If it changes, so may the names of keys.
func keyTypeOf[K comparable](keyString func(K) string) string {
	t := reflect.TypeFor[K]()
	description := t.String() // the internals of a type such as time.Time change with Go's version
	if isPlain(t) {
		description = inspect.Describe(t)
	}
	return inspect.Digest(description, strconv.FormatBool(keyString != nil))
}

// defaultKeyString refuses types whose equal values could print differently,
// such as floats and times, or whose different values could print alike.
func defaultKeyString[K comparable]() (func(K) string, error) {
	t := reflect.TypeFor[K]()
	switch {
	case t.Kind() == reflect.String:
		return func(key K) string { return reflect.ValueOf(key).String() }, nil
	case isPlain(t):
		return func(key K) string {
			var buffer [64]byte
			return string(appendPlain(buffer[:0], reflect.ValueOf(key)))
		}, nil
	}
	return nil, fmt.Errorf("keys of type %v need the option KeyString", t)
}

func isPlain(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Bool:
		return true
	case reflect.Array:
		return isPlain(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Name == "_" || !isPlain(field.Type) {
				return false
			}
		}
		return true
	}
	return reflect.Zero(t).CanInt() || reflect.Zero(t).CanUint()
}

// appendPlain leaves out the names of types and fields, so that renaming them
// changes no key.
func appendPlain(out []byte, v reflect.Value) []byte {
	switch {
	case v.CanInt():
		return strconv.AppendInt(out, v.Int(), 10)
	case v.CanUint():
		return strconv.AppendUint(out, v.Uint(), 10)
	case v.Kind() == reflect.Bool:
		return strconv.AppendBool(out, v.Bool())
	case v.Kind() == reflect.String:
		return strconv.AppendQuoteToASCII(out, v.String()) // plain quoting varies with Go's Unicode tables
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			out = append(appendPlain(out, v.Index(i)), ',')
		}
	default:
		for i := range v.NumField() {
			out = append(appendPlain(out, v.Field(i)), ',')
		}
	}
	return out
}
