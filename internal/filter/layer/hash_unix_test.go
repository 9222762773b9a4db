//go:build unix

package layer

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestHashReadsNothingOutsideTheItem(t *testing.T) {
	size := os.Getpagesize()
	memory, err := mapMemory(3 * size)
	if err != nil {
		t.Fatal(err)
	}
	defer unmapMemory(memory)
	if err := errors.Join(unix.Mprotect(memory[:size], unix.PROT_NONE), unix.Mprotect(memory[2*size:], unix.PROT_NONE)); err != nil {
		t.Fatal(err)
	}
	page := memory[size:]
	copy(page, randomBytes(3, size))
	onEachKernel(func() {
		for length := range 100 {
			// The empty item at the end points into the page that cannot be read.
			first, last := page[:length], page[size-length:size]
			checkSums(t, first, last, page[:16], first, last)
			checkSums(t, first, last, page[:200], first, last, nil, last, first, last)
		}
	})
}
