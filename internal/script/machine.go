package script

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	lua "github.com/yuin/gopher-lua"

	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// The depth of calls, outside any pcall and inside one, and of pcalls.
	maxCalls, maxProtectedCalls, maxProtections = 4000, 500, 100
	// maxResults is how many values one call returns at most.
	maxResults = 100_000
	// A stack of values starts small, and grows by steps.
	firstRegisters, registerStep, maxRegisters = 256, 8 << 10, 256 << 10
	// keptStates is how many stacks, and keptArguments how long a command, a machine keeps room for between runs.
	keptStates, keptArguments = 3, 1 << 10
	// maxMessage is how much of a script's error goes into the reply.
	maxMessage = 4 << 10
)

// A machine is the interpreter's state for one run at a time. It is also the context of
// its LStates, which is how library functions find it, and how Done gets called.
type machine struct {
	context.Context
	runnerState *atomic.Int32
	timeouts    *atomic.Uint64 // the runner's
	// Either the timer is running or tick is set, which makes the script look at the clock.
	// So most scripts neither read the clock nor touch a timer, and an idle machine has none running.
	timer *time.Timer
	tick  atomic.Bool

	// states has an LState for each level of pcall. On an error, gopher-lua closes all upvalues
	// of the LState, even those of callers that go on running. So each pcall gets one of its own.
	states []*lua.LState
	args   [][]byte // of the command being sent
	digits []byte   // of the numbers among those

	keys, argv arguments
	invocation
}

// An invocation is the part of a machine that belongs to one run.
type invocation struct {
	host       Host
	limits     Limits
	globals    *lua.LTable  // made on first use
	handlers   []lua.LValue // of the xpcalls under way
	reply      *resp.Writer
	resp3      bool // after redis.setresp(3)
	random     rand48
	depth      int // of states in use
	firstTick  time.Time
	failedLine int
	ended      error // why it is being cut off
	meter
}

func newMachine(runnerState *atomic.Int32) *machine {
	m := &machine{Context: context.Background(), runnerState: runnerState}
	m.timer = time.AfterFunc(tickInterval, func() { m.tick.Store(true) })
	return m
}

func machineOf(l *lua.LState) *machine { return l.Context().(*machine) }

func (m *machine) run(w *resp.Writer, s *Script, keys, argv [][]byte, host Host, limits Limits) error {
	m.host, m.limits, m.reply, m.headroom = host, limits, w, min(freeMemory, limits.Memory)
	m.given = m.keys.fill(keys) + m.argv.fill(argv)
	l := m.enterState()
	l.Push(runMain)
	l.Push(s.main)
	err := l.PCall(1, 0, nil)
	if err == nil {
		return nil
	}
	if m.ended != nil {
		return m.ended
	}
	return resp.Error(errorText(caught(err)))
}

// runMain calls its argument and writes the reply, which a limit may end as well.
var runMain = goFunction(func(l *lua.LState) int {
	m := machineOf(l)
	l.Panic = unwind
	defer throwPanic(l)
	l.Push(&m.keys.table)
	l.Push(&m.argv.table)
	l.Call(2, 1)
	m.writeReply(l.Get(1), 0)
	return 0
})

// runProtected calls its first argument with the others.
var runProtected = goFunction(func(l *lua.LState) int {
	l.Panic = unwind
	defer throwPanic(l)
	l.Call(l.GetTop()-1, lua.MultRet)
	return l.GetTop()
})

// unwind is what a state calls to throw the value on top of its stack.
func unwind(l *lua.LState) {
	machineOf(l).noteLine(l)
	panic(thrown(l.Get(-1)))
}

// thrown wraps a value as an error. It sets StackTrace, since gopher-lua would otherwise build one with a line for each tail call ever made.
func thrown(value lua.LValue) *lua.ApiError {
	return &lua.ApiError{Type: lua.ApiErrorRun, Object: value, StackTrace: "none"}
}

