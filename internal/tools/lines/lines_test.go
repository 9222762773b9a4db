package lines

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"
)

// A result joins the batches of a scan.
type result struct {
	Batch
	summary Summary
	err     error
}

func (r *result) add(b *Batch) error {
	r.Items, r.Lines, r.Texts, r.Header = append(r.Items, b.Items...), append(r.Lines, b.Lines...), append(r.Texts, b.Texts...), b.Header
	return nil
}

func scan(input io.Reader, options Options) (r result) {
	options.KeepText = true
	r.summary, r.err = Scan(input, options, r.add)
	return r
}

func wantItems(t *testing.T, options Options, cases map[string][]string) {
	t.Helper()
	for text, want := range cases {
		if got := scan(strings.NewReader(text), options); got.err != nil || !slices.Equal(got.Items, want) || got.summary.Items != int64(len(want)) {
			t.Errorf("%.80q gave %.40q, %v; want %.40q", text, got.Items, got.err, want)
		}
	}
}

// wantRefusals wants no item, and an error with each of the parts of a text that "…" separates.
func wantRefusals(t *testing.T, options Options, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got := scan(strings.NewReader(text), options)
		for part := range strings.SplitSeq(want, "…") {
			if got.err == nil || !strings.Contains(got.err.Error(), part) || got.Items != nil {
				t.Errorf("%.80q gave %.40q, %v; want %q", text, got.Items, got.err, part)
			}
		}
	}
}

func TestLinesAreNeitherSplitNorJoinedWrongly(t *testing.T) {
	long := strings.Repeat("x", 3*lookAheadSize+1)
	for _, options := range []Options{{}, {Exact: true}, {Name: "a.csv"}} {
		wantItems(t, options, map[string][]string{
			"":                               nil,
			"\uFEFF":                         nil,
			"a":                              {"a"},
			"a\r":                            {"a"},
			"a\r\r\nb\n\rc":                  {"a", "b", "c"},
			"a\rb\rc":                        {"a", "b", "c"},
			"\uFEFFa\n\uFEFFb\n":             {"a", "b"},
			"#a\n\uFFFD\n":                   {"#a", "\uFFFD"},
			"a\u2028b\u0085c\vd\fe\n":        {"a\u2028b\u0085c\vd\fe"},
			long + "\r\n" + long + "\na":     {long, long, "a"},
			long[:lookAheadSize-1] + "\r\nb": {long[:lookAheadSize-1], "b"},
		})
	}
}

func TestALineHasEveryReadingThatLooksLikeIt(t *testing.T) {
	wantItems(t, Options{}, map[string][]string{
		"ada \n \t\n\u3000\n":           {"ada ", "ada"},
		"\tada\u3000":                   {"\tada\u3000", "ada"},
		"ada\t\nbob\t":                  {"ada\t", "ada", "bob\t", "bob"},
		"\u00A0ada\u200B":               {"\u00A0ada\u200B", "ada"},
		"Jose\u0301 ":                   {"Jose\u0301 ", "Jose\u0301", "Jos\u00E9"},
		"a\u00A0b\n\u1112\u1161\u11AB":  {"a\u00A0b", "a b", "\u1112\u1161\u11AB", "한"},
		"a\nb\n\"c, \"\"d\"\"\"\n\"e\n": {"a", "b", `"c, ""d"""`, `c, "d"`, `"e`},
	})
	wantItems(t, Options{Trim: true}, map[string][]string{" a b\u3000\r\n \n": {"a b"}})
	wantItems(t, Options{Trim: true, Separator: "none"}, map[string][]string{"[1,2] \n\"a\"\n": {"[1,2]", `"a"`}})
	wantItems(t, Options{Exact: true}, map[string][]string{
		" a \n\t\n\n\"c\",d\r\n":          {" a ", "\t", `"c",d`},
		"a\x00b\n\xff\xfe\nc\rd\ne\u0301": {"a\x00b", "\xff\xfe", "c\rd", "e\u0301"},
		"\uFEFF\xe9\n":                    {"\xe9"},
	})
}

func TestOnlyStableLinesSkipNormalization(t *testing.T) {
	known := new(runeClasses)
	rapid.Check(t, func(t *rapid.T) {
		line := rapid.StringMatching(`[ae é\x{a0}\x{300}-\x{330}\x{1100}-\x{11c2}가-갃かがー\x{3099}\x{212b}\x{f900}\x{9c7}\x{9be}]{1,4}`).Draw(t, "line")
		if classes, _ := known.inspect(line); classes&unstable == 0 && (!norm.NFC.IsNormalString(line) || normalize(line) != line) {
			t.Fatalf("%+q counts as stable", line)
		}
	})
	if classes, sound := known.inspect("José, Дима, 用户，テスト, 한글"); classes&unstable != 0 || !sound {
		t.Error("ordinary text takes the slow way")
	}
}

