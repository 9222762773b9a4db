package script

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

// grammar makes programs that end, and whose outcome Lua defines. The variables a, b and c hold
// anything, m and n numbers. The first form of each rule does not recurse.
var grammar = map[string][]string{
	"any":   {"a", "b", "c"},
	"num":   {"m", "n"},
	"leaf":  {"<any>", "<any>", "<num>", "nil", "false", "true", "1", "'s'", "t[<index>]", "t.x", "(...)"},
	"index": {"1", "2", "3", "7"},
	"number": {"<num>", "2", "3", "<number> + 1", "<number> - <number>", "(<number>) % 5", "-(<number>)", "<number> * 2", "#'abc'",
		"((<value>) and 4 or 5)", "select('#', <values>)", "(id(<number>))"},
	"value": {"<leaf>", "<leaf>", "<number>", "<value> and <value>", "<value> or <value>", "(<value> or <value>)", "(<value> and <value>)",
		"not <leaf>", "not (<value>)", "(<value>) == (<value>)", "<leaf> ~= <leaf>", "(<number> < <number>)", "(<number> >= <number>)",
		"(id(<values>))", "(tostring(<leaf>) .. 'x')", "({<values>})[<index>]", "({<value>, x = <value>, <values>}).x",
		"(function(...) return <value> end)(<values>)", "('s'):rep(2)"},
	"values": {"<leaf>", "<value>", "<value>, <values>", "id(<values>)", "...", "id()"},
	"target": {"<any>", "<any>", "t[<index>]", "t.x"},
	"statement": {"note(<values>)", "<target> = <values>", "<target> = <value>", "a, b = <values>", "c, t[<index>], a = <values>", "<num> = (<number>) % 9",
		"m, n = n, m", "local <any> = <values>", "local a, c = <values>", "local b", "do <block> end",
		"if <value> then <block> end", "if <value> then <block> elseif <value> then <block> else <block> end",
		"for m = 1, 2 do <loop> end", "for n, a in ipairs({5, 6}) do <loop> end", "for c in next, {5} do <loop> end",
		"while more() and (<value>) do <loop> end", "while true do if not more() then break end <loop> end", "repeat <block> until not more() or <value>",
		"keep(function() return <any>, <num> end)", "keep(function(...) <any> = <value> end)",
		"note((pcall(function(...) <block> error('x') end, <values>)))", "note(xpcall(function(...) <block> error({}) end, type))",
		"do local function f(<any>, ...) <block> return <values> end note(f(<values>)) end"},
	"block": {"<statement>;", "<statement>; <block>", "<statement>; <statement>; <block>"},
	"loop":  {"<block>", "<block> if <value> then <block> break end <block>", "<block> break", "do <block> break end"},
}

const program = `local log, kept, fuel = {}, {}, 20
local function id(...) return ... end
local function note(...) log[#log + 1] = select('#', ...) for i = 1, select('#', ...) do log[#log + 1] = tostring((select(i, ...))) end end
local function keep(f) kept[#kept + 1] = f end
local function more() fuel = fuel - 1 return fuel > 0 end
local function main(m, a, ...)
	local b, c, n, t = false, 'c', 2, {}
	<block> <block>
	for _, f in ipairs(kept) do note(f(8)) end
	note(a, b, c, m, n, t[1], t[2], t[3], t[7], t.x)
end
main(1, nil, 'v', 9)
return (table.concat(log, ' '):gsub('%-0', '0'))` // Lua's own compiler takes a constant -0 for an earlier 0

var rule = regexp.MustCompile(`<[a-z]+>`)

func generate(random *rand.Rand, form string, depth int) string {
	return rule.ReplaceAllStringFunc(form, func(name string) string {
		forms := grammar[strings.Trim(name, "<>")]
		if depth <= 0 && name != "<leaf>" && rule.MatchString(forms[0]) {
			forms = forms[:1]
		}
		return generate(random, pick(random, forms...), depth-1)
	})
}

func TestRandomProgramsRunAsInRedis(t *testing.T) {
	d := newSideBySide(t)
	random, scale := seeded(t)
	for range 100 * scale {
		source := generate(random, program, 3+random.IntN(6))
		if got, want := d.both(source); got != want || got.Err() != nil {
			t.Fatalf("%s\n  got %q\nRedis %q", source, got, want)
		}
	}
}
