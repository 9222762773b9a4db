//go:build unix

package layer

import "golang.org/x/sys/unix"

func mapMemory(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// unmapMemory cannot fail for what mapMemory returned, short of the kernel's limit on mappings.
func unmapMemory(memory []byte) { _ = unix.Munmap(memory) }