func TestAListMayHaveSomeSeparators(t *testing.T) {
	got := scan(strings.NewReader("a\nb\nhttp://c/?d=1,2\nuser:1\nauth0|2\n[INFO] x\n"), Options{})
	if len(got.Items) != 6 || got.Items[2] != "http://c/?d=1,2" || !strings.HasPrefix(got.summary.Strays, "line 3 has a comma") {
		t.Errorf("got %+v", got)
	}
	wantItems(t, Options{}, map[string][]string{
		"[::1]:80\n": {"[::1]:80"}, "{3F2504E0-4F89}\n": {"{3F2504E0-4F89}"}, "[1] a\n": {"[1] a"}, "REDIS0011\n": {"REDIS0011"}, "<a@b.c>": {"<a@b.c>"},
	})
}

func TestWhatIsNoListIsRefusedWithItsCause(t *testing.T) {
	hash := strings.Repeat("5b", 20)
	wantRefusals(t, Options{}, map[string]string{
		"ada,x\n":                                     `line 1 ("ada,x") has a comma…--column…--exact`,
		"Users\n\nada;\nbob;\n":                       "line 3…semicolon…--column",
		"ada\t1\n":                                    "a tab…--column",
		"\"ada\"\r\n\"bob\"\r\n":                      "quoted CSV…--column 1",
		" id | name\n----+-----\n 1 | ada\n":          "--separator '|'",
		"\xff\xfea\x00\n\x00b\x00\n":                  "line 2…not valid UTF-16",
		"\xfe\xff\x00a\xd8\x00\x00\n":                 "line 1…not valid UTF-16",
		"1|ada|x\n":                                   "--separator '|'",
		hash + ":12\r\n":                              "--separator : --column 1",
		hash + "  a.txt\n":                            "--separator ' ' --column 1",
		`["ada"]`:                                     "JSON…--exact",
		"\uFEFF [\n  \"ada\"\n]\n":                    "JSON",
		"{\"a\":1}\n{\"a\":2}\n":                      "JSON",
		"[" + strings.Repeat("1,", 1<<20):             "JSON",
		"<!DOCTYPE html>\n<title>404\n":               "HTML",
		"ada\x00bob\x00":                              "NUL…--null",
		"a\x00\n\x00b\x00":                            "--encoding utf-16le",
		"\x00a\x00\n":                                 "utf-16be",
		"\xff\xfe\x00\x00a\x00\x00\x00\n\x00\x00\x00": "convert it to UTF-8",
		"ada\n\xd5\xc5\xc8\xfd\n":                     "line 2…not UTF-8…--encoding…--exact",
		"ada\n\x1b[1mbob\n":                           `line 2 ("\x1b[1mbob")…control character`,
		"a\rb\nc\n":                                   "carriage return",
		"REDIS0011\xfa\x09redis-ver":                  "bloomd copy",
		"\xfd7zXZ\x00\x00":                            "xz",
		strings.Repeat("a\n", 9000) + "\xe9":          "line 9001",
	})
}

func TestNulBytesAreRefusedBeforeALineEnds(t *testing.T) {
	endless := io.MultiReader(strings.NewReader(strings.Repeat("ada\x00", lookAheadSize)), iotest.ErrReader(io.ErrNoProgress))
	if got := scan(endless, Options{}); got.err == nil || !strings.Contains(got.err.Error(), "--null") {
		t.Errorf("got %v", got.err)
	}
}

func TestNulEndsLinesIfAsked(t *testing.T) {
	wantItems(t, Options{Null: true}, map[string][]string{
		"a,b\x00c\nd\x00\x00[1]\x00\n": {"a,b", "c\nd", "[1]"}, "a\r\x00b": {"a\r", "a", "b"},
	})
	wantRefusals(t, Options{Null: true}, map[string]string{
		"a\nb\n": "leave out --null", "a\x00\n\x00b\x00": "--encoding", "\xe9\x00": "not UTF-8",
	})
}

