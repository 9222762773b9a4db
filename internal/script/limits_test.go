package script

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// Each of these runs for far longer than the tests' patience, within little memory.
var endless = []string{
	`while true do end`,
	`repeat pcall(function() while true do end end) until false`,
	`local function f() xpcall(f, f) return f() end f()`,
	`local function f() return f() end f()`,
	`for i = 1, 1e18 do end`,
	`for _ in type do end`,
	`return ('a'):rep(100):find(('a*'):rep(30) .. 'b')`,
	`return ('a'):rep(100):gsub(('.-'):rep(30) .. 'b', '')`,
	`return ('('):rep(4e6):match('%b()')`,
	`local s = ('a'):rep(4e6) return s:find(s:sub(2e6) .. 'b', 1, true)`,
	`local a, b = ('a'):rep(4e6), ('a'):rep(4e6) local t = {} for i = 1, 5e4 do t[i] = i % 2 == 0 and a or b end table.sort(t)`,
	`table.insert({}, -1e15, 1)`,
	`return ('x'):rep(1e7):gsub('', ('%0'):rep(1e7))`,
	`return load(function() while true do end end)`,
	`while true do redis.call('ping') end`,
	`while true do loadstring('return 1') end`,
}

func TestAScriptThatRunsTooLongIsEnded(t *testing.T) {
	b := newTestRunner()
	b.call = func([]string, bool) string { return "+PONG\r\n" }
	for _, source := range endless {
		b.limits = briefLimits(1 << 40)
		if wantError(t, b.eval(source), "ran for more than 50ms"); !b.ended {
			t.Errorf("%s was not ended", source)
		}
		if b.limits = ample; b.eval(`return 1`) != ":1\r\n" {
			t.Errorf("nothing runs after %s", source)
		}
	}
}

func TestKillEndsOnlyARunningScript(t *testing.T) {
	b := newTestRunner()
	if err := b.Kill(); !errors.Is(err, errNotBusy) {
		t.Errorf("got %v with no script", err)
	}
	b.call = func([]string, bool) string {
		go func() { _ = b.Kill() }()
		return "+PONG\r\n"
	}
	wantError(t, b.eval(`redis.call('ping') while true do pcall(string.find, ('a'):rep(99), ('a*'):rep(30) .. 'b') end`), "SCRIPT KILL")
	if got := b.eval(`return 1`); got != ":1\r\n" {
		t.Errorf("the next script got %q", got)
	}
}

// Each of these takes memory without end. Where it can, it reports in between.
var greedy = []string{
	`local s = 'x' while true do s = s .. s note() end`,
	`while true do pcall(string.rep, 'x', 1e18) end`,
	`local t = {} for i = 1, 1e9 do t[i] = i + 0.5 note(i) end`,
	`local t = {} for i = 1, 1e9 do t[i * 1000] = true note(i) end`,
	`local t = {} for i = 1, 1e9 do t['k' .. i] = 1 note(i) end`,
	`local all = {} for i = 1, 1e9 do local t = {} all[i] = t for j = 1, 1024 do t[-j] = 1 end for j = 2, 1024 do t[-j] = nil end t.a = 1 note() end`,
	`local t for i = 1, 1e9 do t = {t} note(i) end`,
	`local t for i = 1, 1e9 do t = {next = t} note(i) end`,
	`local t for i = 1, 1e9 do t = setmetatable({}, {__index = t}) t[9] = 1 note(i) end`,
	`local f for i = 1, 1e9 do local g = f f = function() return g end note(i) end`,
	`local t = {} for i = 1, 1e9 do for j = 1, 40 do end t[i] = i * 0.5 note(i) end`,
	`local t = {} for i = 1, 1e9 do t[i] = (('x'):rep(1e5) .. i):gmatch('.') note() end`,
	`local t = {} for i = 1, 1e9 do t[i] = loadstring('return function() return ' .. i .. ' end') note() end`,
	`local t = {} for i = 1, 1e9 do t[i] = {unpack({}, 1, 5e4)} note() end`,
	`local t = {} for i = 1, 1e9 do t[i] = getmetatable('') note(i) end`,
	`local t = {} for i = 1, 1e9 do t[i] = redis.call('many') note() end`,
	`local function f(...) note() return 1 + f(('x'):rep(1e5), ...) end f()`,
	`local function f() local s = ('x'):rep(2e5) note() pcall(f) return s end f()`,
	`local s = ('x'):rep(1e5) return s:gsub('.', function() note() return s end)`,
	`local s, t = ('x'):rep(1e5), {} for i = 1, 1e4 do t[i] = s end return table.concat(t)`,
	`local s = ('x'):rep(1e6) return string.format(('%s'):rep(9), s, s, s, s, s, s, s, s, s)`,
	`local t = {} for i = 1, 60 do t = {t, t} end return t`,
	`local t = {} for i = 1, 60 do t = {t, t} end return cjson.encode(t)`,
	`return #cjson.decode('[' .. ('{"a":1},'):rep(2e5) .. '1]')`,
	`local s = ('x'):rep(1e5) return load(function() return s end)`,
}

