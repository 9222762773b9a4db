// Command release builds bloomd's release archives and their checksums. Run it
// from the root of the checkout:
//
//	go run ./packaging/release [-version v1.2.3] [-out dist]
//
// The same commit, version and Go release give the same bytes.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

type platform struct{ system, architecture string }

var platforms = []platform{{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "amd64"}, {"darwin", "arm64"}}

// A version goes into file names and linker flags.
var versionPattern = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+_-]*$`)

func main() {
	version := flag.String("version", "", "what bloomd --version prints (default: git describe)")
	out := flag.String("out", "dist", "the directory for the archives")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q: see -help", flag.Arg(0))
	}
	if err := release(*version, *out, platforms); err != nil {
		log.Fatal(err)
	}
}

func release(version, out string, targets []platform) (err error) {
	if version == "" {
		if version, err = run(nil, "git", "describe", "--tags", "--always", "--dirty"); err != nil {
			return fmt.Errorf("without -version this needs a git checkout: %w", err)
		}
	}
	if !versionPattern.MatchString(version) {
		return fmt.Errorf("the version %q may hold only letters, digits and . + _ -", version)
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var checksums []byte
	for _, target := range targets {
		name := fmt.Sprintf("bloomd-%s-%s-%s", version, target.system, target.architecture)
		files, err := contents(target, version)
		if err != nil {
			return err
		}
		archive, err := pack(name, files, commitTime())
		if err != nil {
			return fmt.Errorf("packing %s: %w", name, err)
		}
		path := filepath.Join(out, name+".tar.gz")
		if err := os.WriteFile(path, archive, 0o644); err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(archive), filepath.Base(path))
		fmt.Println(path)
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), checksums, 0o644)
}

// commitTime dates the archives' files. Outside a git checkout it is the epoch.
func commitTime() time.Time {
	text, _ := run(nil, "git", "log", "-1", "--format=%ct")
	seconds, _ := strconv.ParseInt(text, 10, 64)
	return time.Unix(seconds, 0)
}

// goFor runs the go command for a platform, and for the oldest processors that Go supports there.
func goFor(target platform, args ...string) (string, error) {
	return run([]string{"CGO_ENABLED=0", "GOOS=" + target.system, "GOARCH=" + target.architecture, "GOAMD64=v1", "GOARM64=v8.0"}, "go", args...)
}

func run(env []string, program string, args ...string) (string, error) {
	command := exec.Command(program, args...)
	command.Env, command.Stderr = append(os.Environ(), env...), os.Stderr
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", program, args[0], err)
	}
	return strings.TrimSpace(string(output)), nil
}
