package script

import (
	"fmt"
	"strings"
	"testing"
)

func TestATablesFieldsAreOrderedAsInRedis(t *testing.T) {
	d := newSideBySide(t)
	random, scale := seeded(t)
	for i := 0; i < 150*scale && !t.Failed(); i++ {
		var fields, members, stores []string
		for j := range random.IntN(3 << random.IntN(6)) {
			name := pick(random, "id", "user", "_", strings.Repeat("long", 10)) + jumble(random, 3, "a", "B", "7")
			fields = append(fields, fmt.Sprintf("%s = %d", name, j))
			members = append(members, fmt.Sprintf(`"%sé":%d`, name, j))
			stores = append(stores, fmt.Sprintf("t.%s%s = %s", name, pick(random, "", "s"), pick(random, "1", "2", "nil")))
		}
		d.agree(`return cjson.encode{` + strings.Join(fields, ", ") + `}`)
		d.agree(`return cjson.encode(cjson.decode(ARGV[1]))`, "{"+strings.Join(members, ",")+"}")
		// A collection in between could make Lua forget the slot of a removed key.
		d.agree(`collectgarbage() local t, r = {` + strings.Join(fields[:len(fields)/2], ", ") + `}, {} ` + strings.Join(stores, " ") +
			` for k in pairs(t) do r[#r + 1] = k t[k] = nil end return {r, next(t)}`)
	}
}

func TestATableKeepsEveryKindOfKey(t *testing.T) {
	const shuffle = `math.randomseed(ARGV[1])
		local t, keys, values = {}, {true, false, 0, -1, 0.5, 1e9, type, {}}, {}
		for i = 1, 40 do keys[#keys + 1] = 'k' .. i keys[#keys + 1] = ARGV[1] % 2 == 0 and i or -i - 1 end
		for step = 1, 500 do
			local i = math.random(#keys)
			values[i] = math.random(3) > 1 and step
			t[keys[i]] = values[i] or nil
			local missing = 0
			for i, key in ipairs(keys) do
				assert(t[key] == (values[i] or nil))
				missing = missing + (values[i] or 0)
			end
			for _, value in pairs(t) do missing = missing - value end
			assert(missing == 0)
		end
		return 1`
	b := newTestRunner()
	for seed := range 10 {
		if got := b.eval(shuffle, fmt.Sprint(seed)); got != ":1\r\n" {
			t.Errorf("seed %d: %q", seed, got)
		}
	}
}

func TestSortOrdersEqualItemsAsRedisDoes(t *testing.T) {
	d := newSideBySide(t)
	for _, comparison := range []string{"a.score < b.score", "a.score >= b.score", "true", "math.random(3) == 1"} {
		d.agree(`math.randomseed(1) local r = {}
			for n = 0, 100 do
				local t = {}
				for i = 1, n do t[i] = {id = i, score = math.random(n)} end
				local ok = pcall(table.sort, t, function(a, b) return a.id + b.id > 0 and ` + comparison + ` end)
				for i = 1, n do t[i] = t[i].id end
				r[n + 1] = ok and table.concat(t, ' ')
			end
			return r`)
	}
}
