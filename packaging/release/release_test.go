package main

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/manual"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

var linkToFile = regexp.MustCompile(`\]\(([^):#]+)[)#]`)

// This builds only this machine's archive, which needs nothing compiled that the other tests do not.
func TestAnArchiveUnpacksAsTheManualSaysAndHasNoDeadLink(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the manual's commands are for Linux")
	}
	t.Chdir(manual.Path(t, "."))
	dir, name := t.TempDir(), "bloomd-v1.0.0-linux-"+runtime.GOARCH
	if err := release("v1.0.0", filepath.Join(dir, "dist"), []platform{{runtime.GOOS, runtime.GOARCH}}); err != nil {
		t.Fatal(err)
	}

	blocks := manual.Blocks(t, "docs/deployment.md")
	unpack := slices.IndexFunc(blocks, func(b manual.Block) bool { return strings.Contains(b.Text, "tar -xzf") })
	if unpack < 0 {
		t.Fatal("docs/deployment.md does not say how to unpack an archive")
	}
	shell := exec.CommandContext(t.Context(), testenv.Program(t, "bash"), "-ec", strings.ReplaceAll(blocks[unpack].Text, "amd64", runtime.GOARCH)+"./bloomd --version")
	shell.Dir = dir
	if printed, err := shell.CombinedOutput(); err != nil || !strings.HasSuffix(string(printed), "\nbloomd v1.0.0\n") {
		t.Fatalf("the commands ended with %v, and printed:\n%s", err, printed)
	}

	unpacked := os.DirFS(filepath.Join(dir, "dist", name))
	for _, file := range []string{"bloomd.service", "packaging/prometheus/alerts.yml", "licenses/github.com/tidwall/redcon/LICENSE"} {
		if _, err := fs.Stat(unpacked, file); err != nil {
			t.Error(err)
		}
	}
	pages, _ := fs.Glob(unpacked, "*/*.md") // It fails only on a malformed pattern.
	for _, page := range append(pages, "README.md", "CHANGELOG.md") {
		text, err := fs.ReadFile(unpacked, page)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range linkToFile.FindAllSubmatch(text, -1) {
			// Code can look like a link, but then names no file of the checkout.
			target := path.Join(path.Dir(page), string(link[1]))
			_, inCheckout := os.Stat(target)
			if _, inArchive := fs.Stat(unpacked, target); inCheckout == nil && inArchive != nil {
				t.Errorf("%s links to %s, which the archive lacks", page, target)
			}
		}
	}
}

func TestOnlyLinksToMissingFilesAreReplaced(t *testing.T) {
	const kept = "[a](a.md#top), [b](#top), [c](https://example.com/c.go), ![d](a.md), `f[V](x)`\n```go\nf[V](x)\n```\n"
	for page, want := range map[string]string{
		kept:                          kept,
		"[`x/y.go`](../x/y.go)":       "`x/y.go`",
		"an [example](../x/y.go#L3).": "an example (`x/y.go` in the source).",
	} {
		if got := unlinkSource("docs/a.md", map[string][]byte{"docs/a.md": []byte(page)}); string(got) != want {
			t.Errorf("%q became %q, not %q", page, got, want)
		}
	}
}

func TestTheSameFilesPackToTheSameBytes(t *testing.T) {
	files := map[string][]byte{}
	for _, name := range strings.Fields("a b c d e f g h i j k l") {
		files[name] = []byte(name)
	}
	first, err := pack("dir", files, time.Unix(1, 0))
	if err != nil {
		t.Fatal(err)
	}
	for range 10 {
		if again, err := pack("dir", files, time.Unix(1, 0)); err != nil || !bytes.Equal(first, again) {
			t.Fatalf("the archives differ, or: %v", err)
		}
	}
}

func TestTheImageIsBuiltFromEveryFolderThatTheServerImports(t *testing.T) {
	t.Chdir(manual.Path(t, "."))
	packages, err := goFor(platforms[0], "list", "-deps", "-f", `{{if and .Module .Module.Main}}{{.ImportPath}}{{end}}`, mainPackage)
	if err != nil || packages == "" {
		t.Fatalf("listed %q: %v", packages, err)
	}
	for imported := range strings.FieldsSeq(packages) {
		folder, _, _ := strings.Cut(strings.TrimPrefix(imported, "github.com/bloomd-io/bloomd/"), "/")
		if !strings.Contains(manual.Read(t, "packaging/Dockerfile.dockerignore"), "\n!"+folder+"\n") {
			t.Errorf("packaging/Dockerfile.dockerignore leaves out %s", imported)
		}
	}
}
