package acl

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

const sample = "user app on >pässword ~app:* +@bloom\nuser default off\n"

func fileOf(t *testing.T, text string) string { return testenv.WriteFile(t, "users.acl", []byte(text)) }

func rewrite(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o640); err != nil {
		t.Fatal(err)
	}
}

func utf16(order unicode.Endianness, mark unicode.BOMPolicy) string {
	text, _ := unicode.UTF16(order, mark).NewEncoder().String(sample)
	return text
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want := "user app on sanitize-payload #" + hashOf("pässword") + " ~app:* resetchannels -@all +@bloom\nuser default off sanitize-payload resetchannels -@all\n"
	for name, text := range map[string]string{
		"plain": sample, "no last newline": strings.TrimSpace(sample), "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "CR": strings.ReplaceAll(sample, "\n", "\r"),
		"byte-order mark": "\ufeff" + sample, "UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
		"aligned": strings.ReplaceAll(sample, " ", " \t "), "comments": "# caf\xe9\n\n  #user x\n" + sample + "\n\x1a",
		"pasted": strings.ReplaceAll(sample, "\n", "\u00a0\u200b\n\ufeff"), "saved by Valkey": strings.Replace(sample, "+@bloom", "resetchannels alldbs +@bloom", 1),
	} {
		r, err := Open(Options{Catalog: catalog, File: fileOf(t, text)})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := listing(r); got != want {
			t.Errorf("%s: got\n%swant\n%s", name, got, want)
		}
	}
}

func TestABadFileNamesItsLineAndNoPassword(t *testing.T) {
	for text, want := range map[string]string{
		"\nuser a >hunter2 +set":                       ":2: '+set': Unknown command",
		"user a on hunter2":                            ":1: word 4 is no rule",
		`user a on ">my hunter2"`:                      ":1: word 4 is no rule",
		"user a on >my hunter2":                        ":1: word 5 is no rule",
		"user a <hunter2":                              ":1: word 3: The password you are trying to remove",
		"user a #hunter2":                              ":1: word 3: The password hash",
		"user a on # the app":                          ":1: word 4: a comment needs a line of its own",
		"user a >hunter2\u00a0~*":                      ":1: word 3 has the invisible character U+00A0",
		"user a >hunter2\xe4":                          ":1: the line is neither UTF-8",
		utf16(unicode.LittleEndian, unicode.IgnoreBOM): ":1: the line is neither UTF-8",
		"requirepass hunter2":                          `:1: a line must start with "user"`,
		"user":                                         `:1: a line must start with "user"`,
		"user a\r\nuser b\r\nuser a":                   ":3: the user a has a line already",
		"user a (~x +del)":                             ":1: '(~x': Selectors are not supported",
	} {
		_, err := Open(Options{Catalog: catalog, File: fileOf(t, text)})
		if err == nil || !strings.Contains(err.Error(), "users.acl"+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample)
	f.Add("# a\r\n\tuser b nopass  %R~* &* +@all -config|set\r")
	f.Fuzz(func(t *testing.T, text string) {
		users, _ := catalog.parseFile("file", text)
		for name, user := range users {
			if again, err := catalog.parseFile("file", user.String()); err != nil || again[name].String() != user.String() {
				t.Fatalf("%q is read back as %v (%v)", user, again, err)
			}
		}
	})
}
