package pemfile_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/bloomd-io/bloomd/internal/pemfile"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestAFileAsItIsSavedIsReadWholeOrRefusedWithTheCause(t *testing.T) {
	read := func(path string) string { return string(testenv.ReadFile(t, path)) }
	write := func(text string) string { return testenv.WriteFile(t, "file.pem", []byte(text)) }
	authority := testenv.NewAuthority(t)
	certFile, keyFile := authority.Issue("127.0.0.1")
	leaf, root, key := read(certFile), read(authority.File), read(keyFile)
	want, _ := pemfile.Authorities(write(leaf + root))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(leaf + root)

	for name, text := range map[string]string{
		"marks":            "\ufeff" + leaf + "\ufeff" + root,
		"UTF-16":           utf16,
		"CRLF":             strings.ReplaceAll(leaf+root, "\n", "\r\n"),
		"no last line end": leaf + strings.TrimSpace(root),
		"comments":         "# caf\xe9\n" + leaf + "\nsubject=CN=root\n" + root,
	} {
		pair, err := pemfile.KeyPair(write(text), write("\ufeff"+key))
		pool, poolErr := pemfile.Authorities(write(text))
		if err != nil || poolErr != nil || len(pair.Certificate) != 2 || !pool.Equal(want) {
			t.Errorf("%s: %d certificates, %v, %v", name, len(pair.Certificate), err, poolErr)
		}
	}
	for name, text := range map[string]string{"cut short": leaf + root[:len(root)/2], "joined on one line": leaf + strings.TrimSpace(root) + root} {
		_, err := pemfile.KeyPair(write(text), keyFile)
		_, poolErr := pemfile.Authorities(write(text))
		if err == nil || poolErr == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("%s: %v, %v", name, err, poolErr)
		}
	}
	if _, err := pemfile.KeyPair(certFile, write(strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE"))); err == nil || !strings.Contains(err.Error(), "passphrase") {
		t.Errorf("an encrypted key: %v", err)
	}
}
