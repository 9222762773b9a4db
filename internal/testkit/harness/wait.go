package harness

import (
	"testing"
	"time"
)

// Patience bounds every wait for a server. It is generous, for loaded machines.
const Patience = 60 * time.Second

// Eventually calls attempt until it returns nil, and fails the test with its
// last error if that takes longer than Patience.
func Eventually(t testing.TB, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Await is Eventually for a condition that is to be noticed at once, and so is tried every millisecond.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}
