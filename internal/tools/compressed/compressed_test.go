package compressed

import (
	"bytes"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// names is what the usual programs packed into testdata.
const names = "ada\ngrace\nlinus\n"

var readable = []string{"names.gz", "names.zst", "names.pzstd", "names.bz2"}

func sample(t *testing.T, name string) []byte {
	return testenv.ReadFile(t, filepath.Join("testdata", name))
}

func readAll(in io.Reader) (string, error) {
	r, err := NewReader(in)
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(r)
	return string(content), err
}

func TestJoinedStreamsAreReadWhole(t *testing.T) {
	for _, name := range readable {
		twice := bytes.NewReader(slices.Repeat(sample(t, name), 2))
		if got, err := readAll(iotest.OneByteReader(twice)); got != names+names || err != nil {
			t.Errorf("%s gave %q, %v", name, got, err)
		}
	}
	if got, err := readAll(bytes.NewReader(sample(t, "empty.bz2"))); got != "" || err != nil {
		t.Errorf("an empty stream gave %q, %v", got, err)
	}
}

func TestAStreamThatIsCutShortFails(t *testing.T) {
	for _, name := range readable {
		data := sample(t, name)
		for length := 13; length < len(data); length++ {
			if got, err := readAll(bytes.NewReader(data[:length])); err == nil || !strings.Contains(err.Error(), "decompressing") {
				t.Errorf("%d bytes of %s gave %q, %v", length, name, got, err)
			}
		}
	}
}

func TestOtherArchivesAreRefusedByName(t *testing.T) {
	for name, want := range map[string]string{
		"names.xz": "the xz format", "names.lzma": "the lzma format", "names.lz4": "the lz4 format", "names.zip": "the zip",
		"names.tar": "the tar format", "names.tar.gz": "tar format inside gzip", "names.gz.gz": "gzip format inside gzip",
	} {
		if _, err := readAll(bytes.NewReader(sample(t, name))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", name, err, want)
		}
	}
}

func TestOtherInputIsLeftAsItIs(t *testing.T) {
	for _, text := range []string{"", "B", "BZh9\n", "PK\n", "7z", "\x1f", strings.Repeat(".", 256) + "mustard  \n"} {
		if got, err := readAll(strings.NewReader(text)); got != text || err != nil {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestAShortLineIsEnoughToTell(t *testing.T) {
	if _, err := NewReader(io.MultiReader(strings.NewReader("B\n"), iotest.ErrReader(io.ErrNoProgress))); err != nil {
		t.Errorf("it read on after the line: %v", err)
	}
}
