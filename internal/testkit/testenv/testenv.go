// Package testenv gives tests what they need from the machine.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Program returns the path of an outside program. Without the program the
// test is skipped, or fails when CI is set.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// Missing skips a test that cannot run without what, or fails it when CI is set.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test needs %s, which is missing", what)
	}
	t.Skipf("this test needs %s, which is missing", what)
}

// Long skips a test that is too slow or too large for CI, unless BLOOMD_LONG is set.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("BLOOMD_LONG") == "" {
		t.Skip("a long test: set BLOOMD_LONG=1 to run it")
	}
}
