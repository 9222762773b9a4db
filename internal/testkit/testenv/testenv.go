// Package testenv gives tests what they need from the machine: programs, files, certificates and settings.
package testenv

import (
	"os"
	"os/exec"
	"runtime"
	"strconv"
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
	if !IsLong() {
		t.Skip("a long test: set BLOOMD_LONG=1 to run it")
	}
}

// IsLong reports whether BLOOMD_LONG is set.
func IsLong() bool { return os.Getenv("BLOOMD_LONG") != "" }

// Seeds returns the seed in BLOOMD_TEST_SEED, or without one a test's usual seeds.
func Seeds(t testing.TB, usual ...uint64) []uint64 {
	t.Helper()
	text := os.Getenv("BLOOMD_TEST_SEED")
	if text == "" {
		return usual
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("BLOOMD_TEST_SEED: %v", err)
	}
	return []uint64{seed}
}

// LiveHeap collects garbage, and returns the bytes that remain on this process's heap.
func LiveHeap() int64 {
	runtime.GC()
	runtime.GC() // pools give up their contents only at the second
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// A Test is one of package testing or of rapid.
type Test interface {
	Helper()
	Fatal(...any)
}

// Must ends a test that has met an error.
func Must(t Test, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
