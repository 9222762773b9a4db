package script

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func corpus(t testing.TB) (scripts []string) {
	text, err := os.ReadFile("testdata/same.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimRight(line, "\r\n"); line != "" && !strings.HasPrefix(line, "--") {
			scripts = append(scripts, strings.ReplaceAll(line, "⏎", "\n"))
		}
	}
	return scripts
}

func TestScriptsReplyAsInRedis(t *testing.T) {
	d := newSideBySide(t)
	for _, d.resp3 = range []bool{false, true} {
		for _, source := range corpus(t) {
			d.agree(source, "3", "010", "héllo")
		}
	}
}

// seeded returns the generator of a random test, and a factor for its rounds.
func seeded(t *testing.T) (random *rand.Rand, scale int) {
	seed := testenv.Seeds(t, 0)[0]
	if scale = 10; testenv.IsLong() {
		scale = 200
	} else if testing.Short() {
		scale = 1
	}
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 1)), scale
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

func jumble(random *rand.Rand, most int, pieces ...string) (text string) {
	for range random.IntN(most + 1) {
		text += pick(random, pieces...)
	}
	return text
}

func randomNumber(random *rand.Rand) string {
	x := math.Float64frombits(random.Uint64())
	switch random.IntN(5) {
	case 0:
		x = float64(random.Int64() >> random.IntN(64))
	case 1:
		x = float64(random.IntN(2000)-1000) * math.Pow10(random.IntN(50)-25)
	case 2:
		x = random.NormFloat64() * math.Pow10(random.IntN(30)-8)
	case 3:
		x = math.Ldexp(1, random.IntN(2098)-1074)
	}
	return strconv.FormatFloat(x, 'g', -1, 64)
}

func TestNumbersBecomeTheItemsThatTheyDoInRedis(t *testing.T) {
	d := newSideBySide(t)
	random, scale := seeded(t)
	d.call = func(args []string, _ bool) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(args[1]), args[1]) }
	for range 10 * scale {
		numbers := make([]string, 500)
		for i := range numbers {
			numbers[i] = randomNumber(random)
		}
		got, want := d.both(`local r = {} for i, text in ipairs(ARGV) do r[i] = redis.call('echo', text + 0) .. ' ' .. text + 0 end return r`, numbers...)
		if len(got.Elements()) != len(numbers) {
			t.Fatalf("got %.300q", got)
		}
		ours := got.Elements()
		for i, theirs := range want.Elements() {
			if ours[i] != theirs {
				t.Fatalf("%s became %q, and in Redis %q", numbers[i], ours[i].Text(), theirs.Text())
			}
		}
	}
}

func TestLibrariesAgreeWithRedisOnRandomInput(t *testing.T) {
	d := newSideBySide(t)
	random, scale := seeded(t)
	const try = `local function try(...) local r = {pcall(...)} return r[1] and r end `
	for i := 0; i < 200*scale && !t.Failed(); i++ {
		d.agree(`return {tostring(tonumber(ARGV[1])), tostring(tonumber(ARGV[1], 16))}`,
			jumble(random, 5, "0", "1", "9", "0x", "e", "E", "p", "f", ".", "-", "+", " ", "\n", "_", "inf", "nan", "inity", "\x00", "99999999999"))

		format := "%" + jumble(random, 3, "-", "+", " ", "#", "0") + pick(random, "", "1", "12", "30") + pick(random, "", "", ".", ".0", ".3", ".17") +
			pick(random, strings.Split("diouxXeEfgGcsq", "")...)
		d.agree(try+`return try(string.format, ARGV[1], ARGV[2])`, format, pick(random, randomNumber(random), randomNumber(random), "0", "-7", "inf", "-nan", "é\x00x"))

		pattern := pick(random, "", "", "^") + jumble(random, 4, "a", "b", "a*", "b+", ".-", ".", "%d?", "%W", "%p+", "%s*", "%U", "[a-c]", "[^%s]+", "[]-]", "[a-]*", "[%]x]",
			"()", "(a*)", "(.)%1", "(%w(.))", "%b()", "%f[%w]", "%z", "%.", "$", "^", "-") + pick(random, "", "", "$")
		d.agree(try+`local s, p, all = ARGV[1], ARGV[2], {}
			for a, b in s:gmatch(p) do all[#all + 1] = {a, b} end
			return {all, try(s.find, s, p, ARGV[3]), try(s.match, s, p, ARGV[3]), try(s.gsub, s, p, ARGV[4]), try(s.gsub, s, p, {a = 1}, 2)}`,
			jumble(random, 10, "a", "a", "b", "B", "1", " ", "(", ")", "]", "-", ".", "\x00", "é", "$", "^"), pattern,
			strconv.Itoa(random.IntN(9)-3), jumble(random, 3, "x", "%0", "%1", "%2", "%%", "%"))

		d.agree(try+`return try(function() return cjson.encode(cjson.decode(ARGV[1])) end)`,
			jumble(random, 6, "[", "[", "]", "]", `{"k":`, "}", ",", " ", `"`, `"a"`, `\u00e9`, `\n`, `\`, "\xff", "1", "-", ".5", "e3", "true", "null", "[1,2]"))
	}
}
