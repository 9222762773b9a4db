package lines

import (
	"encoding/csv"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestATableOfOneFilledColumnIsAList(t *testing.T) {
	clean := []string{"ada", "bob"}
	for _, name := range []string{"a.csv", "A.TSV", "a.csv.gz"} {
		wantItems(t, Options{Name: name}, map[string][]string{
			"\"ada\"\r\n\"bob\"\r\n":                      clean,
			"ada,\nbob,\n,\n":                             clean,
			"ada;;\nbob;;\n":                              clean,
			"\"ada\"\t\n\"bob\"\t\n":                      clean,
			",ada\n,bob\n":                                clean,
			"sep=;\nada;\nbob\n":                          clean,
			"\"ada\" \n\"bob\" \n":                        clean,
			"Users\nMarch\n\nada;\nbob;":                  {"Users", "March", "ada", "bob"},
			"ada;\nbob\ncy\n":                             {"ada;", "ada", "bob", "cy"},
			"\"Hopper, Grace\"\n5\" disk\n\"a\r\n\r\nb\"": {"Hopper, Grace", `5" disk`, "a\n\nb"},
		})
	}
	wantItems(t, Options{Name: "a.csv"}, map[string][]string{
		"name,notes\nada,\n":       {"name", "notes", "name,notes", "ada"},
		"By,me\nOn,On\n\nada\nbob": {"By", "me", "By,me", "On", "On,On", "ada", "bob"},
	})
	wantItems(t, Options{Name: "a.tsv"}, map[string][]string{"ada\nbob\nHopper, Grace\n": {"ada", "bob", "Hopper, Grace"}})
	wantRefusals(t, Options{Name: "a.csv"}, map[string]string{
		"ada,x\n":                 "line 1…several columns…--column…--exact",
		"id;name\n1;ada\n":        "several columns, separated by ';'",
		"ada\nbob\ncy\ndi,x\n":    "line 4…several columns",
		"ada,x\nbob,y\n\ntotal\n": "several columns",
		"ada|1\nbob|2\n":          "--separator '|'",
		"[\"ada\"]":               "JSON",
		"ada\n\"bob\ncy\n":        "line 2…not closed",
	})
}

func TestAColumnIsFoundByItsName(t *testing.T) {
	clean := []string{"ada", "bob"}
	wantItems(t, Options{Column: "name", Trim: true}, map[string][]string{
		"":                             nil,
		"id,name\n":                    nil,
		"name\nada\nbob":               clean,
		"id,name\n1,ada\n2,bob,,\n,\n": clean,
		"\uFEFF\"Name \";x\r\nada;1,5\r\nbob;2,5": clean,
		"x, y\tname\n1, 2\tada\n3, 4\tbob\n":      clean,
		"NAME,name\n1,ada\n2,bob\n":               clean,
		"Name,,\nid,name,x\n1,ada,y\n2,bob\n":     clean,
		"Sorted by,name\n\nname,a,b\nada\nbob\n":  clean,
		"\"A\" list\nid,name\n1,ada\n2,bob":       clean,
		"x, name\n1, \"ada\"\n \"2, 3\", bob\n":   clean,
		"x,name\n5\" disk,ada\n\"a\nb\",bob\n":    clean,
		",name,x\n0,ada,y\n1,bob,name\n":          clean,
	})
	wantRefusals(t, Options{Column: "name"}, map[string]string{
		"id,email\n1,a\n":                       `no column is named "name", and line 1 is "id,email"`,
		strings.Repeat(",", maxRow+1):           "line 1…over 16 MiB",
		"name,name\n":                           "columns 1 and 2",
		"x,name\nHopper, Grace,ada\n":           "line 2…3 columns where the header has 2",
		"x,name\n1,\n":                          "no row has anything",
		"x\tname\n\"Weird\" Al\tada\n":          "line 2…--no-quotes",
		"x,name\n\"open,ada\n2,bob\n\"x\",cy\n": "line 2…not closed",
		"x,name\n5\" disk,\"a\nb\"\n":           "line 2…not closed",
		"name\n\"" + strings.Repeat(strings.Repeat("a", 999)+"\n", maxRow/900): "line 2…over 16 MiB",
	})
}

func TestRowsAboveAMovedHeaderAreRead(t *testing.T) {
	all := []string{"ada", "bob", "zed"}
	wantItems(t, Options{Column: "name"}, map[string][]string{
		"ada,\nbob,2\nname,n\nzed,3\n":          all,
		"ada\nbob\nname\nzed\n":                 all,
		"\n1;ada\n2;bob\n3;zed\nid;name\n":      all,
		"By,me\n\nname,n\nada,1\nbob,2\nzed,3":  all,
		"Users,\nname,n\nada,1\nbob,2\nzed,3\n": all,
	})
}

func TestJoinedTablesMustHaveTheColumnInOnePlace(t *testing.T) {
	wantItems(t, Options{Column: "name"}, map[string][]string{
		"id,name\n1,ada\nid,name\n2,bob\n": {"ada", "name", "bob"},
		"sort,name\nname,ada\n":            {"ada"},
	})
	wantRefusals(t, Options{Column: "name"}, map[string]string{
		"name,id\nada,1\nid,Name\n2,bob\n":       "line 3…another table",
		"id,x,name\n1,y,ada\nname,id\nbob,2\n":   "line 3…another table",
		"name,id\nada,1\nbob,2\nname;id\ncy;3\n": "line 4…another table",
	})
}

func TestAJoinedTableWithAnotherSeparatorIsRefused(t *testing.T) {
	first := strings.Repeat("ada,1;2;3\n", 10) + strings.Repeat("ada,1\n", 5000)
	wantRefusals(t, Options{Column: "1"}, map[string]string{first + strings.Repeat("bob;2\n", 1100): `lines 5025…separated by ";"`})
	if got := scan(strings.NewReader(first+strings.Repeat("\"bob;2\"\n", 1100)), Options{Column: "1"}); got.err != nil {
		t.Error(got.err)
	}
}

func TestAFormulaThatKeepsZerosIsReadBothWays(t *testing.T) {
	text := "=\"007\",x\n\"=\"\"08\"\"\",y\n=1,z\n"
	wantItems(t, Options{Column: "1"}, map[string][]string{text: {`="007"`, "007", `="08"`, "08", "=1"}})
	wantItems(t, Options{Column: "1", Exact: true}, map[string][]string{text: {`="007"`, `="08"`, "=1"}})
}

func TestAColumnIsFoundByItsNumber(t *testing.T) {
	hash := strings.Repeat("5b", 20)
	wantItems(t, Options{Column: "1", Separator: ":"}, map[string][]string{hash + ":12\r\nada:b:c\r\n": {hash, "ada"}})
	wantItems(t, Options{Column: "1", Separator: " "}, map[string][]string{hash + "  \"a\n\\" + hash + "  b\\nc\n" + hash + " *d e\n": {hash, hash, hash}})
	wantItems(t, Options{Column: "2", Separator: "\x01"}, map[string][]string{"1\x01ada\n": {"ada"}})
	wantItems(t, Options{Column: "2", Separator: "，"}, map[string][]string{"1，ada\n\"2，\"，bob": {"ada", "bob"}})
	wantItems(t, Options{Column: "1", Separator: "tab", NoQuotes: true}, map[string][]string{"\"Weird\" Al\t1\n": {`"Weird" Al`}})
	wantItems(t, Options{Column: "2", Exact: true}, map[string][]string{"1, ada\n2,\"b\xe9\"\n": {" ada", "b\xe9"}})
	wantItems(t, Options{Column: "2"}, map[string][]string{"1, ada\n": {" ada", "ada"}, "a;b\n1,5;ada\n": {"b", "ada"}})
	wantRefusals(t, Options{Column: "2"}, map[string]string{
		"ada\n": "no column 2", "ada;1,5\nbob;2,5\n": "both ';' and ','…--separator", hash + ":12\n": "--separator :", "{\"a\":1,\"b\":2}\n": "JSON",
	})
}

func TestRowsKeepTheirTextAndLine(t *testing.T) {
	got := scan(strings.NewReader("Title\n\"x\",name\r\n\"a\r\nb\",ada\r\n\r\n2,\n3,bob"), Options{Column: "name"})
	if got.Header != `"x",name` || !slices.Equal(got.Texts, []string{"\"a\nb\",ada", "3,bob"}) || !slices.Equal(got.Lines, []int64{3, 7}) ||
		!strings.HasPrefix(got.summary.Skipped, "skipped line 6") {
		t.Errorf("got %+v", got)
	}
}

func TestWhatTheLibraryWritesIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text strings.Builder
		writer := csv.NewWriter(&text)
		writer.Comma, writer.UseCRLF = rapid.SampledFrom([]rune(",;\t")).Draw(t, "separator"), rapid.Bool().Draw(t, "CRLF")
		header := []string{"W", "X", "Y", "Z"}[:rapid.IntRange(2, 4).Draw(t, "width")]
		cell := rapid.Map(rapid.StringMatching(`[a-c,;\t\n" é]{0,6}`), func(s string) string { return strings.ReplaceAll(s, "cc", strings.Repeat("c", 4095)) })
		rows := rapid.SliceOf(rapid.SliceOfN(cell, len(header), len(header))).Draw(t, "rows")
		if err := writer.WriteAll(append([][]string{header}, rows...)); err != nil {
			t.Fatal(err)
		}
		column := rapid.IntRange(0, len(header)-1).Draw(t, "column")
		want := []string{header[column]}
		for _, row := range rows {
			if row[column] != "" {
				want = append(want, row[column])
			}
		}
		if got := scan(strings.NewReader(text.String()), Options{Column: strconv.Itoa(column + 1), Separator: string(writer.Comma), Exact: true}); !slices.Equal(got.Items, want) {
			t.Fatalf("by number: got %q, %v", got.Items, got.err)
		}
		if got := scan(strings.NewReader(text.String()), Options{Column: header[column], Exact: true}); !slices.Equal(got.Items, want[1:]) {
			t.Fatalf("by name: got %q, %v", got.Items, got.err)
		}
	})
}

func TestSingleQuotesAndAStraySeparatorAreReadBothWays(t *testing.T) {
	for _, name := range []string{"a.csv", "a.txt"} {
		wantItems(t, Options{Name: name}, map[string][]string{
			"'ada'\n'O''Neil'\n": {"'ada'", "ada", "'O''Neil'", "O'Neil"},
			"ada;\nbob\ncy\n":    {"ada;", "ada", "bob", "cy"},
		})
	}
}

func TestAHeaderWithRowsBelowItIsNoTitle(t *testing.T) {
	wantRefusals(t, Options{Column: "name"}, map[string]string{"name\nada\nbob\nname,x\ncy\n": "line 4…2 columns where the header has 1"})
}
