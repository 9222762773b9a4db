// Package inspect examines the types and values of a guard's user by reflection.
package inspect

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"reflect"
	"strings"
)

// Describe returns a text that changes with the name or the structure of t:
// its fields, their order and their tags, at any depth. Moving a type to another
// package does not change it, unless it is a type argument.
func Describe(t reflect.Type) string {
	var text strings.Builder
	describe(&text, t, map[reflect.Type]int{})
	return text.String()
}

func describe(text *strings.Builder, t reflect.Type, seen map[reflect.Type]int) {
	if number, ok := seen[t]; ok {
		fmt.Fprintf(text, "#%d", number)
		return
	}
	seen[t] = len(seen)
	fmt.Fprintf(text, "%s %v(", t.Name(), t.Kind())
	switch t.Kind() {
	case reflect.Array:
		fmt.Fprint(text, t.Len())
		describe(text, t.Elem(), seen)
	case reflect.Map:
		describe(text, t.Key(), seen)
		describe(text, t.Elem(), seen)
	case reflect.Pointer, reflect.Slice:
		describe(text, t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			fmt.Fprintf(text, "%s %q ", field.Name, field.Tag)
			describe(text, field.Type, seen)
		}
	}
	text.WriteByte(')')
}

// Digest returns twelve printable characters that stand for texts.
func Digest(texts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", texts))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}