func needHeapFigures(t *testing.T) {
	if harness.Race() {
		t.Skip("the race detector changes the heap")
	}
}

func TestAScriptThatTakesTooMuchMemoryIsEnded(t *testing.T) {
	needHeapFigures(t)
	const limit = 2 << 20
	for _, source := range greedy {
		b := newTestRunner()
		b.eval(`return 1`) // so that the interpreter itself is not counted
		before, peak, notes := testenv.LiveHeap(), int64(0), 0
		b.limits.Memory = limit
		b.call = func(args []string, _ bool) string {
			if args[0] == "many" {
				return "*1000\r\n" + strings.Repeat("+OK\r\n", 1000)
			}
			if notes++; notes < 30 || notes%(notes/8) == 0 {
				peak = max(peak, testenv.LiveHeap()-before)
			}
			return ":1\r\n"
		}
		reply := b.eval(`local function note(i) if (i or 0) % 512 == 0 then redis.call('note') end end ` + source)
		if wantError(t, reply, "OOM the script was ended"); !b.ended || peak > limit*3/2 || peak > b.afforded+2*freeMemory {
			t.Errorf("%s\nheld %d bytes, and asked for %d", source, peak, b.afforded)
		}
	}
}

// The allocator rounds strings of these lengths up by a seventh and by a quarter.
func TestAScriptAsksForWhatItsStringsReallyTake(t *testing.T) {
	needHeapFigures(t)
	for _, length := range []string{"28673", "32769"} {
		b := newTestRunner()
		b.eval(`return 1`)
		before, excess := testenv.LiveHeap(), int64(0)
		b.call = func([]string, bool) string {
			excess = max(excess, testenv.LiveHeap()-before-b.afforded)
			return ":1\r\n"
		}
		reply := b.eval(`local t = {} for i = 1, 1000 do t[i] = ('x'):rep(ARGV[1]) if i % 25 == 0 then redis.call('note') end end return #t`, length)
		if reply != ":1000\r\n" || excess > 2*freeMemory {
			t.Errorf("strings of %s bytes: got %q, and it held %d bytes more than it had asked for", length, reply, excess)
		}
	}
}

func TestGarbageAndArgumentsDoNotCount(t *testing.T) {
	b := newTestRunner()
	b.limits.Memory = 1 << 20
	for _, source := range []string{
		`local s = '' for i = 1, 1e4 do s = s .. 'abcdefghij' end return #s / 1e5`,
		`for i = 1, 1e5 do local t = {name = 'n' .. i} end return 1`,
		`local s, t = ('x'):rep(1e5), {} for i = 1, 1e3 do t[i] = s end return 1`,
		`local t = {} for i = 1, 100 do t[i] = (('x'):rep(1e5) .. i):sub(1, 1) end return 1`,
		`local t = {} for i = 1, 2e4 do t['k' .. i] = 1 t['k' .. i - 100] = nil end return 1`,
		`local t = {} t[6e7] = 1 return t[6e7]`,
		`for i = 1, 1e3 do pcall(string.gsub, ('x'):rep(1e4) .. 'y', 'y', error) end return 1`,
		`for i = 1, 1e5 do getmetatable('') end return #ARGV[1] / 2^21`,
	} {
		if got := b.eval(source, strings.Repeat("x", 2<<20)); got != ":1\r\n" {
			t.Errorf("%s\ngot %q", source, got)
		}
	}
}