func TestANamedEncodingIsConverted(t *testing.T) {
	for name, cases := range map[string]map[string][]string{
		"GBK":      {"\xd5\xc5\xc8\xfd\r\nada": {"张三", "ada"}, "\uFEFF张三": {"张三"}},
		"latin1":   {"\xfcber\n\x80": {"über", "€"}},
		"cp850":    {"\x81ber": {"über"}},
		"utf-16be": {"\x00a\x00\n\x00b": {"a", "b"}},
		"utf8":     {"über": {"über"}},
	} {
		wantItems(t, Options{Encoding: name}, cases)
	}
	wantRefusals(t, Options{Encoding: "gbk"}, map[string]string{"ada\ncaf\xe9\n": "line 2…not valid gbk"})
	wantRefusals(t, Options{Encoding: "utf-8"}, map[string]string{"caf\xe9\n": "line 1"})
}

func TestOptionsThatMeanNothingAreRefused(t *testing.T) {
	for _, options := range []Options{
		{Column: "0"}, {Trim: true, Exact: true}, {Null: true, Column: "1"}, {Column: "1", Separator: "none"}, {Exact: true, Separator: ","},
		{NoQuotes: true}, {Separator: "::"}, {Separator: `"`}, {Separator: "\xff"}, {Encoding: "klingon"}, {Encoding: "utf-32"},
	} {
		if options.Validate() == nil {
			t.Errorf("%+v passed", options)
		}
	}
}

func TestEveryWayToSaveAListGivesItsItems(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOf(rapid.StringMatching(`[a-z#é世😀\x{0A0D}]{1,9}`)).Draw(t, "items")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\r", "\n\n", "\r\n\r\n"}).Draw(t, "line end")
		text := strings.Join(items, end) + strings.Repeat(end, rapid.IntRange(0, 2).Draw(t, "last ends"))
		encodings := []func(string) (string, error){
			unicode.UTF8.NewEncoder().String, unicode.UTF8BOM.NewEncoder().String,
			unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
			unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String,
		}
		text, err := encodings[rapid.IntRange(0, len(encodings)-1).Draw(t, "encoding")](text)
		if err != nil {
			t.Fatal(err)
		}
		if got := scan(iotest.OneByteReader(strings.NewReader(text)), Options{}); got.err != nil || !slices.Equal(got.Items, items) {
			t.Fatalf("%q gave %q, %v", text, got.Items, got.err)
		}
	})
}

func TestAFaultPastTheLookAheadFollowsTheLinesBeforeIt(t *testing.T) {
	line := strings.Repeat("x", 99) + "\n"
	const whole = 2 * lookAheadSize / 100
	for want, rest := range map[string]io.Reader{
		"broken":                     io.MultiReader(strings.NewReader("hal"), iotest.ErrReader(errors.New("broken"))),
		fmt.Sprint("line ", whole+1): strings.NewReader("\xe9\n" + line),
	} {
		got := scan(io.MultiReader(strings.NewReader(strings.Repeat(line, whole)), rest), Options{})
		if got.err == nil || !strings.Contains(got.err.Error(), want) || len(got.Items) != whole {
			t.Errorf("got %d items and %v, want %d and %q", len(got.Items), got.err, whole, want)
		}
	}
}

func TestLiveInputIsNotHeldBack(t *testing.T) {
	for _, options := range []Options{{}, {Column: "1"}, {Encoding: "gbk"}} {
		synctest.Test(t, func(t *testing.T) {
			input, writer := io.Pipe()
			options.Live = true
			batches := make(chan *Batch, 1)
			go func() { _, _ = Scan(input, options, func(b *Batch) error { batches <- b; return nil }) }()
			defer writer.Close()
			time.Sleep(time.Hour)
			patience := lookAheadTime
			for _, write := range [][2]string{{"a\n", "a"}, {"b\nhal", "b"}, {"f\n", "half"}} {
				began := time.Now()
				fmt.Fprint(writer, write[0])
				if got := (<-batches).Items; !slices.Equal(got, write[1:]) || time.Since(began) > patience {
					t.Fatalf("%+v: got %q after %v", options, got, time.Since(began))
				}
				patience = 0
			}
		})
	}
}

func TestATableWhoseTitleComesFirstIsStillRefused(t *testing.T) {
	for _, options := range []Options{{Live: true}, {Live: true, Column: "1"}} {
		synctest.Test(t, func(t *testing.T) {
			input, writer := io.Pipe()
			go func() {
				defer writer.Close()
				fmt.Fprintln(writer, "Users")
				time.Sleep(time.Second)
				fmt.Fprintln(writer, "ada;1")
			}()
			if got := scan(input, options); got.err == nil || !slices.Equal(got.Items, []string{"Users"}) {
				t.Errorf("%+v: got %q, %v", options, got.Items, got.err)
			}
		})
	}
}