// throwPanic is deferred, and turns a Go panic into a Lua error. Otherwise PCall would build
// a stack trace, which ends the process if the panic has left a call frame half made.
func throwPanic(l *lua.LState) {
	cause := recover()
	if cause == nil {
		return
	} else if failure, ok := cause.(*lua.ApiError); ok {
		panic(failure)
	}
	// When a tail call overflows the stack of values, gopher-lua looks for the line of a function that has not begun.
	if hasNotBegun(l) {
		panic(thrown(lua.LString("registry overflow")))
	}
	machineOf(l).ended = resp.Errorf("the script's interpreter failed: %v", cause)
	panic(thrown(lua.LNil))
}

// caught returns the value of an error.
func caught(err error) lua.LValue {
	return err.(*lua.ApiError).Object //nolint:errorlint // PCall returns nothing else
}

func (m *machine) noteLine(l *lua.LState) {
	for level := range 3 {
		if _, m.failedLine = position(l, level); m.failedLine > 0 {
			return
		}
	}
}

// errorText returns the reply to an error that no pcall caught.
func errorText(value lua.LValue) string {
	text := "ERR unknown error"
	if table, ok := value.(*lua.LTable); !ok {
		text = describe(value)
		text = "ERR " + text[:min(len(text), maxMessage)]
	} else if message, ok := toText(table.RawGetString("err")); ok {
		text = strings.Clone(message[:min(len(message), maxMessage)])
	}
	return text
}

func (m *machine) enterState() *lua.LState {
	if m.depth == len(m.states) {
		options := lua.Options{SkipOpenLibs: true, CallStackSize: maxCalls,
			RegistrySize: firstRegisters, RegistryGrowStep: registerStep, RegistryMaxSize: maxRegisters}
		if m.depth > 0 {
			options.CallStackSize = maxProtectedCalls
		}
		l := lua.NewState(options)
		l.SetContext(m)
		setBuiltinMetatables(l)
		m.states = append(m.states, l)
	}
	m.depth++
	return m.states[m.depth-1]
}

// protect calls the first of the values on l's stack with the others. It leaves
// the results in their place, or else returns what was thrown.
func (m *machine) protect(l *lua.LState) (failure lua.LValue) {
	if m.depth > maxProtections {
		raise(l, "C stack overflow")
	}
	m.charge(len(registers(l)) * valueSize) // it may have grown, and the new stack can again
	if m.depth == len(m.states) && m.depth >= keptStates {
		m.charge(stateSize)
	}
	held, inner := m.held, m.enterState()
	inner.Push(runProtected)
	l.XMoveTo(inner, l.GetTop())
	err := inner.PCall(inner.GetTop()-1, lua.MultRet, nil)
	m.depth, m.held = m.depth-1, held
	if err == nil {
		defer inner.SetTop(0) // in case l has no room
		inner.XMoveTo(l, inner.GetTop())
		return nil
	}
	if m.ended != nil {
		panic(thrown(lua.LNil))
	}
	return caught(err)
}

// reset forgets a run, and reports whether the machine is fit for another.
func (m *machine) reset() bool {
	if m.ended != nil || cap(m.args) > keptArguments || len(m.states) > keptStates {
		return false
	}
	for _, l := range m.states {
		if len(registers(l)) > firstRegisters+2*registerStep {
			return false
		}
	}
	m.keys.empty()
	m.argv.empty()
	m.invocation = invocation{}
	return true
}

// position returns the chunk and the line of a level of calls, or 0 if that is not Lua's.
func position(l *lua.LState, level int) (chunk string, line int) {
	frame, ok := l.GetStack(level)
	if !ok {
		return "", 0
	}
	_, _ = l.GetInfo("Sl", frame, lua.LNil) // which fails only for other letters
	return frame.Source, max(frame.CurrentLine, 0)
}

// located puts the position of a level of calls before a message.
func located(l *lua.LState, level int, message string) lua.LValue {
	if chunk, line := position(l, level); line > 0 {
		message = fmt.Sprintf("%s:%d: %s", chunk, line, message)
	}
	return lua.LString(message)
}

// raise throws an error from a function of ours, with its caller's position.
func raise(l *lua.LState, format string, details ...any) {
	l.Error(located(l, 1, fmt.Sprintf(format, details...)), 0)
}

// clip shortens a script's text for a message.
func clip(text string) string { return text[:min(len(text), 128)] }