func TestTheHostCanEndAScript(t *testing.T) {
	b := newTestRunner()
	b.room = 1 << 20
	wantError(t, b.eval(`return #select(2, pcall(string.rep, 'x', 4e6))`), "maxmemory-clients")

	calls := 0
	b.call, b.failure = func([]string, bool) string { calls++; return "-ERR\r\n" }, errors.New("no disk")
	if wantError(t, b.eval(`pcall(redis.pcall, 'a') redis.pcall('b')`), "no disk"); !b.ended || calls != 1 {
		t.Errorf("it made %d calls", calls)
	}
}

func TestDeepAndLargeScriptsFailCleanly(t *testing.T) {
	var constants []string
	for i := range 20_000 {
		constants = append(constants, fmt.Sprint(i))
	}
	b := newTestRunner()
	for source, problem := range map[string]string{
		`local t = {} t[1] = t return t`:                                                "nested more than",
		`local t = {} t.map = t return t`:                                               "nested more than",
		`local function f() return 1 + f() end f()`:                                     "stack overflow",
		`local t = setmetatable({}, {__index = function(t) return t.x end}) return t.x`: "stack overflow",
		`local function f() return ('x'):gsub('x', f) end f()`:                          "stack overflow",
		`local function f() assert(pcall(f)) end f()`:                                   "C stack overflow",
		`local t = {} setmetatable(t, {__newindex = t}) t.x = 1`:                        "loop in settable",
		`local function f(...) return f(1, ...), 1 end f(unpack({}, 1, 9e4))`:           "overflow",
		`unpack({}, 1, 1e9)`:                                                            "too many results",
		`('x'):rep(1e6):byte(1, -1)`:                                                    "too long",
		`('a'):rep(5e3):match(('a?'):rep(5e3))`:                                         "too complex",
		`goto done ::done::`:                                                            "no goto",
		"return\n(":                                                                     "user_script:2: syntax error near '<eof>'",
		`return 1e+x`:                                                                   "malformed number",
		"return " + strings.Repeat("not ", 100_000) + "1":                               "too many syntax levels",
		"return " + strings.Repeat("{", 500) + strings.Repeat("}", 500):                 "register overflow",
		"return {" + strings.Join(constants, ",") + "}":                                 "too many constants",
		"return {" + strings.Repeat("true,", maxListItems+1) + "}":                      "too many items",
		strings.Repeat("pcall(function() end) ", maxFunctions+1):                        "too many functions",
		strings.Repeat(" ", MaxSource+1):                                                "at most 1048576 bytes",
	} {
		wantError(t, b.eval(source), problem)
	}
	if got := b.eval("return #{" + strings.Repeat("true,", maxListItems) + "}"); got.Int() != maxListItems {
		t.Errorf("the longest list has %q items", got)
	}
}

func TestAnOverflowInATailCallIsAnOrdinaryError(t *testing.T) {
	b := newTestRunner()
	// The variables make sure that the stack runs out as the call begins, and not as its arguments are copied.
	growing := "local function f(...) local " + strings.Repeat("a, ", 90) + "b return f(" + strings.Repeat("1, ", 100) + "...) end "
	wantError(t, b.eval(growing+`f(unpack({}, 1, 1e5))`), "ERR registry overflow")
	wantError(t, b.eval(growing+`return {err = 'caught ' .. select(2, pcall(f, unpack({}, 1, 1e5)))}`), "caught registry overflow")
}

func TestAPanicEndsOnlyTheScript(t *testing.T) {
	b := newTestRunner()
	b.call = func([]string, bool) string { panic("broken") }
	if wantError(t, b.eval(`pcall(redis.call, 'ping') return 1`), "interpreter failed: broken"); !b.ended || b.eval(`return 1`) != ":1\r\n" {
		t.Error("it was not ended, or the next did not run")
	}
}

