// Package harness runs servers as real processes and talks to them over a
// socket. Process and Client return errors, for the benchmark; Server and
// Session wrap them for tests and fail the test instead.
package harness

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// Root returns the directory of the checkout.
var Root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("looking for the checkout: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
})

// Binary builds cmd/bloomd, with the race detector if the caller has it, and
// returns its path. BLOOMD_TEST_BINARY names a program to use instead.
var Binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("BLOOMD_TEST_BINARY"); path != "" {
		return path, nil
	}
	return build(runtime.GOARCH, Race())
})

// BinaryARM64 builds cmd/bloomd for arm64, and returns its path.
var BinaryARM64 = sync.OnceValues(func() (string, error) { return build("arm64", false) })

func build(architecture string, race bool) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	// A stable path lets go build skip the link when nothing has changed.
	dir := filepath.Join(cache, "bloomd-test", fmt.Sprintf("%.6x-%s-race-%t", sha256.Sum256([]byte(root)), architecture, race))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "bloomd")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-o", path, "./cmd/bloomd")
	cmd.Dir = root
	// Linked on the same file system, the file is replaced by a rename, so
	// test packages that run side by side never start half of one.
	cmd.Env = append(os.Environ(), "GOARCH="+architecture, "GOTMPDIR="+dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building bloomd: %w\n%s", err, out)
	}
	return path, nil
}

// Race reports whether this program was built with the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// dependOnSources lists every source directory. go test reuses a result until
// something that the test itself opened changes, and does not see what a child reads.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return filepath.SkipDir
		}
		if os.IsNotExist(err) {
			return nil
		}
		return err
	})
}
