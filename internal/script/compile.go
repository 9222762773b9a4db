package script

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"
)

const (
	mainChunk = "user_script"
	// maxUpvalues is Lua 5.1's limit.
	maxUpvalues = 60
	// maxInstructions is how far a jump reaches. The compiler does not check the jumps of loops.
	maxInstructions = 1<<17 - 1
)

var errTooLong = fmt.Errorf("a script may have at most %d bytes", MaxSource)

// compileCost returns the most memory that compiling takes. It counts each word and sign as a token, also inside strings.
func compileCost(source string) int64 {
	const base, perByte, perToken, perFunction = 64 << 10, 8, 500, 18 << 10
	tokens, inWord := 0, false
	for _, char := range viewBytes(source) {
		isWord := isLetter(char) || isDigit(char) || char == '_' || char >= utf8.RuneSelf
		if isWord && !inWord || !isWord && char > ' ' {
			tokens++
		}
		inWord = isWord
	}
	return int64(base + perByte*len(source) + perToken*tokens + perFunction*min(strings.Count(source, "function"), maxFunctions))
}

// A syntaxError is what keeps a line from compiling.
type syntaxError struct {
	line    int
	problem string
}

// compile returns a Lua function that takes KEYS and ARGV, and the memory that it holds. That function
// runs the source. With deferred, as for loadstring, it returns another function that runs the source.
func compile(source, chunk string, deferred bool) (main *lua.LFunction, size int64, err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case syntaxError:
			err = fmt.Errorf("%s:%d: %s", chunk, failure.line, failure.problem)
		default:
			err = fmt.Errorf("%s: the compiler failed: %v", chunk, failure)
		}
	}()
	statements, err := parse.Parse(strings.NewReader(source), chunk)
	if err != nil {
		panic(describeParseError(err, source))
	}
	proto, err := lua.Compile(rewrite(statements, deferred), chunk)
	if failure, ok := errors.AsType[*lua.CompileError](err); ok {
		panic(syntaxError{failure.Line, failure.Message})
	}
	proto = proto.FunctionPrototypes[0]
	return &lua.LFunction{Proto: proto}, link(proto), nil
}

func describeParseError(err error, source string) syntaxError {
	failure, ok := errors.AsType[*parse.Error](err)
	if !ok {
		return syntaxError{1, err.Error()}
	}
	line, token := failure.Pos.Line, failure.Token
	if line == parse.EOF {
		line, token = 1+strings.Count(source, "\n"), "<eof>"
	}
	if failure.Message == "Invalid token" && token >= "\x80" {
		return syntaxError{line, "only strings and comments may hold more than ASCII: look for a byte-order mark, a no-break space or a curly quote"}
	}
	return syntaxError{line, fmt.Sprintf("%s near '%.128s'", failure.Message, token)}
}

// link replaces each load of a global with a load of its value from [constants].
// The rewrite has left no other globals. It returns the function's memory.
func link(proto *lua.FunctionProto) (size int64) {
	const opcodeShift, constantMask = 26, 1<<18 - 1
	if len(proto.DbgUpvalues) > maxUpvalues {
		panic(syntaxError{proto.LineDefined, fmt.Sprintf("function has more than %d upvalues", maxUpvalues)})
	}
	if len(proto.Code) > maxInstructions {
		panic(syntaxError{proto.LineDefined, "function too long: pass its items in ARGV"})
	}
	proto.IsVarArg &^= lua.VarArgNeedsArg // the rewrite makes the table arg where it is used

	linked := map[uint32]uint32{} // from the index of a name to that of its value
	for i, instruction := range proto.Code {
		if int(instruction>>opcodeShift) != lua.OP_GETGLOBAL {
			continue
		}
		name := instruction & constantMask
		if _, ok := linked[name]; !ok {
			linked[name] = uint32(len(proto.Constants))
			proto.Constants = append(proto.Constants, constants[proto.Constants[name].String()])
		}
		proto.Code[i] = uint32(lua.OP_LOADK)<<opcodeShift | instruction&(1<<opcodeShift-1)&^constantMask | linked[name]
	}

	// The compiler leaves 15 KiB of room in these.
	proto.Code, proto.DbgSourcePositions = slices.Clone(proto.Code), slices.Clone(proto.DbgSourcePositions)
	proto.DbgCalls = append([]lua.DbgCall(nil), proto.DbgCalls...)
	size = int64(2048 + 16*len(proto.Code) + 96*(len(proto.Constants)+len(proto.DbgCalls)+len(proto.DbgLocals)))
	for _, constant := range proto.Constants {
		if text, ok := constant.(lua.LString); ok {
			size += int64(len(text))
		}
	}
	for _, local := range proto.DbgLocals {
		size += int64(len(local.Name))
	}
	for _, inner := range proto.FunctionPrototypes {
		size += link(inner)
	}
	return size
}