func TestALoopIsNoLongerThanAJumpReaches(t *testing.T) {
	b := newTestRunner()
	for _, loop := range []string{"for i = 1, 2 do %s end", "repeat %s until n == 2"} {
		script := func(statements int) string {
			return "local n = 0 " + fmt.Sprintf(loop, strings.Repeat("n=n*1 ", statements)+"n=n+1") + " return n"
		}
		if got := b.eval(script(maxInstructions/5 - 10)); got != ":2\r\n" {
			t.Errorf("%s: got %q", loop, got)
		}
		wantError(t, b.eval(script(maxInstructions/5+10)), "function too long")
	}
}

func TestCompilingStaysWithinItsEstimates(t *testing.T) {
	needHeapFigures(t)
	const size = 64 << 10
	for _, piece := range []string{"a,b=b,a ", "a=b ", "a=-b*a..b ", "a() ", "a={} ", "for a in b do break end ", "a.b=1 ", "a='" + strings.Repeat("x", 999) + "' ",
		"a=function()end" + strings.Repeat(" ", size/maxFunctions)} {
		source := []byte("local a,b " + strings.Repeat(piece, size/len(piece)))
		var before, after runtime.MemStats
		idle := testenv.LiveHeap()
		runtime.ReadMemStats(&before)
		s, err := Compile(source)
		runtime.ReadMemStats(&after)
		if err != nil {
			t.Fatal(err)
		}
		allocated, held := int64(after.TotalAlloc-before.TotalAlloc), testenv.LiveHeap()-idle
		if allocated > 2*compileCost(string(source)) || held > s.size+size { // half of what it allocates is soon garbage
			t.Errorf("%.20q allocates %d bytes of %d, and holds %d of %d", piece, allocated, compileCost(string(source)), held, s.size)
		}
		runtime.KeepAlive(s)
	}
}

func TestAScriptLeavesNothingForTheNext(t *testing.T) {
	b := newTestRunner()
	b.eval(`redis.setresp(3) math.randomseed(1) KEYS.x = 1 setmetatable(ARGV, {}) pcall(error) local kept = 1 pcall(function() return kept end) error('x')`)
	const probe = `return {false, KEYS.x or 0, getmetatable(ARGV) or 0, _G.KEYS == KEYS, ...}`
	if got, want := b.eval(probe), newTestRunner().eval(probe); got != want || got.Err() != nil {
		t.Errorf("got %q, want %q", got, want)
	}
	for _, name := range []string{"io", "os", "debug", "package", "require", "module", "dofile", "loadfile", "print", "getfenv", "setfenv", "newproxy", "coroutine", "channel"} {
		wantError(t, b.eval("return "+name), "nonexistent global variable '"+name+"'")
	}
	// Whatever a script can reach from the globals refuses every way of writing to it.
	const reach = `local seen, tables = {}, 0
		local function visit(t)
			if type(t) ~= 'table' or seen[t] or t == KEYS or t == ARGV then return end
			seen[t], tables = true, tables + 1
			for _, write in ipairs{function() t.x = 1 end, function() rawset(t, 1, 1) end, function() table.insert(t, 1) end, function() setmetatable(t, {}) end} do
				assert(not pcall(write))
			end
			for _, v in pairs(t) do visit(v) visit(getmetatable(v)) end
		end
		visit(_G) visit(getmetatable(nil)) visit(getmetatable(true))
		return tables`
	if got := b.eval(reach); got != ":8\r\n" {
		t.Errorf("got %q", got)
	}
}

func TestLogLinesAreJoinedAndClipped(t *testing.T) {
	b := newTestRunner()
	b.eval(`redis.log(redis.LOG_WARNING, 'a', 1e15, {}, 'b') redis.log(redis.LOG_NOTICE, ('x'):rep(1e6), 'y')`)
	if want := []string{"WARN a 1e+15 b", "INFO " + strings.Repeat("x", maxMessage)}; !slices.Equal(b.logged, want) {
		t.Errorf("got %.100q", b.logged)
	}
}

func TestACharacterThatAnEditorPutsInIsNamed(t *testing.T) {
	for _, source := range []string{"\ufeffreturn 1", "return\u00a01", "return \u2018a\u2019", "\xff\xfer\x00"} {
		wantError(t, newTestRunner().eval(source), "a byte-order mark, a no-break space or a curly quote")
	}
}