func FuzzRecordsAreSound(f *testing.F) {
	for i, seed := range []string{"\uFEFFa\r\n\rb\n", "\xff\xfea\x00\r\x00\n\x00", "sep=;\nT\n\na;\"b\n\"\"c\" \n", "a,a\n5\" d, \"e\"\n", "a \x00b"} {
		f.Add([]byte(seed), uint8(i))
	}
	modes := []Options{{}, {Exact: true}, {Name: "a.csv"}, {Column: "a"}, {Null: true}, {Column: "2", Trim: true}, {Separator: " "}, {Column: "1", Exact: true}}
	f.Fuzz(func(t *testing.T, text []byte, mode uint8) {
		options, lastLine := modes[int(mode)%len(modes)], int64(0)
		_, _ = Scan(bytes.NewReader(text), options, func(b *Batch) error {
			from := int32(0)
			for i, end := range b.Ends {
				items := slices.Sorted(slices.Values(b.Items[from:end]))
				if len(items) == 0 || items[0] == "" || len(slices.Compact(items)) < int(end-from) || b.Lines[i] <= lastLine ||
					!options.Exact && !utf8.ValidString(strings.Join(items, " ")) {
					t.Fatalf("%q gave %q on line %d", text, b.Items[from:end], b.Lines[i])
				}
				from, lastLine = end, b.Lines[i]
			}
			return nil
		})
	})
}

// scanSlowly scans live input that pauses at each "…".
func scanSlowly(t *testing.T, text string, options Options) (got result) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		input, writer := io.Pipe()
		written := make(chan struct{})
		go func() {
			defer close(written)
			defer writer.Close()
			for part := range strings.SplitSeq(text, "…") {
				fmt.Fprint(writer, part)
				time.Sleep(time.Second)
			}
		}()
		options.Live = true
		got = scan(input, options)
		input.Close()
		<-written
	})
	return got
}

func TestAPauseDoesNotHideWhatTheInputIs(t *testing.T) {
	hash := strings.Repeat("5b", 20)
	for _, c := range []struct {
		options    Options
		text, want string
	}{
		{Options{}, "\n…[\"ada\"]\n", "JSON"},
		{Options{}, "\r\n… \n…<html>\n", "HTML"},
		{Options{}, "Fetching\n…" + hash + ":12\n", "--separator :"},
		{Options{}, "Sums\n…" + hash + "  a\n", "--separator ' '"},
		{Options{}, "Users\n…1|ada|x\n", "--separator '|'"},
		{Options{Column: "name"}, "\n…email\n…ada\n", "no column is named"},
		{Options{Column: "name"}, strings.Repeat("\n", sampleLines) + "…email\nada\n", "--column a number"},
		{Options{Column: "1"}, "Users\n…ada\t\"x\"\n", "--separator"},
		{Options{Column: "1", Exact: true}, "Users\n…ada;1\n", "--separator"},
		{Options{Column: "1"}, "Users, March\n…ada\t1\nbob\t2\n", "--separator"},
	} {
		if got := scanSlowly(t, c.text, c.options); got.err == nil || !strings.Contains(got.err.Error(), c.want) || len(got.Items) > 1 {
			t.Errorf("%.80q gave %q, %v; want %q", c.text, got.Items, got.err, c.want)
		}
	}
}

func TestAHeaderIsAwaited(t *testing.T) {
	for _, text := range []string{"\n…id,name\n1,ada\n…2,bob", "Users\r…\n…id;na…me\r\n…1;ada\r\n2;bob\r\n", "sep=;\n…name\n…ada\n…bob\n"} {
		if got := scanSlowly(t, text, Options{Column: "name"}); got.err != nil || !slices.Equal(got.Items, []string{"ada", "bob"}) {
			t.Errorf("%q gave %q, %v", text, got.Items, got.err)
		}
	}
}

func TestATableThatFollowsAListIsRefused(t *testing.T) {
	hash, list := strings.Repeat("5b", 20), strings.Repeat("ada\n", 5000)
	for row, separator := range map[string]string{"bob,1\n": `","`, "bob\t1\r\n\r\n": `"\t"`, hash + ":1\n": `":"`, hash + "  a\n": `" "`} {
		text := list + strings.Repeat(row, 1100)
		wantRefusals(t, Options{}, map[string]string{text: "lines 5025…separated by " + separator + "…--exact"})
		for _, got := range []result{scan(strings.NewReader(text), Options{Exact: true}), scan(strings.NewReader(list+strings.Repeat(row+"a\nb\n", 1100)), Options{})} {
			if got.err != nil {
				t.Errorf("%q: %v", row, got.err)
			}
		}
	}
}
