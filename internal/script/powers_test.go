package script

import (
	"strconv"
	"testing"
)

func TestPowersAndLogarithmsRoundAsInRedis(t *testing.T) {
	d := newSideBySide(t)
	d.agree(`local r = {} for i = 1, 300 do r[i] = string.format('%.17g %.17g %.17g', (i^3)^(1/3), (i^2)^1.5, (i^4)^0.25) end return r`)
	d.agree(`local r, edges = {}, {0, tonumber('-0'), 1, -1, 2, -2, 0.5, -3, 1001, 1e308, -1e308, 5e-324, 1/0, -1/0, 0/0}
		local function show(x) r[#r + 1] = x == x and tostring(x) or 'nan' end
		for _, x in ipairs(edges) do
			show(math.exp(x)) show(math.log(x)) show(math.log10(x))
			for _, y in ipairs(edges) do show(x^y) end
		end
		return r`)

	// C's own result is the other neighbour now and then, when the true value lies almost halfway.
	random, _ := seeded(t)
	numbers := make([]string, 2000)
	for i := range numbers {
		numbers[i] = strconv.FormatFloat(random.Float64()*100, 'g', -1, 64)
	}
	for _, formula := range []string{"math.exp(x)", "math.exp(-x)", "math.log(x)", "math.log(1 + x / 1e9)", "1.7^x", "x^-2.3", "(-x)^77", "x^-3", "x^3"} {
		got, want := d.both(`local r = {} for i, x in ipairs(ARGV) do r[i] = string.format('%.17g', `+formula+`) end return r`, numbers...)
		ours, differences := got.Elements(), 0
		for i, theirs := range want.Elements() {
			if ours[i] != theirs {
				differences++
			}
		}
		if t.Logf("%s differs for %d of %d numbers", formula, differences, len(ours)); len(ours) != len(numbers) || differences > len(numbers)/200 {
			t.Fail()
		}
	}
}
