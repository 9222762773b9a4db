package script

import (
	lua "github.com/yuin/gopher-lua"
)

// A builder makes a string within the limits.
type builder struct {
	m     *machine
	bytes []byte
	held  int64 // before it began
}

func (m *machine) newBuilder() builder { return builder{m: m, held: m.held} }

// grow makes room for n more bytes.
func (b *builder) grow(n int) {
	if size := len(b.bytes) + n; size > cap(b.bytes) {
		size = max(size, cap(b.bytes)+cap(b.bytes)/2, 32)
		b.m.hold(size)
		b.m.held -= int64(cap(b.bytes))
		b.bytes = append(make([]byte, 0, size), b.bytes...)
	}
}

func (b *builder) write(text string) {
	b.grow(len(text))
	b.bytes = append(b.bytes, text...)
}

func (b *builder) writeByte(char byte) {
	b.grow(1)
	b.bytes = append(b.bytes, char)
}

// finish returns the string, which the caller puts on the stack before it allocates again.
func (b *builder) finish() lua.LValue {
	b.m.release(b.held)
	return lua.LString(viewString(b.bytes))
}

// copyOf returns a part of a string that does not keep the whole alive.
func (m *machine) copyOf(part string) lua.LValue {
	m.charge(stringSize + len(part))
	return lua.LString(viewString([]byte(part)))
}

// writeValue writes a string or a number.
func (b *builder) writeValue(value lua.LValue) {
	if n, ok := value.(lua.LNumber); ok {
		b.grow(longestNumber)
		b.bytes = appendNumber(b.bytes, float64(n))
	} else {
		b.write(value.String())
	}
}
